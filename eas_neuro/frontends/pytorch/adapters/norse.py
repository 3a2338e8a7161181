"""Norse's neurons. A cell takes one step and its state, and they all fire above the threshold."""

from typing import Any

import norse.torch as norse
import torch.nn.functional as F
from norse.torch.functional.reset import reset_subtract, reset_value
from norse.torch.module import snn
from norse.torch.module.leaky_integrator_box import LIBoxCell
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import (
    RECURRENT,
    NeuronAdapter,
    NeuronResults,
    firing,
    integrator,
    library_class,
    one_number,
    tensors_in,
)
from eas_neuro.frontends.pytorch.layers import expect
from eas_neuro.frontends.pytorch.obstacles import Unsupported

_FIRING = norse.LIFCell, norse.LIF, norse.LIFBoxCell, norse.IAFCell, norse.IAF
_INTEGRATING = norse.LICell, norse.LI, LIBoxCell, norse.LILinearCell
_RECURRENT = snn.SNNRecurrent, snn.SNNRecurrentCell
_RESETS = {reset_value: "hard", reset_subtract: "soft"}


class NorseAdapter(NeuronAdapter):
    """Any cell, or any module that runs one over [T, N, ...]. Each returns its output and state."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._kind = library_class(module, "norse")
        if isinstance(module, snn.SNN | snn.SNNRecurrent):
            self.one_step, self.restarts, self.takes = False, True, "[T, N, ...]"

    def equations(self) -> op.Neuron:
        if isinstance(self.module, _RECURRENT):
            raise Unsupported(RECURRENT)
        if self._kind not in (*_FIRING, *_INTEGRATING):
            raise Unsupported(
                "has dynamics that are not supported. Norse's supported neurons are LIF, LIFBox, "
                "IAF, LI and LIBox"
            )
        p = self.module.p
        expect(**{key: (one_number(getattr(p, key, 0), key), 0) for key in ("v_leak", "v_reset")})
        leak, current_leak = (self._per_step(key) for key in ("tau_mem_inv", "tau_syn_inv"))
        kept = 0.0 if current_leak is None else 1 - current_leak
        charging = integrator(1.0) if leak is None else integrator(1 - leak, leak, kept)
        if self._kind in _INTEGRATING:
            return charging
        if not (reset := _RESETS.get(getattr(p, "reset_method", reset_value))):
            raise Unsupported("has a reset_method of its own. It may reset to zero, or subtract")
        return firing(charging, one_number(p.v_th, "v_th"), reset, True)

    def current(self, x: Tensor) -> Tensor:
        return F.linear(x, self.module.input_weights) if self._kind is norse.LILinearCell else x

    def results(self, returned: Any) -> NeuronResults:
        y, state = returned
        v = getattr(state, "v", None)
        recorded = getattr(self.module, "record_states", False)
        potentials = [x if recorded else x[None] for x in tensors_in(v)]
        if self._kind in _INTEGRATING:
            return NeuronResults(None, (*potentials, self.by_step(y)))
        return NeuronResults(y, tuple(potentials))

    def _per_step(self, rate: str) -> float | None:
        """Multiply an inverse time constant by the time step, if the neurons have it."""
        value = getattr(self.module.p, rate, None)
        return None if value is None else round(self.module.dt * one_number(value, rate), 12)


def adapt(module: nn.Module) -> NeuronAdapter | None:
    """Give the adapter of a neuron."""
    kinds = snn.SNN, snn.SNNCell, *_RECURRENT, norse.LILinearCell
    return NorseAdapter(module) if isinstance(module, kinds) else None

"""sinabs' neurons. They take [N, T, ...] or a squeezed [N * T, ...], and fire at the threshold."""

from typing import Any

import torch
from sinabs import activation, layers
from sinabs.layers.reshape import SqueezeMixin
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import (
    RECURRENT,
    SEVERAL_SPIKES,
    NeuronAdapter,
    NeuronResults,
    firing,
    integrator,
    one_number,
    tensors_in,
)
from eas_neuro.frontends.pytorch.obstacles import Unsupported
from eas_neuro.frontends.pytorch.tape import BATCH


class SinabsAdapter(NeuronAdapter):
    """Any `StatefulLayer`. Only IAF, LIF and ExpLeak have equations here."""

    one_step, batch_first = False, True

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._squeezed = isinstance(module, SqueezeMixin)
        self.takes = "[N * T, ...]" if self._squeezed else "[N, T, ...]"

    def rest(self) -> None:
        for name, _ in list(self.module.named_buffers(recurse=False)):
            self.module.register_buffer(name, torch.zeros(0))

    def merged_steps(self, rows: int) -> int | None:
        if not self._squeezed:
            return None
        steps = self.module.num_timesteps
        return steps if steps > 0 else rows // self.module.batch_size

    def equations(self) -> op.Neuron:
        module = self.module
        if hasattr(module, "rec_connect"):
            raise Unsupported(RECURRENT)
        if not isinstance(module, layers.LIF):
            raise Unsupported(
                "has dynamics that are not supported. sinabs' supported neurons are IAF, LIF and "
                "ExpLeak"
            )
        decay, synaptic = (
            one_number(module.alpha_mem_calculated, "tau_mem"),
            module.alpha_syn_calculated,
        )
        gain = 1 - decay if module.norm_input else 1.0
        charging = integrator(decay, gain)
        if synaptic is not None:  # Its current decays after the input is added.
            kept = one_number(synaptic, "tau_syn")
            charging = integrator(decay, gain * kept, kept)
        faults = []
        if module.spike_fn and module.spike_fn not in (
            activation.SingleSpike,
            activation.MaxSpike(1),
        ):
            faults.append(f"{SEVERAL_SPIKES}. Give it spike_fn=sinabs.activation.SingleSpike")
        if module.min_v_mem is not None:
            faults.append("has a min_v_mem, and Lava's neuron has no such floor. Give it None")
        if faults:
            raise Unsupported(*faults)
        if not module.spike_fn:
            return charging
        threshold = one_number(module.spike_threshold, "spike_threshold")
        return firing(charging, threshold, self._reset(threshold), False)

    def by_step(self, x: Tensor) -> Tensor:
        return (x.unflatten(0, (BATCH, -1)) if self._squeezed else x).transpose(0, 1)

    def results(self, returned: Any) -> NeuronResults:
        recorded = getattr(self.module, "recordings", {})
        potentials = [
            self.module.v_mem[None],
            *(x.transpose(0, 1) for x in tensors_in(recorded.get("v_mem"))),
        ]
        if self.module.does_spike:
            return NeuronResults(returned, tuple(potentials))
        return NeuronResults(None, (*potentials, self.by_step(returned)))

    def _reset(self, threshold: float) -> str:
        match self.module.reset_fn:
            case activation.MembraneReset(reset_value=0):
                return "hard"
            case activation.MembraneSubtract(subtract_value=value) if value in (None, threshold):
                return "soft"
        raise Unsupported(
            f"has reset_fn={self.module.reset_fn}. It may reset to zero, or subtract its threshold"
        )


def adapt(module: nn.Module) -> NeuronAdapter | None:
    """Give the adapter of a neuron."""
    return SinabsAdapter(module) if isinstance(module, layers.StatefulLayer) else None

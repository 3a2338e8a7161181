"""snnTorch's neurons. They take one step in a call, and fire above the threshold."""

import math
from typing import Any

import snntorch
from torch import nn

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

_KINDS = snntorch.Leaky, snntorch.Synaptic, snntorch.Lapicque
_RECURRENT = snntorch.RLeaky, snntorch.RSynaptic, snntorch.SLSTM, snntorch.SConv2dLSTM


class SnnTorchAdapter(NeuronAdapter):
    """Any `SpikingNeuron`. Only Leaky, Synaptic and Lapicque have equations here."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._kind = library_class(module, "snntorch")
        self.after_reset = not getattr(module, "reset_delay", True)

    def rest(self) -> None:
        if hasattr(self.module, "reset_mem"):
            self.module.reset_mem()

    def equations(self) -> op.Neuron:
        module = self.module
        if self._kind not in _KINDS:
            raise Unsupported(
                RECURRENT
                if self._kind in _RECURRENT
                else "has dynamics that are not supported. snnTorch's supported neurons are "
                "Leaky, Synaptic and Lapicque"
            )
        expect(
            inhibition=(module.inhibition, False),
            state_quant=(bool(module.state_quant), False),
            graded_spikes_factor=(one_number(module.graded_spikes_factor, "graded spikes"), 1),
        )
        charging, threshold = self._charging(), one_number(module.threshold, "threshold")
        # Setting `reset_mechanism` later does not change the function that a step calls.
        step = module.state_function.__name__
        if step == "_base_int" or threshold == math.inf:
            return charging
        if step == "_base_zero" and self._kind is not snntorch.Leaky:
            raise Unsupported(
                'has reset_mechanism="zero", with which this class also drops the input of the '
                "step after a spike. Only Leaky's reset to zero is the chip's"
            )
        if step == "_base_sub" and self.after_reset:
            raise Unsupported(
                "subtracts with reset_delay=False, so that a potential that stays above the "
                "threshold loses it twice. The default, reset_delay=True, is supported"
            )
        return firing(charging, threshold, "hard" if step == "_base_zero" else "delayed", True)

    def results(self, returned: Any) -> NeuronResults:
        spikes = next(tensors_in(returned))
        mem = getattr(self.module, "mem", None)
        return NeuronResults(spikes, tuple(x[None] for x in tensors_in(mem)))

    def unreset_threshold(self) -> float | None:
        threshold = one_number(self.module.threshold, "threshold")
        return None if threshold == math.inf else threshold

    def _charging(self) -> op.Integrator:
        module = self.module
        if self._kind is snntorch.Lapicque:
            gain = one_number(module.time_step / module.C, "C")
            return integrator(1 - gain / one_number(module.R, "R"), gain)
        alpha = (
            one_number(module.alpha.clamp(0, 1), "alpha")
            if self._kind is snntorch.Synaptic
            else 0.0
        )
        return integrator(one_number(module.beta.clamp(0, 1), "beta"), 1.0, alpha)


def adapt(module: nn.Module) -> NeuronAdapter | None:
    """Give the adapter of a neuron."""
    return SnnTorchAdapter(module) if isinstance(module, snntorch.SpikingNeuron) else None

"""SpikingJelly's neurons, in releases 0.0.0.0.14 and 2.0. They fire at the threshold."""

import copy
import math
from typing import Any

import torch
from spikingjelly.activation_based import base, neuron
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import (
    RECURRENT,
    SEVERAL_SPIKES,
    NeuronAdapter,
    NeuronResults,
    firing,
    integrator,
    library_class,
    library_of,
    one_number,
    tensors_in,
)
from eas_neuro.frontends.pytorch.obstacles import Unsupported

_KINDS = neuron.ParametricLIFNode, neuron.LIFNode, neuron.IFNode
# The first line's methods are those of both releases.
_DYNAMICS = (
    *("forward", "single_step_forward", "multi_step_forward"),
    *("v_float_to_tensor", "neuronal_charge", "neuronal_fire", "neuronal_reset"),
    *("single_step_functional_forward", "multi_step_functional_forward", "materialize_states"),
)
_SUPPORTED = "SpikingJelly's supported neurons are IFNode, LIFNode and ParametricLIFNode"
_READOUTS = {
    "max-mem": lambda potentials: torch.stack(potentials).amax(0),
    "mean-mem": lambda potentials: torch.stack(potentials).mean(0),
    "last_mem": lambda potentials: potentials[-1],
}


class SpikingJellyAdapter(NeuronAdapter):
    """Any stateful module of the library. Only its three common neurons have equations here."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.one_step = module.step_mode == "s"
        shape = self.takes if self.one_step else "[T, N, ...]"
        self.takes = f"{shape}, as its step_mode='{module.step_mode}' says"
        self._kind = next((kind for kind in _KINDS if isinstance(module, kind)), None)
        self._own = [
            method
            for method in _DYNAMICS
            if method in vars(module)
            or getattr(type(module), method, None) is not getattr(self._kind, method, None)
        ]

    def rest(self) -> None:
        self.module.reset()
        if hasattr(self.module, "backend"):  # Release 2.0 chooses by the device.
            self.module.backend = "torch"

    def equations(self) -> op.Neuron:
        module, kind = self.module, self._kind
        if "Recurrent" in type(module).__name__:
            raise Unsupported(RECURRENT)
        if type(module).__name__ == "ILIFNode":
            raise Unsupported(SEVERAL_SPIKES)
        if kind is None:
            raise Unsupported(f"has dynamics that are not supported. {_SUPPORTED}")
        if module.v_reset not in (None, 0):
            raise Unsupported(f"has v_reset={module.v_reset}, and only 0.0 and None are supported")
        leak = 0.0
        if kind is neuron.LIFNode:
            leak = 1 / one_number(module.tau, "tau")
        elif kind is neuron.ParametricLIFNode:
            leak = one_number(module.w.double().sigmoid(), "w")
        charging = integrator(1 - leak, leak if leak and module.decay_input else 1.0)
        if self._own and not self._only_integrates(charging):
            raise Unsupported(
                f"has a {self._own[0]} of its own. If it is still a LIF neuron, state its "
                "equations, with neurons={ItsClass: eas_neuro.LIF(...)}"
            )
        threshold = one_number(module.v_threshold, "v_threshold")
        if self._own or threshold == math.inf:
            return charging
        if not getattr(module.surrogate_function, "spiking", True):
            raise Unsupported("has a surrogate function with spiking=False, and must give spikes")
        return firing(charging, threshold, "soft" if module.v_reset is None else "hard", False)

    def results(self, returned: Any) -> NeuronResults:
        v, history = (getattr(self.module, key, None) for key in ("v", "v_seq"))
        potentials = [*(x[None] for x in tensors_in(v)), *tensors_in(history)]
        if not (self._own and isinstance(returned, Tensor) and isinstance(v, Tensor)):
            return NeuronResults(next(tensors_in(returned), None), tuple(potentials))
        # A subclass that only charges returns its potentials, of every step or of the last.
        return NeuronResults(
            None, (*potentials, returned[None] if returned.shape == v.shape else returned)
        )

    def _only_integrates(self, like: op.Integrator) -> bool:
        """Test whether a subclass is a non-spiking neuron, for which 0.0.0.0.14 has no class.

        It is, if currents far past any threshold leave the potential that an integrator would have.
        """
        probe: Any = copy.deepcopy(self.module)
        v = torch.zeros(())
        currents = torch.logspace(-1, 6, 8)[:, None] * torch.linspace(-1, 2, 15).view(5, 1, 3)
        probe.reset()
        try:
            for current in currents if self.one_step else [currents]:
                probe.forward(current)
            for current in currents:
                v = like.decay * v + like.gain * current
            return torch.allclose(probe.v, v, rtol=1e-3)
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            return False  # It needs a shape of its own.


class NonSpikingNodeAdapter(NeuronAdapter):
    """Release 2.0's NonSpikingIFNode and NonSpikingLIFNode, which start each call from rest."""

    one_step, restarts, takes = False, True, "[T, N, ...]"

    def rest(self) -> None:
        # The readout moves to a hook, where the tracer follows it.
        if readout := _READOUTS.get(self.module.decode):
            self.module.decode = None
            self.module.register_forward_hook(lambda _, __, v: readout(v), prepend=True)

    def equations(self) -> op.Neuron:
        if self.module.decode == "max-abs-mem":
            raise Unsupported("has decode='max-abs-mem', which is not supported")
        if not hasattr(self.module, "tau"):
            return integrator(1.0)
        leak = 1 / one_number(self.module.tau, "tau")
        return integrator(1 - leak, leak)

    def results(self, returned: Any) -> NeuronResults:
        if isinstance(returned, Tensor):
            return NeuronResults(None)
        # The list's tensors become views of one, whose steps the tracer can tell.
        history = torch.stack(returned)
        returned[:] = history.unbind()
        return NeuronResults(None, (history, self.module.v[None]))


def adapt(module: nn.Module) -> NeuronAdapter | None:
    """Give the adapter of a neuron or any other stateful module, but for dropout."""
    if library_class(module, "spikingjelly").__name__.startswith("NonSpiking"):
        return NonSpikingNodeAdapter(module)
    own = library_of(type(module)) == "spikingjelly" and isinstance(module, base.MemoryModule)
    stateful = own and not type(module).__name__.startswith("Dropout")
    return SpikingJellyAdapter(module) if stateful or isinstance(module, neuron.BaseNode) else None

"""SpikingJelly's neuron modules as ops, by their real settings."""

import copy
import math
from typing import Any

import torch
from spikingjelly.activation_based import neuron
from torch import nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.recording import Unsupported

_KINDS = neuron.ParametricLIFNode, neuron.LIFNode, neuron.IFNode
_DYNAMICS = (
    *("forward", "single_step_forward", "multi_step_forward", "v_float_to_tensor"),
    *("neuronal_charge", "neuronal_fire", "neuronal_reset"),
)
_SUPPORTED = "The supported neurons are IFNode, LIFNode and ParametricLIFNode"


def is_neuron(module: nn.Module) -> bool:
    """Whether it is one of SpikingJelly's stateful modules, or built on its neurons."""
    own = type(module).__module__.startswith("spikingjelly.")
    stateful = own and isinstance(module, neuron.base.MemoryModule)
    return isinstance(module, neuron.BaseNode) or (
        stateful and not type(module).__name__.startswith("Dropout")
    )


def neuron_op(module: nn.Module, name: str, stage: str, source: str) -> op.Neuron:
    kind = next((kind for kind in _KINDS if isinstance(module, kind)), None)
    if kind is None:
        raise Unsupported(f"has dynamics that are not supported. {_SUPPORTED}")
    if module.v_reset not in (None, 0):
        raise Unsupported(f"has v_reset={module.v_reset}, and only 0.0 and None are supported")
    leak = 0.0
    if kind is not neuron.IFNode:
        leak = 1 / _number(module, "tau") if kind is neuron.LIFNode else _sigmoid(module)
    head = name, stage, (source,), 1 - leak, leak if leak and module.decay_input else 1.0
    threshold = _number(module, "v_threshold")
    own = own_equations(module)
    if own and not _only_integrates(module, op.Integrator(*head)):
        raise Unsupported(f"has a {own[0]} of its own. {_SUPPORTED}, with their own equations")
    if own or threshold == math.inf:
        return op.Integrator(*head)
    if not getattr(module.surrogate_function, "spiking", True):
        raise Unsupported("has a surrogate function with spiking=False, and must give spikes")
    return op.LIF(*head, threshold, "soft" if module.v_reset is None else "hard")


def own_equations(module: nn.Module) -> list[str]:
    """The methods in which a neuron module departs from SpikingJelly's class."""
    kind = next(kind for kind in _KINDS if isinstance(module, kind))
    return [
        method
        for method in _DYNAMICS
        if method in vars(module) or getattr(type(module), method) is not getattr(kind, method)
    ]


def _number(module: nn.Module, setting: str) -> float:
    values = torch.as_tensor(getattr(module, setting), dtype=torch.float64).unique()
    if len(values) > 1:
        raise Unsupported(f"has several values of {setting}, and a layer may have one")
    return float(values)


def _sigmoid(module: nn.Module) -> float:
    return float(torch.tensor(_number(module, "w"), dtype=torch.float64).sigmoid())


def _only_integrates(module: nn.Module, like: op.Integrator) -> bool:
    """Whether a subclass is a non-spiking neuron, for which this SpikingJelly has no class.

    It is, if currents far past any threshold leave the potential that an integrator would have.
    """
    probe: Any = copy.deepcopy(module)
    v = torch.zeros(())
    currents = torch.logspace(-1, 6, 8)[:, None] * torch.linspace(-1, 2, 15).view(5, 1, 3)
    probe.reset()
    try:
        for current in currents if probe.step_mode == "s" else [currents]:
            probe.forward(current)
        for current in currents:
            v = like.decay * v + like.gain * current
        return torch.allclose(probe.v, v, rtol=1e-3)
    except (RuntimeError, TypeError, ValueError, IndexError):  # It needs a shape of its own.
        return False

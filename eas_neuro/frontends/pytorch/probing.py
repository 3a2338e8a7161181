"""Tests the equations of stated neurons, and of subclasses of a library's, on made-up currents.

An example may leave a layer silent, or never bring it to its threshold twice. These currents
range from too weak to fire to many thresholds of either sign, and one equals the threshold exactly.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter
from eas_neuro.frontends.pytorch.checking import wrong_spikes
from eas_neuro.frontends.pytorch.obstacles import Unsupported

# The range of each neuron's currents, in thresholds. The wide ones show a floor on the potential.
_LEAST = torch.tensor([-0.2, -0.4, -6, -0.1, -1, -0.3, -40, -0.05, -0.5])
_GREATEST = torch.tensor([0.7, 1.2, 6, 0.35, 3.5, 0.9, 40, 0.15, 1.8])
_COMPARED_NEURONS = 2048


class Probe:
    """Replaces one neuron module's input in a copy of the network, which the caller then runs."""

    def __init__(self, adapter: NeuronAdapter, layer: op.LIF, steps: int) -> None:
        self._adapter, self._layer, self._steps = adapter, layer, steps
        self._currents: list[Tensor] = []
        self._spikes: list[Tensor] = []
        self._random = torch.Generator().manual_seed(0)
        adapter.module.register_forward_pre_hook(self._replace, with_kwargs=True)
        adapter.module.register_forward_hook(self._keep, prepend=True)

    def fault(self) -> Unsupported | None:
        """Say how the module's spikes differed from its layer's, if they did."""
        layer, steps = self._layer, self._steps
        if len(self._spikes) < steps:
            return Unsupported("is called as module.forward(x). Call it as module(x), to be tested")
        currents, spikes = (torch.stack(x[:steps]).numpy() for x in (self._currents, self._spikes))
        if wrong_spikes(layer, currents, spikes).any():
            return Unsupported(
                f"does not give the spikes of LIF(decay={layer.decay:g}, threshold="
                f"{layer.threshold:g}, reset='{layer.reset}', gain={layer.gain:g}, current_decay="
                f"{layer.current_decay:g}). Compare those equations with its code, and give it a "
                "reset() method if it keeps its state between windows"
            )
        # Only there does the tie not depend on how the module rounds.
        exact = (
            math.frexp(layer.gain)[0] == 0.5
            and float(np.float32(layer.threshold)) == layer.threshold
        )
        if exact and spikes[0, 0] == layer.strict:
            does = "fires" if layer.strict else "does not fire"
            return Unsupported(
                f"{does} at exactly its threshold, so it has strict={not layer.strict}"
            )
        return None

    def _replace(self, _: Any, args: tuple, kwargs: Mapping[str, Any]) -> tuple[tuple, Mapping]:
        key = None if args else next(iter(kwargs))
        like, unit = (
            args[0] if key is None else kwargs[key],
            self._layer.threshold / self._layer.gain,
        )
        x = torch.empty(like.shape)
        steps = self._adapter.by_step(x)
        shares = torch.rand(len(steps), steps[0].numel(), generator=self._random)
        ranges = torch.arange(shares.shape[1]) % len(_LEAST)
        currents = unit * torch.lerp(_LEAST[ranges], _GREATEST[ranges], shares)
        if not self._currents:
            currents[0, 0] = unit
        steps.copy_(currents.view(steps.shape))
        self._currents += currents[:, :_COMPARED_NEURONS].clone()
        return ((x, *args[1:]), kwargs) if key is None else (args, {**kwargs, key: x})

    def _keep(self, _: Any, __: Any, returned: Any) -> None:
        spikes = self._adapter.results(returned).spikes
        assert spikes is not None
        self._spikes += (
            self._adapter.by_step(spikes).flatten(1)[:, :_COMPARED_NEURONS].float().clone()
        )

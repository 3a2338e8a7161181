"""A plain run of the module before it is traced: its steps, its silent layers, its own neurons."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import (
    SEVERAL_SPIKES,
    NeuronAdapter,
    NeuronResults,
    library_of,
    tensors_in,
)
from eas_neuro.frontends.pytorch.obstacles import Unsupported


@dataclass
class _Behaviour:
    """What the modules of one class, which may be hand-written neurons, were seen to do."""

    quantizes: bool = False
    random: bool = False
    peak: float = 0
    others: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


class UnstatedAdapter(NeuronAdapter):
    """A module that turns real values into spikes, and whose equations nobody has stated."""

    def __init__(self, module: nn.Module, seen: _Behaviour) -> None:
        super().__init__(module)
        self._seen = seen

    def equations(self) -> op.Neuron:
        if self._seen.random:
            raise Unsupported(
                "draws random spikes, which a bundle cannot. Encode the input outside the module, "
                "and give those spikes as the example"
            )
        if self._seen.peak > 1:
            raise Unsupported(SEVERAL_SPIKES)
        raise Unsupported(
            "is a hand-written neuron. If it is a LIF neuron, state its equations, with "
            f"neurons={{{type(self.module).__name__}: eas_neuro.LIF(decay=..., threshold=..., "
            "reset=..., strict=...)}"
        )

    def results(self, returned: Any) -> NeuronResults:
        return NeuronResults(None)


class Survey:
    """Watches a copy of the module, which the caller then runs once.

    Attributes:
        steps: The time steps that each neuron module ran.
    """

    def __init__(self, module: nn.Module, neurons: Mapping[str, NeuronAdapter]) -> None:
        self.steps, self._active = Counter[str](), set[str]()
        self._classes: dict[type, _Behaviour] = defaultdict(_Behaviour)
        self._generator: dict[nn.Module, Tensor] = {}
        known = {part for adapter in neurons.values() for part in adapter.module.modules()}
        for name, part in module.named_modules():
            if name in neurons:
                watch = partial(self._count, name, neurons[name])
            elif name and _might_be_neurons(part) and known.isdisjoint(part.modules()):
                watch = partial(self._observe, name)
                part.register_forward_pre_hook(self._note_generator)
            else:
                continue
            part.register_forward_hook(watch, with_kwargs=True, prepend=True)

    @property
    def silent(self) -> list[str]:
        """The neuron modules that gave no spike."""
        return [name for name in self.steps if name not in self._active]

    def unstated(self, module: nn.Module) -> dict[str, NeuronAdapter]:
        """Give an adapter for each hand-written neuron that was seen, in another copy."""
        return {
            name: UnstatedAdapter(module.get_submodule(name), seen)
            for seen in self._classes.values()
            if seen.quantizes and seen.peak
            for name in seen.names - seen.others
        }

    def _count(
        self, name: str, adapter: NeuronAdapter, _: nn.Module, args: tuple, kwargs: dict, y: Any
    ) -> None:
        steps = len(adapter.by_step(next(tensors_in((args, kwargs)))))
        self.steps[name] = steps + (0 if adapter.restarts and steps > 1 else self.steps[name])
        if any(spikes.any() for spikes in list(tensors_in(y))[:1]):
            self._active.add(name)

    def _note_generator(self, part: nn.Module, _: tuple) -> None:
        self._generator[part] = torch.get_rng_state()

    def _observe(self, name: str, part: nn.Module, args: tuple, kwargs: dict, result: Any) -> None:
        seen, x = self._classes[type(part)], next(tensors_in((args, kwargs)), None)
        outputs = (y for y in tensors_in(result) if x is not None and y.shape == x.shape)
        y = next((y.float() for y in outputs if y.numel() and _is_whole(y.float())), None)
        if x is None or y is None or y.min() < 0:
            seen.others.add(name)
            return
        seen.names.add(name)
        seen.random |= not torch.equal(self._generator[part], torch.get_rng_state())
        seen.peak = max(seen.peak, float(y.max()))
        # Scaling can make whole numbers too, but it gives zero for only one value.
        quiet = x[y == 0].float()
        if len(quiet) and quiet.min() < quiet.max() and not _is_whole(quiet):
            seen.quantizes = True


def _might_be_neurons(module: nn.Module) -> bool:
    """Whether it is the user's own class, and holds no layer with weights."""
    layers = (part for part in module.modules() if library_of(type(part)) == "torch")
    weighted = any(part.state_dict() for part in layers) or any(
        x.ndim > 1 for x in module.parameters()
    )
    return library_of(type(module)) != "torch" and not weighted


def _is_whole(x: Tensor) -> bool:
    return bool((x == x.round()).all())

"""Finding out how a module's neurons take their time steps: one in each call, or along an axis.

A library's neuron says so itself. A hand-written one is run on made-up currents, since the order of
the entries matters along time, and never along the batch.
"""

from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from eas_neuro.frontends.pytorch.profiling import libraries
from eas_neuro.frontends.pytorch.profiling.neurons import ModuleCall
from eas_neuro.frontends.pytorch.profiling.observer import ModuleObserver


class NeuronSteps(NamedTuple):
    """How one layer of neurons takes its time steps. Neither field is set if that is unknown.

    Attributes:
        one_step: Whether each call advances by one step.
        sizes: The steps and the samples of its input, if it takes all the steps in one call.
    """

    one_step: bool = False
    sizes: tuple[int, int] | None = None


def neuron_steps(observer: ModuleObserver, rewind: Callable[[], None]) -> Iterator[NeuronSteps]:
    """Say how the neurons of the latest run took their steps. A hand-written class is tried once.

    Args:
        observer: The observer of that run.
        rewind: Puts the module back at rest.
    """
    tried = set()
    for call in observer.top.neurons():
        if call.library:
            yield _of_library(call)
        elif not call.has_layers and type(call.module) not in tried:
            tried.add(type(call.module))
            try:
                found = _by_trial(call, rewind)
            except Exception:  # It is the user's code, on an input that it was not written for.
                found = NeuronSteps()
            yield found


def _of_library(call: ModuleCall) -> NeuronSteps:
    if libraries.takes_one_step(call.module):
        return NeuronSteps(one_step=True)
    if libraries.is_squeezed(call.module) or not call.like or len(call.like.shape) < 3:
        return NeuronSteps()
    first, second = call.like.shape[:2]
    return NeuronSteps(
        sizes=(second, first) if libraries.is_batch_first(call.module) else (first, second)
    )


def _by_trial(call: ModuleCall, rewind: Callable[[], None]) -> NeuronSteps:
    assert call.like
    shape, dtype, device, others = call.like
    # From a hundredth to a hundred, so that some currents build up to any usual threshold.
    exponents = torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 4 - 2
    currents = (10**exponents).to(device, dtype)

    def run(x: Tensor, from_rest: bool = True) -> list[Tensor]:
        if from_rest:
            rewind()
        with torch.inference_mode():
            return _shaped(call.module.forward(x.clone(), *others), shape)

    def stored() -> list[Tensor]:
        return _shaped([vars(part) for part in call.module.modules()], shape)

    flipped = [run(currents.flip(axis))[0].flip(axis) for axis in range(min(len(shape), 2))]
    spikes, *state = run(currents)
    ordered = [not torch.equal(each, spikes) for each in flipped]
    if not any(ordered):
        # With no memory along its axes, it takes one step if it carries a state for every entry.
        before = stored()
        run(currents, from_rest=False)
        keeps_state = not all(map(torch.equal, before, stored()))
        takes_state = bool(state) and len(signature(call.module.forward).parameters) > 1
        return NeuronSteps(one_step=keeps_state or takes_state)
    if all(ordered) or len(shape) < 3 or call.calls > 1:
        return NeuronSteps()
    return NeuronSteps(sizes=(shape[ordered.index(True)], shape[ordered.index(False)]))


def _shaped(value: Any, shape: torch.Size) -> list[Tensor]:
    """Copies of the tensors of this shape in a nested value."""
    return [x.clone() for x in tree_leaves(value) if isinstance(x, Tensor) and x.shape == shape]

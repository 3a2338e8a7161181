"""Settling how many samples and time steps a batch had, from what the module did with it.

The samples divide every count. The steps only decide the ANN baseline, which runs one of them.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.profiling.batches import ModuleInput
from eas_neuro.frontends.pytorch.profiling.layers import CallGroup
from eas_neuro.frontends.pytorch.profiling.neurons import ModuleCall
from eas_neuro.frontends.pytorch.profiling.observer import ModuleObserver
from eas_neuro.frontends.pytorch.profiling.time_axes import NeuronSteps


def check_neuron_axes(batch: ModuleInput, neurons: Sequence[NeuronSteps]) -> None:
    """Refuse a batch whose samples the module's neurons take for time steps."""
    for steps, samples in (x.sizes for x in neurons if x.sizes):
        if samples != batch.samples and {steps, samples} == {*batch.shape[:2]}:
            raise UserError(
                f"{batch.reading}, but the module's neurons run {steps} steps of {samples} "
                f"samples. Give batch_axis={1 - batch.axis} if they are right, or else swap the "
                "first two axes of each batch, as with x.transpose(0, 1)."
            )


def check_batch_axis(observer: ModuleObserver, batch: ModuleInput, result: Any) -> None:
    """Refuse a batch axis that was taken from the shape, if the module's run contradicts it."""
    if batch.axis == 0:
        return
    samples, first = batch.samples, batch.shape[0]
    output = next((y.shape for y in tree_leaves(result) if isinstance(y, Tensor)), ())
    batch_first = output[:1] == (first,) and samples not in output[:2]
    groups = _groups(observer)
    if batch_first or (groups and all(math.prod(x.leading) % samples for x in groups)):
        raise UserError(
            f"{batch.reading}, but the module does not treat it so. Give batch_axis=0 if the "
            "samples come first, or batch_axis=1 if that reading is right."
        )


def settle_steps(observer: ModuleObserver, batch: ModuleInput, stated: int | None) -> int:
    """The batch's time steps: those stated, those on its time axis, or those that the layers ran.

    Raises:
        UserError: The module did not run that many steps, or nothing shows how many it ran.
    """
    steps = stated or batch.steps
    groups = _groups(observer)
    if steps and (
        steps == 1 or not groups or any(x.ann_share(batch.samples, steps) < 1 for x in groups)
    ):
        return steps
    if stated:
        raise UserError(
            f"T is {stated}, but no layer runs {stated} times for each of the {batch.samples} "
            f"samples on axis {batch.axis} of {list(batch.shape)}. Check T and batch_axis."
        )
    if steps and batch.axis:
        raise UserError(
            f"{batch.reading}, but no layer runs {steps} times for a sample. Give batch_axis=0 "
            "if the samples come first, or T=1 if the module runs a single step."
        )
    evident = _evident_steps(observer, batch.samples)
    several = {each for each in evident if each and each > 1}
    if len(several) == 1:
        return several.pop()
    if not evident or (evident == {1} and not steps):
        return 1
    raise UserError(
        f"The shapes do not show how many time steps the module runs on {list(batch.shape)}, and "
        "the ANN baseline depends on it. Give T."
    )


def _evident_steps(observer: ModuleObserver, samples: int) -> set[int | None]:
    """How often a sample passed each layer with weights that reads spikes or feeds neurons."""
    return {
        group.evident_steps(samples)
        for layer in observer.layers.values()
        if layer.pattern
        and (layer.spiking_side is not None or any(map(_may_be_neurons, layer.followers)))
        for group in layer.groups.values()
        if group.calls
    }


def _may_be_neurons(call: ModuleCall) -> bool:
    return call.library or call.fired


def _groups(observer: ModuleObserver) -> list[CallGroup]:
    return [x for layer in observer.layers.values() for x in layer.groups.values() if x.calls]

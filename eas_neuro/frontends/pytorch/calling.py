"""The ways in which a module may take its example, and calling it in one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter
from eas_neuro.frontends.pytorch.outputs import returned_tensors
from eas_neuro.frontends.pytorch.profiling.isolation import passes_state
from eas_neuro.graph.tensor_type import Layout

TAKES = (
    "The example may be [T, N, C, H, W] or [T, N, C], the same with N first, or a static "
    "[N, C, H, W] or [N, C] that the module repeats over time. The module must take any N, so "
    "hand-written neurons that keep their state need a reset() method."
)


@dataclass(frozen=True)
class Calling:
    """One reading of the example.

    Attributes:
        edge: One window's shape, with the order of the example's axes.
        stepwise: Whether the module takes one step in each call, so that time is our loop.
    """

    edge: op.TensorType
    stepwise: bool = False

    def __call__(self, module: nn.Module, x: Tensor) -> list[Tensor]:
        """Run the module on whole windows, and give the tensors that it returns."""
        if not self.stepwise:
            return list(returned_tensors(module(x)))
        time, steps, state = self.edge.source_axes.index("T"), [], None
        stateful = passes_state(module)
        for step in x.unbind(time):
            y, state = module(step, state=state) if stateful else (module(step), None)
            steps.append([tensor.clone() for tensor in returned_tensors(y)])
        return [torch.stack(output, time) for output in zip(*steps, strict=True)]


def callings(
    shape: Sequence[int], neurons: Mapping[str, NeuronAdapter], axes: str | None
) -> list[Calling]:
    """List the readings of an example that its shape and `axes` allow, the likeliest first.

    Raises:
        UserError: There is none.
    """
    if not 2 <= len(shape) <= 5:
        raise UserError(f"The example has the shape {list(shape)}. {TAKES}")
    timed = len(shape) % 2
    channels, height, width = (*shape[1 + timed :], 1, 1)[:3]
    features: Any = "CHW" if len(shape) > 3 else "C"

    def reading(steps: int, layout: Layout, stepwise: bool = False) -> Calling:
        names: Any = f"T{features}"
        return Calling(
            op.TensorType(steps, height, width, channels, axes=names, layout=layout), stepwise
        )

    if timed:
        may_step = neurons and all(x.one_step is not False for x in neurons.values())
        found = [reading(shape[0], "time first")]
        found += [reading(shape[0], "time first", True)] if may_step else []
        found += [reading(shape[1], "batch first")]
        found += [reading(shape[1], "batch first", True)] if may_step and axes else []
        if any(x.batch_first for x in neurons.values()):
            found.reverse()
    else:
        merged = {x.merged_steps(shape[0]) for x in neurons.values()}
        found = [reading(steps, "merged") for steps in merged if steps and not shape[0] % steps]
        found += [Calling(op.TensorType(1, height, width, channels, axes=features))]
    if axes is None:
        return found
    if named := [x for x in found if x.edge.source_axes == str(axes).upper()]:
        return named
    choices = " or ".join(dict.fromkeys(f'"{x.edge.source_axes}"' for x in found))
    raise UserError(f"For an example of {list(shape)}, axes may be {choices}, not {axes!r}.")

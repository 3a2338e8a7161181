"""Finds the value of the graph that each tensor which a module returns holds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import library_of
from eas_neuro.frontends.pytorch.host_rules import batch_axis, flat, gather
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Unsupported
from eas_neuro.frontends.pytorch.tape import BATCH, Tape
from eas_neuro.graph.tensor_type import Layout


def returned_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in a module's result, in order, but not the state that Norse returns."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict) and library_of(type(value)) != "norse":
        for item in value.values() if isinstance(value, dict) else value:
            yield from returned_tensors(item)


def output_value(tape: Tape, y: Tensor) -> str:
    """Find or add the value whose type describes y, with y's own order of axes.

    Raises:
        Unsupported: No axis of y holds the batch.
    """
    addresses = tape.addresses(y)
    with suppress(Unsupported):
        if name := _in_usual_axes(tape, y):
            return name
    tape.check(addresses)
    tape.check_whole(*tape.values_at(addresses))
    if (axis := batch_axis(addresses)) is None:
        raise Misarranged(
            f"returns a tensor of {list(y.shape)}, in which no axis is the batch of {BATCH}"
        )
    shape = *y.shape[:axis], -1, *y.shape[axis + 1 :]
    edge = replace(flat(y.numel() // BATCH), source_shape=shape)
    return gather(tape, y, windows_in(edge), edge)


def windows_in(edge: op.TensorType) -> Tensor:
    """Give the window of each entry of the module's own tensor, for a value of this type."""
    return _arranged(
        edge, np.broadcast_to(np.arange(BATCH).reshape(-1, 1, 1, 1, 1), (BATCH, *edge.shape))
    )


def _in_usual_axes(tape: Tape, y: Tensor) -> str | None:
    """Find a value that y holds whole, or at its last step, with channels, rows and columns."""
    x = tape.read(y)
    tape.check_whole(x.name)
    last = "T" in x.edge.axes and (x.steps == x.edge.steps - 1).all()
    if last and torch.equal(x.windows, torch.arange(BATCH)):
        name = tape.add(op.LastStep, [x.name])
        return name if windows_in(tape.edges[name]).shape == y.shape else None
    frames = torch.arange(x.edge.steps * BATCH).view(-1, BATCH).T
    for layout in (x.edge.layout, *get_args(Layout)):
        edge = replace(x.edge.real(), layout=layout)
        own = _arranged(
            edge, np.broadcast_to(frames.numpy()[..., None, None, None], (BATCH, *edge.shape))
        )
        if own.shape == y.shape and torch.equal(
            own.reshape(x.frames.numel(), -1)[:, 0], x.frames.flatten()
        ):
            indices = np.arange(edge.steps * edge.size, dtype=np.int32)
            return (
                x.name if layout == x.edge.layout else tape.add(op.Gather, [x.name], edge, indices)
            )
    return None


def constant_value(tape: Tape, y: Tensor, source: str) -> str:
    """Add a result that is the same for any input, such as a detector's anchors.

    It takes only the size of the batch from `source`, which should be on the host already.
    """
    if not y.numel():
        raise Unsupported("returns an empty tensor")
    batched = y.shape[:1] == (BATCH,) and torch.equal(y[0], y[1])
    values = y[0] if batched else y
    edge = replace(flat(values.numel()), source_shape=(*[-1] * batched, *values.shape) or (1,))
    indices = tape.edges[source].steps * tape.edges[source].size + np.arange(values.numel())
    return tape.add(op.Gather, [source], edge, indices, values.float().numpy().ravel().copy())


def _arranged(edge: op.TensorType, batch: NDArray) -> Tensor:
    return torch.from_numpy(edge.to_source(batch).copy())

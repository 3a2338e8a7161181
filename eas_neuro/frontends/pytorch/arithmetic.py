"""PyTorch's sums, products, activations and reductions, as ops.

Each function takes the arguments of PyTorch's own, and gives the addresses of its result.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.layers import affine, constant, dense, expect, pool
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Unsupported
from eas_neuro.frontends.pytorch.tape import (
    BATCH,
    Operand,
    Tape,
    feature_axes,
    frames_of,
    without_steps,
)

# A sum over groups of features becomes a dense layer only up to this many weights.
_MAX_GROUPING = 1 << 22


def add(tape: Tape, input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    x, y = _operands(tape, input, other)
    if not isinstance(y, Operand):
        assert isinstance(x, Operand)
        return tape.place(affine(tape, x.name, bias=alpha * y), x.frames)
    if not isinstance(x, Operand):
        return tape.place(affine(tape, y.name, alpha, x), y.frames)
    if alpha == 1 and (total := _running_total(tape, x, y)):
        return tape.place(total, x.windows)
    _check_aligned(x, y)
    return tape.place(tape.add(op.Add, [x.name, affine(tape, y.name, alpha)]), x.frames)


def sub(tape: Tape, input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    return add(tape, input, other, alpha=-alpha)


def mul(tape: Tape, input: Any, other: Any) -> Tensor:
    pair = _operands(tape, input, other)
    for x, y in (pair, pair[::-1]):
        if isinstance(x, Operand) and not isinstance(y, Operand):
            return tape.place(affine(tape, x.name, y), x.frames)
        if isinstance(x, Operand) and isinstance(y, Operand):
            match tape.nodes.get(y.name):
                case op.Activate(function="sigmoid", sources=(source,)) if source == x.name:
                    _check_aligned(x, y)
                    return tape.place(tape.add(op.Activate, [x.name], "silu"), x.frames)
    raise Unsupported("multiplies two tensors, which may only follow the last spike")


def div(tape: Tape, input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    expect(rounding_mode=(rounding_mode, None))
    if tape.follows_input(other):
        raise Unsupported("divides by a tensor, which may only follow the last spike")
    return mul(tape, input, 1 / torch.as_tensor(other, dtype=torch.float64))


def activate(function: str, tape: Tape, input: Tensor, inplace: bool = False) -> Tensor:
    x = tape.read(input)
    if function == "relu" and x.edge.spikes:
        return tape.place(x.name, x.frames)
    return tape.place(tape.add(op.Activate, [x.name], function), x.frames)


def leaky_relu(
    tape: Tape, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Tensor:
    expect(negative_slope=(negative_slope, 0.1))
    return activate("lrelu", tape, input)


def softmax(tape: Tape, input: Tensor, dim: int | None = None, **_: Any) -> Tensor:
    x = tape.read(input)
    if dim is None or dim % input.ndim != x.frames.ndim or input.shape[dim] != x.edge.channels:
        raise Unsupported("takes a softmax along another axis than the channels")
    return activate("softmax", tape, input)


def reduce(
    mode: str,
    tape: Tape,
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Take a sum, an average or a maximum: first over pixels or features, and then over time."""
    addresses, chosen = tape.addresses(input), dim if axis is None else axis
    axes = {int(n) % input.ndim for n in np.ravel(range(input.ndim) if chosen is None else chosen)}
    lead = input.ndim - feature_axes(addresses)
    kept = [1 if n in axes else input.shape[n] for n in range(lead, input.ndim)]
    if features := {n - lead for n in axes if n >= lead}:
        addresses = _over_features(tape, mode, input, features).unflatten(-1, kept)
    for time in sorted((n for n in axes if n < lead), reverse=True):
        addresses = _over_time(tape, mode, addresses.movedim(time, 0))
    return addresses


def _over_features(tape: Tape, mode: str, input: Tensor, axes: set[int]) -> Tensor:
    x = tape.read(input)
    shape, (_, height, width, channels) = input.shape[x.frames.ndim :], x.edge.shape
    if shape == (channels, height * width) and axes == {1}:
        shape, axes = torch.Size((channels, height, width)), {1, 2}
    if shape == (channels, height, width) and 0 not in axes:
        kernel = height if 1 in axes else 1, width if 2 in axes else 1
        return pool(tape, x, mode, op.Geometry(kernel, kernel))
    if mode == "max" or (len(shape) == 3 and height * width > 1):
        raise Unsupported("reduces along channels. Only time, rows and columns may be reduced")
    # Any other grouping of features, as in voting, is a dense layer of ones.
    kept = [1 if n in axes else side for n, side in enumerate(shape)]
    groups = np.arange(math.prod(kept))
    if len(groups) * x.edge.size > _MAX_GROUPING:
        raise Unsupported("adds up groups of too many features")
    matrix = groups[:, None] == np.broadcast_to(groups.reshape(kept), shape).ravel()
    share = len(groups) / x.edge.size if mode == "avg" else 1.0
    flat = tape.resolve(tape.addresses(input).flatten(x.frames.ndim), 1)
    return dense(tape, flat, matrix * share, np.zeros(len(groups)))


def _over_time(tape: Tape, mode: str, addresses: Tensor) -> Tensor:
    """Reduce the first axis. Each value is reduced whole, so its entries may lie in any order."""
    tape.check(addresses)
    if mode == "max":
        raise Unsupported("takes a maximum over time, which may only follow the last spike")
    frames, count = frames_of(addresses), len(addresses)
    if (frames % BATCH != frames[0] % BATCH).any():
        raise Misarranged("adds the windows of a batch")
    result, steps = torch.zeros_like(addresses[0]), frames // BATCH
    entries = without_steps(addresses)
    if not addresses.all() or (entries != entries[0]).any():
        raise Misarranged("adds different tensors along a new axis")
    for name in tape.values_at(addresses[0]):
        own = tape.belongs_to(addresses[0], name)
        if (
            tape.edges[name].steps == count
            and (torch.arange(count) == steps[:, own].sort(0).values.T).all()
        ):
            result[own] = tape.moved(entries[0][own], tape.add(op.TimeSum, [name], mode == "avg"))
        elif (steps[:, own] == steps[0][own]).all():
            result[own] = tape.moved(
                addresses[0][own], affine(tape, name, 1 if mode == "avg" else count)
            )
        else:
            raise Unsupported("adds only some time steps. A sum must take them all")
    return result


def _running_total(tape: Tape, x: Operand, y: Operand) -> str | None:
    """Name the sum, where x and y hold different steps of one value, as in `total += spikes`."""
    if not torch.equal(x.windows, y.windows) or any(z.steps.unique().numel() > 1 for z in (x, y)):
        return None
    (first, some), (second, others) = (
        tape.partial_sums.get(z.name, (z.name, frozenset({int(z.steps.max())}))) for z in (x, y)
    )
    apart = first == second and some.isdisjoint(others)
    return tape.partial_sum(first, some | others) if apart else None


def _check_aligned(x: Operand, y: Operand) -> None:
    if x.edge.steps != y.edge.steps or not torch.equal(x.frames, y.frames):
        raise Unsupported("joins tensors of different time steps. Recurrence is not supported")


def _operands(tape: Tape, *pair: Any) -> list[Operand | NDArray]:
    """Broadcast the operands together. A constant becomes a number for each channel."""
    shape = np.broadcast_shapes(*map(np.shape, pair))
    read = {
        index: tape.resolve(tape.addresses(x).expand(shape))
        for index, x in enumerate(pair)
        if tape.follows_input(x)
    }
    like = next(iter(read.values()))
    return [read.get(index) or _by_channel(tape, x, shape, like) for index, x in enumerate(pair)]


def _by_channel(tape: Tape, value: Any, shape: Sequence[int], like: Operand) -> NDArray:
    values = constant(tape, torch.as_tensor(value, dtype=torch.float64))
    if values.size == 1:
        return values.reshape(())
    values = np.broadcast_to(values, shape).reshape(like.frames.numel(), like.edge.channels, -1)
    if (values != values[:1, :, :1]).any():
        raise Unsupported(
            "uses a constant that varies by pixel or step, which may only follow the last spike"
        )
    return values[0, :, 0]

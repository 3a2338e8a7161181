"""PyTorch's convolutions, dense layers, batch norm, pooling and upsampling, as ops.

Each function takes the arguments of PyTorch's own, and gives the addresses of its result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.compiler.linear import composed, identity, linear_conv, padded
from eas_neuro.frontends.pytorch.recording import Operand, Recording, Unsupported
from eas_neuro.graph.geometry import Pair

Sides = int | Sequence[int]


def conv2d(
    tape: Recording,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    expect(groups=(groups, 1), dilation=(_pair(dilation), (1, 1)))
    weights = constant(tape, weight).transpose(0, 2, 3, 1)
    conv = op.FloatConv(weights, _bias(tape, bias, weight), stride=_pair(stride))
    if padding == "same":
        conv = padded(conv, *(((side - 1) // 2, side // 2) for side in conv.geometry.kernel))
    elif not isinstance(padding, str):
        conv = padded(conv, *((side, side) for side in _pair(padding)))
    x = tape.read(input, 3)
    source = x.name
    # Slicing, as in YOLOX's Focus, and padding are convolutions that only copy. They merge in.
    inner = linear_conv(tape.nodes.get(source))
    if inner and _copies(inner):
        (origin,) = tape.nodes[source].sources
        if both := composed(conv, inner, tape.edges[origin]):
            source, conv = origin, both
    return tape.place(tape.add(op.Conv, [source], conv), x.frames)


def linear(tape: Recording, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return dense(tape, tape.read(input, 1), constant(tape, weight), _bias(tape, bias, weight))


def matmul(tape: Recording, input: Tensor, other: Tensor) -> Tensor:
    if not tape.follows_input(input):
        raise Unsupported("has its weights on the left of a matrix product. Write x @ weights")
    if other.ndim != 2:
        raise Unsupported("multiplies by a tensor that is not a matrix of weights")
    return linear(tape, input, other.T)


def dense(tape: Recording, x: Operand, matrix: NDArray, bias: NDArray) -> Tensor:
    conv = op.FloatConv(matrix[:, None, None], bias, dense=True)
    return tape.place(tape.add(op.Conv, [x.name], conv), x.frames)


def batch_norm(
    tape: Recording,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training or running_mean is None or running_var is None:
        raise Unsupported("normalizes by each batch. Batch norm needs running statistics")
    x = tape.read(input, input.ndim - 1)
    if x.edge.channels != input.shape[1]:
        raise Unsupported("normalizes along another axis than the channels")
    gamma = np.ones(x.edge.channels) if weight is None else constant(tape, weight)
    moments = constant(tape, running_mean), constant(tape, running_var)
    norm = op.Affine.batch_norm("", "", "", (gamma, _bias(tape, bias, running_mean), *moments), eps)
    return tape.place(tape.add(op.Affine, [x.name], norm.gain, norm.bias), x.frames)


def pad(
    tape: Recording,
    input: Tensor,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
) -> Tensor:
    expect(padding_mode=("zeros" if mode == "constant" and not value else mode, "zeros"))
    if len(pad) not in (2, 4) or min(pad) < 0:
        raise Unsupported(f"pads by {list(pad)}. Only rows and columns may be padded")
    x, (left, right, top, bottom) = tape.read(input, 3), (*pad, 0, 0)[:4]
    conv = padded(identity(x.edge.channels), (top, bottom), (left, right))
    return tape.place(tape.add(op.Conv, [x.name], conv), x.frames)


def max_pool2d(
    tape: Recording,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    expect(dilation=(_pair(dilation), (1, 1)))
    x = tape.read(input, 3)
    return pool(tape, x, "max", _geometry(x, kernel_size, stride, padding, ceil_mode))


def avg_pool2d(
    tape: Recording,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    x = tape.read(input, 3)
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode)
    if not divisor_override:
        expect(count_include_pad=(count_include_pad or not any(geometry.padding), True))
        return pool(tape, x, "avg", geometry)
    total = tape.add(op.Pool, [x.name], "sum", geometry)
    return tape.place(affine(tape, total, 1 / divisor_override), x.frames)


def avg_pool1d(
    tape: Recording,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """SpikingJelly's VotingLayer averages neighbouring outputs with this."""
    expect(padding=(_pair(padding)[0], 0), ceil_mode=(ceil_mode, False))
    x, size, step = tape.read(input, 1), _pair(kernel_size)[0], _pair(stride or kernel_size)[0]
    offsets = np.arange(x.edge.size) - np.arange(0, x.edge.size - size + 1, step)[:, None]
    return dense(tape, x, ((offsets >= 0) & (offsets < size)) / size, np.zeros(len(offsets)))


def adaptive_pool(
    mode: str, tape: Recording, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor:
    x, kernel, stride = tape.read(input, 3), [], []
    sides = x.edge.shape[1:3]
    wanted = [new or old for new, old in zip(_pair(output_size), sides, strict=True)]
    if all(new % old == 0 for new, old in zip(wanted, sides, strict=True)):
        return interpolate(tape, input, wanted)
    for new, old in zip(wanted, sides, strict=True):
        starts, ends = np.arange(new) * old // new, -(np.arange(1, new + 1) * -old // new)
        steps = set(np.diff(starts).tolist()) or {old}
        if len(set(ends - starts)) > 1 or len(steps) > 1 or 0 in steps:
            raise Unsupported(f"pools {old} pixels to {new}, in windows that are not all alike")
        kernel.append(int(ends[0]))
        stride.append(steps.pop())
    return pool(tape, x, mode, op.Geometry(_pair(kernel), _pair(stride)))


def interpolate(
    tape: Recording,
    input: Tensor,
    size: Sides | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    **ignored_by_nearest: Any,
) -> Tensor:
    expect(mode=(mode.removesuffix("-exact"), "nearest"))
    x = tape.read(input, 3)
    factor = np.divide(_pair(size), x.edge.shape[1:3]) if size else np.resize(scale_factor, 2)
    if input.ndim != 4 or (factor % 1).any():
        raise Unsupported("does not enlarge the rows and the columns by whole factors")
    rows, columns = map(int, factor)
    name = x.name if rows == columns == 1 else tape.add(op.Upsample, [x.name], (rows, columns))
    return tape.place(name, x.frames)


def pool(tape: Recording, x: Operand, mode: str, geometry: op.Geometry) -> Tensor:
    return tape.place(tape.add(op.Pool, [x.name], mode, geometry), x.frames)


def affine(tape: Recording, name: str, gain: Any = 1, bias: Any = 0) -> str:
    gain, bias = (np.full(tape.edges[name].channels, x, np.float64) for x in (gain, bias))
    return tape.add(op.Affine, [name], gain, bias) if (gain != 1).any() or bias.any() else name


def constant(tape: Recording, x: Tensor) -> NDArray:
    if tape.follows_input(x):
        raise Unsupported("has weights that depend on the input")
    if not x.isfinite().all():
        raise Unsupported("has weights that are NaN or infinite")
    return x.detach().numpy().copy()


def expect(**arguments: tuple[Any, Any]) -> None:
    """Each argument has its value, and the only one that is supported."""
    for name, (value, supported) in arguments.items():
        if value != supported:
            raise Unsupported(f"has {name}={value!r}, and only {supported!r} is supported")


def _geometry(
    x: Operand, kernel: Sides, stride: Sides | None, padding: Sides, ceil_mode: bool
) -> op.Geometry:
    geometry = op.Geometry(_pair(kernel), _pair(stride or kernel), _pair(padding))
    spare = np.add(x.edge.shape[1:3], np.multiply(geometry.padding, 2)) - geometry.kernel
    expect(ceil_mode=(bool(ceil_mode and (spare % geometry.stride).any()), False))
    return geometry


def _copies(conv: op.FloatConv) -> bool:
    rows = conv.weights.reshape(len(conv.weights), -1)
    return not conv.bias.any() and np.count_nonzero(rows) == (rows == 1).any(1).sum() == len(rows)


def _bias(tape: Recording, bias: Tensor | None, like: Tensor) -> NDArray:
    return np.zeros(len(like), np.float32) if bias is None else constant(tape, bias)


def _pair(sides: Any) -> Pair:
    return (sides[0], sides[-1]) if isinstance(sides, Sequence) else (sides, sides)

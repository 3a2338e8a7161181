"""PyTorch's convolutions, dense layers, batch norm, pooling and upsampling, as ops.

Each function takes the arguments of PyTorch's own, and gives the addresses of its result.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.compiler.linear import composed, identity, linear_conv, padded
from eas_neuro.frontends.pytorch.obstacles import Unsupported
from eas_neuro.frontends.pytorch.tape import Operand, Tape, feature_axes
from eas_neuro.graph.geometry import Pair

Sides = int | Sequence[int]


def conv2d(
    tape: Tape,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    expect(dilation=(_pair(dilation), (1, 1)))
    weights = constant(tape, weight).transpose(0, 2, 3, 1)
    conv = op.FloatConv(weights, _bias(tape, bias, weight), stride=_pair(stride), groups=groups)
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


def conv3d(
    tape: Tape,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution of [N, C, T, H, W] is a 2-D one at each step, if its kernel spans one step."""
    _in_one_step(weight.shape[2], 1)
    padding = padding if isinstance(padding, str) else _in_one_step(padding, 0)
    geometry = _in_one_step(stride, 1), padding, _in_one_step(dilation, 1)
    return (
        conv2d(tape, input.transpose(1, 2), weight[:, :, 0], bias, *geometry, groups)
        .unflatten(-1, (len(weight), -1))
        .transpose(1, 2)
    )


def linear(tape: Tape, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return dense(tape, tape.read(input, 1), constant(tape, weight), _bias(tape, bias, weight))


def matmul(tape: Tape, input: Tensor, other: Tensor) -> Tensor:
    if tape.follows_input(input) and tape.follows_input(other):
        raise Unsupported("takes a matrix product of two activations, as attention does")
    if not tape.follows_input(input):
        raise Unsupported("has its weights on the left of a matrix product. Write x @ weights")
    if other.ndim != 2:
        raise Unsupported("multiplies by a tensor that is not a matrix of weights")
    return linear(tape, input, other.T)


def dense(tape: Tape, x: Operand, matrix: NDArray, bias: NDArray) -> Tensor:
    conv = op.FloatConv(matrix[:, None, None], bias, dense=True)
    return tape.place(tape.add(op.Conv, [x.name], conv), x.frames)


def batch_norm(
    tape: Tape,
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
    # Tensors of [N, C, T, H, W] and [N, C, T] have their steps after the channels.
    timed = input.ndim in (3, 5) and feature_axes(tape.addresses(input)) < input.ndim - 2
    if timed or input.ndim == 5:
        moved = input.transpose(1, 2)
        return (
            _normalize(tape, moved, 2, running_mean, running_var, weight, bias, eps)
            .view(moved.shape)
            .transpose(1, 2)
        )
    return _normalize(tape, input, 1, running_mean, running_var, weight, bias, eps)


def _normalize(
    tape: Tape,
    input: Tensor,
    axis: int,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    x = tape.read(input, input.ndim - axis)
    if x.edge.channels != input.shape[axis]:
        raise Unsupported("normalizes along another axis than the channels")
    gamma = np.ones(x.edge.channels) if weight is None else constant(tape, weight)
    moments = constant(tape, running_mean), constant(tape, running_var)
    norm = op.Affine.batch_norm("", "", "", (gamma, _bias(tape, bias, running_mean), *moments), eps)
    return tape.place(tape.add(op.Affine, [x.name], norm.gain, norm.bias), x.frames)


def pad(
    tape: Tape,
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
    tape: Tape,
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
    tape: Tape,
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


def lp_pool2d(
    tape: Tape,
    input: Tensor,
    norm_type: float,
    kernel_size: Sides,
    stride: Sides | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """sinabs' SumPool2d is this, with a norm of 1."""
    expect(norm_type=(norm_type, 1))
    x = tape.read(input, 3)
    return pool(tape, x, "sum", _geometry(x, kernel_size, stride, 0, ceil_mode))


def pool3d(
    rule: Callable[..., Tensor],
    tape: Tape,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    *others: Any,
    **options: Any,
) -> Tensor:
    """Pooling over three axes is the 2-D `rule`, if its kernel spans one entry of the first."""
    sides = _in_one_step(kernel_size, 1), _in_one_step(stride or kernel_size, 1)
    geometry = *sides, _in_one_step(padding, 0)
    return _at_each_step(tape, input, lambda x: rule(tape, x, *geometry, *others, **options))


def avg_pool1d(
    tape: Tape,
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
    mode: str, tape: Tape, input: Tensor, output_size: Any, return_indices: bool = False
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
    tape: Tape,
    input: Tensor,
    size: Sides | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    **ignored_by_nearest: Any,
) -> Tensor:
    expect(mode=(mode.removesuffix("-exact"), "nearest"))
    if input.ndim not in (4, 5):
        raise Unsupported("does not enlarge the rows and the columns by whole factors")
    axes = input.ndim - 2
    factor = (
        np.divide(np.resize(size, axes), input.shape[2:]) if size else np.resize(scale_factor, axes)
    )
    if (factor % 1).any():
        raise Unsupported("does not enlarge the rows and the columns by whole factors")
    rows, columns = map(int, _in_one_step(factor.tolist(), 1) if axes == 3 else factor)

    def enlarged(images: Tensor) -> Tensor:
        x = tape.read(images, 3)
        name = x.name if rows == columns == 1 else tape.add(op.Upsample, [x.name], (rows, columns))
        return tape.place(name, x.frames)

    return _at_each_step(tape, input, enlarged)


def pool(tape: Tape, x: Operand, mode: str, geometry: op.Geometry) -> Tensor:
    return tape.place(tape.add(op.Pool, [x.name], mode, geometry), x.frames)


def affine(tape: Tape, name: str, gain: Any = 1, bias: Any = 0) -> str:
    """Add the op that scales and shifts a value, unless it would change nothing."""
    gain, bias = (np.full(tape.edges[name].channels, x, np.float64) for x in (gain, bias))
    return tape.add(op.Affine, [name], gain, bias) if (gain != 1).any() or bias.any() else name


def constant(tape: Tape, x: Tensor) -> NDArray:
    """Copy a tensor of weights, which must not depend on the input."""
    if tape.follows_input(x):
        raise Unsupported("has weights that depend on the input")
    if not x.isfinite().all():
        raise Unsupported("has weights that are NaN or infinite")
    return x.detach().numpy().copy()


def expect(**arguments: tuple[Any, Any]) -> None:
    """Refuse any argument, given as its value and the supported one, in which the two differ."""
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


def _at_each_step(tape: Tape, input: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    """Follow a rule that keeps the channels, on [..., C, H, W] or on [N, C, T, H, W]."""
    if input.ndim < 5 or feature_axes(tape.addresses(input)) >= 3:
        return rule(input)
    return rule(input.transpose(1, 2)).unflatten(-1, (input.shape[1], -1)).transpose(1, 2)


def _in_one_step(sides: Sides, usual: int) -> Pair:
    """Take the rows and columns of a 3-D op's setting, whose first entry must be the usual one."""
    first, *others = np.resize(sides, 3).tolist()
    if first != usual:
        raise Unsupported("slides along three axes. Its kernel must span one step, as (1, k, k)")
    return _pair(others)


def _copies(conv: op.FloatConv) -> bool:
    rows = conv.weights.reshape(len(conv.weights), -1)
    return not conv.bias.any() and np.count_nonzero(rows) == (rows == 1).any(1).sum() == len(rows)


def _bias(tape: Tape, bias: Tensor | None, like: Tensor) -> NDArray:
    return np.zeros(len(like), np.float32) if bias is None else constant(tape, bias)


def _pair(sides: Any) -> Pair:
    return (sides[0], sides[-1]) if isinstance(sides, Sequence) else (sides, sides)

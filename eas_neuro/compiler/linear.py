"""Combining and reshaping float convolutions without changing what they compute."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from eas_neuro.graph import Affine, Conv, FloatConv, Node, Pool, TensorType
from eas_neuro.graph.geometry import Pair, split_groups


def linear_conv(node: Node | None) -> FloatConv | None:
    """Give an op's convolution, if the op is a float convolution with no activation function."""
    plain = isinstance(node, Conv) and node.activation == "none"
    return node.connection if plain and isinstance(node.connection, FloatConv) else None  # type: ignore[union-attr]


def as_conv(node: Node, x: TensorType) -> FloatConv | None:
    """Restate a linear op of one source as a convolution, or give None for any other op."""
    if isinstance(node, Affine):
        return scaled(identity(x.channels), node.gain, node.bias)
    if isinstance(node, Pool) and node.mode != "max":
        box, geometry = np.full(node.geometry.kernel, 1 / node.divisor), node.geometry
        weights = identity(x.channels).weights * box[..., None]
        return FloatConv(
            weights, np.zeros(x.channels), stride=geometry.stride, padding=geometry.padding
        )
    return linear_conv(node)


def identity(channels: int) -> FloatConv:
    """Make the 1x1 convolution that changes nothing."""
    return FloatConv(np.eye(channels)[:, None, None], np.zeros(channels))


def scaled(conv: FloatConv, gain: ArrayLike, bias: ArrayLike = 0) -> FloatConv:
    """Make the convolution that computes gain * conv(x) + bias, for each channel."""
    gain = np.asarray(gain, np.float64)
    weights = conv.weights * gain.reshape(-1, 1, 1, 1)
    return replace(conv, weights=weights, bias=conv.bias * gain + bias)


def regrouped(conv: FloatConv, *choices: int) -> FloatConv:
    """The same convolution, with the greatest of these numbers of groups that its weights allow."""
    weights = conv.ungrouped_weights
    for groups in sorted(set(choices) - {1}, reverse=True):
        if (own := split_groups(weights, groups)) is not None:
            return replace(conv, weights=own, groups=groups)
    return replace(conv, weights=weights, groups=1)


def unflattened(conv: FloatConv, x: TensorType) -> FloatConv:
    """Restate a dense layer that follows a flattening of x as a kernel that covers x."""
    weights = conv.ungrouped_weights.reshape(-1, x.channels, x.height, x.width)
    return FloatConv(weights.transpose(0, 2, 3, 1), conv.bias, dense=True)


def padded(conv: FloatConv, rows: Pair, columns: Pair) -> FloatConv:
    """Give an unpadded convolution these zeros before and after. Empty taps even the two out."""
    taps = [(max(sides) - sides[0], max(sides) - sides[1]) for sides in (rows, columns)]
    weights = np.pad(conv.weights, ((0, 0), *taps, (0, 0)))
    return replace(conv, weights=weights, padding=(max(rows), max(columns)))


def composed(outer: FloatConv, inner: FloatConv, x: TensorType) -> FloatConv | None:
    """Merge outer(inner(x)) into one convolution, or give None if the outer padding forbids it."""
    kernel, stride, margin = map(np.array, (inner.geometry.kernel, inner.stride, inner.padding))
    # Where the outer one pads, the inner one must give zeros too: it reads only padding there.
    reach = inner.infer(x).shape[1:3] * stride - margin
    leaks = (kernel > stride + margin) | (reach < x.shape[1:3]) | inner.bias.any()
    if (leaks & (np.array(outer.padding) > 0)).any():
        return None
    groups, outer, inner = (outer.groups, inner.groups), regrouped(outer), regrouped(inner)
    size = kernel + (np.array(outer.geometry.kernel) - 1) * stride
    weights = np.zeros((len(outer.weights), *size, inner.weights.shape[3]))
    for tap in np.ndindex(outer.geometry.kernel):
        (top, left), (rows, columns) = tap * stride, kernel
        part = np.tensordot(outer.weights[:, tap[0], tap[1]], inner.weights, 1)
        weights[:, top : top + rows, left : left + columns] += part
    bias = outer.bias + outer.weights.sum((1, 2), np.float64) @ inner.bias
    down, across = (margin + stride * outer.padding).tolist()
    if outer.dense or inner.dense:
        short = np.maximum(np.add(x.shape[1:3], (down, across)) - size, 0)
        weights = np.pad(weights, ((0, 0), (0, short[0]), (0, short[1]), (0, 0)))
        covering = weights[:, down : down + x.height, across : across + x.width]
        return FloatConv(covering.copy(), bias, dense=True)
    strides = tuple((stride * outer.stride).tolist())
    return regrouped(FloatConv(weights, bias, stride=strides, padding=(down, across)), *groups)


def added(first: FloatConv, second: FloatConv) -> FloatConv | None:
    """Merge first(x) + second(x) into one convolution, or give None if their centres differ."""
    small, large = sorted(map(regrouped, (first, second)), key=lambda conv: conv.weights.size)
    rings = np.subtract(large.padding, small.padding)
    sides = np.subtract(large.geometry.kernel, small.geometry.kernel)
    if small.stride != large.stride or rings.min() < 0 or (sides != 2 * rings).any():
        return None
    weights = np.pad(small.weights, ((0, 0), *zip(rings, rings, strict=True), (0, 0)))
    both = replace(large, weights=large.weights + weights, bias=large.bias + small.bias)
    return regrouped(both, first.groups, second.groups)

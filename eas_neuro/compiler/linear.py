"""The algebra of float convolutions."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from eas_neuro.graph import Affine, Conv, Edge, FloatConv, Node, Pool


def linear_conv(node: Node | None) -> FloatConv | None:
    """The convolution of an op that is that and no more."""
    plain = isinstance(node, Conv) and node.activation == "none"
    return node.connection if plain and isinstance(node.connection, FloatConv) else None  # type: ignore[union-attr]


def as_conv(node: Node, x: Edge) -> FloatConv | None:
    """Any linear op of one source as a convolution."""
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
    return FloatConv(np.eye(channels)[:, None, None], np.zeros(channels))


def scaled(conv: FloatConv, gain: ArrayLike, bias: ArrayLike = 0) -> FloatConv:
    """gain * conv(x) + bias, for each channel."""
    gain = np.asarray(gain, np.float64)
    weights = conv.weights * gain.reshape(-1, 1, 1, 1)
    return replace(conv, weights=weights, bias=conv.bias * gain + bias)


def unflattened(conv: FloatConv, x: Edge) -> FloatConv:
    """A dense layer after a flattening of x, as a kernel that covers x."""
    weights = conv.weights.reshape(-1, x.channels, x.height, x.width).transpose(0, 2, 3, 1)
    return FloatConv(weights, conv.bias, dense=True)


def composed(outer: FloatConv, inner: FloatConv) -> FloatConv | None:
    """outer(inner(x)) as one convolution, unless the outer one's padding forbids that."""
    kernel, stride = np.array(inner.geometry.kernel), np.array(inner.stride)
    pointwise = kernel.max() == stride.max() == 1 and not any(inner.padding)
    if any(outer.padding) and (inner.bias.any() or not pointwise):
        return None
    size = kernel + (np.array(outer.geometry.kernel) - 1) * stride
    weights = np.zeros((len(outer.weights), *size, inner.weights.shape[3]))
    for tap in np.ndindex(outer.geometry.kernel):
        (top, left), (rows, columns) = tap * stride, kernel
        part = np.tensordot(outer.weights[:, tap[0], tap[1]], inner.weights, 1)
        weights[:, top : top + rows, left : left + columns] += part
    return FloatConv(
        weights,
        outer.bias + outer.weights.sum((1, 2), np.float64) @ inner.bias,
        stride=(outer.stride[0] * inner.stride[0], outer.stride[1] * inner.stride[1]),
        padding=outer.padding if pointwise else inner.padding,
        dense=outer.dense or inner.dense,
    )

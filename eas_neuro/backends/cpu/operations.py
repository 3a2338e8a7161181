"""For each kind of node, the function that computes it."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import ONE, REAL_MAX, REAL_MIN
from eas_neuro.backends.cpu.filters import FilterLayer
from eas_neuro.backends.cpu.neurons import NeuronLayer
from eas_neuro.backends.cpu.sampler import SamplerLayer
from eas_neuro.backends.cpu.simd import kernel
from eas_neuro.backends.cpu.spiking import SynapseLayer
from eas_neuro.errors import GraphError


def prepare(node: op.Node, graph: op.Graph) -> Callable:
    """A function of the node's sources, which it leaves as they are. It keeps no state.

    `Synapses` take their sources as `Events`, and a sampler gives both of its values.
    """
    target = graph.edges[node.name]
    match node:
        case op.Input() if target.spikes:
            return partial(_read, scale=1, limits=(0, target.peak), dtype=np.uint8)
        case op.Input() if target.format == "fixed":
            return partial(_read, scale=ONE, limits=(REAL_MIN, REAL_MAX), dtype=np.int16)
        case op.QuantizedSampler():
            return SamplerLayer(node, target)
        case op.Layer(connections=(op.QuantizedConv() as conv,), neurons=None):
            return FilterLayer(conv, node.activation)
        case op.Layer():
            return prepare_layer(node, target, False)
        case _ if target.format == "float":
            raise GraphError(f"{node.name} is not quantized, and only integer graphs run.")
        case op.Add():
            return lambda *parts: reduce(np.add, parts)
        case op.Concat():
            return lambda *parts: np.concatenate(parts, axis=3)
        case op.Pool():
            return partial(_pool, node)
        case op.Upsample(factor=(rows, columns)):
            return lambda x: x.repeat(columns, axis=2).repeat(rows, axis=1)
        case op.SpaceToDepth():
            return partial(_space_to_depth, node.block)
        case op.TimeSum() if target.spikes:
            return lambda x: x.sum(0, np.uint8, keepdims=True)
        case op.TimeSum():
            return _sum_bins
    raise NotImplementedError(f"The cpu backend has no {type(node).__name__}.")


def prepare_layer(node: op.Layer, target: op.Edge, potential: bool) -> Callable:
    assert node.neurons
    neurons = NeuronLayer(node.neurons, target.steps, potential)
    if isinstance(first := node.connections[0], op.QuantizedConv):
        conv = FilterLayer(first)
        return lambda x: neurons(conv(x))
    parts = [SynapseLayer(synapses) for synapses in node.synapses]
    return lambda *xs: neurons(reduce(np.add, [f(x) for f, x in zip(parts, xs, strict=True)]))


def _read(bins: NDArray, scale: int, limits: tuple[int, int], dtype: type) -> NDArray:
    y: NDArray = np.empty(bins.transpose(0, 2, 3, 1).shape, dtype)
    _quantize(bins, *np.array([scale, *limits], np.float32), y)
    return y


@kernel
def _quantize(bins: NDArray, one: float, lowest: float, highest: float, y: NDArray) -> None:
    steps, channels, height, width = bins.shape
    for step in range(steps):
        for row in range(height):
            for channel in range(channels):
                for column in range(width):
                    scaled = np.rint(bins[step, channel, row, column] * one)
                    y[step, row, column, channel] = min(max(scaled, lowest), highest)


def _sum_bins(x: NDArray[np.int16]) -> NDArray[np.int16]:
    return x.sum(0, np.int32, keepdims=True).clip(REAL_MIN, REAL_MAX).astype(np.int16)


def _pool(node: op.Pool, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
    geometry, combine = node.geometry, np.maximum if node.mode == "max" else np.add
    x = np.pad(x, [(0, 0), *((side, side) for side in geometry.padding), (0, 0)])
    for axis, (size, stride) in enumerate(zip(geometry.kernel, geometry.stride, strict=True), 1):
        taps = np.moveaxis(sliding_window_view(x, size, axis), -1, 0)
        x = reduce(combine, taps[(slice(None),) * (axis + 1) + (slice(None, None, stride),)])
    return np.require(x, requirements=("C", "W"))


def _space_to_depth(block: int, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
    steps, height, width, _ = x.shape
    patches = x.reshape(steps, height // block, block, width // block, -1).transpose(1, 3, 0, 2, 4)
    return np.ascontiguousarray(patches).reshape(1, height // block, width // block, -1)

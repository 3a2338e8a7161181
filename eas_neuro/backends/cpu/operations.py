"""For each kind of node, the function that computes it."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import ONE, REAL_MAX, REAL_MIN
from eas_neuro.backends.cpu.filters import FilterLayer
from eas_neuro.backends.cpu.neurons import NeuronLayer
from eas_neuro.backends.cpu.sampler import SamplerLayer
from eas_neuro.backends.cpu.simd import kernel
from eas_neuro.backends.cpu.spiking import SpikingLayer


def prepare(node: op.Node, graph: op.Graph) -> Callable:
    """A function of the node's sources, which it leaves as they are. It keeps no state.

    A `SpikingConv` takes its source as `Events`, and a `Sampler` gives both of its values.
    """
    target = graph.edges[node.name]
    match node:
        case op.Input():
            return _read_bins
        case op.BinSum():
            return _sum_bins
        case op.Sampler():
            return SamplerLayer(node, target)
        case op.RealConv():
            return FilterLayer(node.filter, node.activation)
        case op.Encoder():
            currents, neurons = FilterLayer(node.filter), NeuronLayer(node.neurons, graph.steps)
            return lambda x: neurons(currents(x))
        case op.SpikingConv():
            return SpikingLayer(node, target)
        case op.Add():
            return lambda *parts: reduce(np.add, parts)
        case op.Concat():
            return lambda *parts: np.concatenate(parts, axis=3)
        case op.MaxPool():
            return partial(_pool, reach=node.size // 2)
        case op.Upsample():
            return lambda x: x.repeat(2, axis=2).repeat(2, axis=1)
        case op.Count():
            return lambda x: x.sum(0, np.uint8, keepdims=True)
    raise NotImplementedError(f"The cpu backend has no {type(node).__name__}.")


def _read_bins(bins: NDArray[np.float32]) -> NDArray[np.int16]:
    y = np.empty(bins.transpose(0, 2, 3, 1).shape, np.int16)
    _to_fixed(bins, y)
    return y


@kernel
def _to_fixed(bins: NDArray, y: NDArray) -> None:
    steps, channels, height, width = bins.shape
    one, lowest, highest = np.float32(ONE), np.float32(REAL_MIN), np.float32(REAL_MAX)
    for step in range(steps):
        for row in range(height):
            for channel in range(channels):
                for column in range(width):
                    scaled = np.rint(bins[step, channel, row, column] * one)
                    y[step, row, column, channel] = min(max(scaled, lowest), highest)


def _sum_bins(x: NDArray[np.int16]) -> NDArray[np.int16]:
    return x.sum(0, np.int32, keepdims=True).clip(REAL_MIN, REAL_MAX).astype(np.int16)


def _pool(x: NDArray[np.uint8], reach: int) -> NDArray[np.uint8]:
    for axis in (1, 2):
        source = x.swapaxes(0, axis)
        x = x.copy()
        target = x.swapaxes(0, axis)
        for shift in range(1, reach + 1):
            target[shift:] |= source[:-shift]
            target[:-shift] |= source[shift:]
    return x

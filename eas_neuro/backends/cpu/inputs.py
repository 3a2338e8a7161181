"""Filling a graph's input buffers, from a window's float bins or from a host graph's integers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import ONE, REAL_MAX, REAL_MIN
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.plan import Buffer
from eas_neuro.backends.cpu.simd import LANES, Vector, load
from eas_neuro.graph import Dequantize, Input

# A scale, and the least and the greatest result.
_Rule = tuple[int, int, int]


def shape_of(node: Input) -> tuple[int, ...]:
    return node.edge.shape if isinstance(node, Dequantize) else node.shape


def reader(node: Input, y: Buffer) -> Callable[[NDArray], None]:
    """Make the function that fills y from a window's array."""
    edge, target = node.edge, (y.data.reshape(y.layout.padded), *y.layout.margin)
    if isinstance(node, Dequantize):
        dtype, divisor = edge.dtype, np.float32(1 / edge.unit)
        return lambda x: _dequantize(_plain(x, dtype), divisor, *target)
    rule = (1, 0, edge.peak) if edge.spikes else (ONE, REAL_MIN, REAL_MAX)
    return lambda x: _read_window(_plain(x, np.float32), rule, *target)


def _plain(x: NDArray, dtype: type) -> NDArray:
    """Make an array contiguous, aligned and writeable, which the kernels are compiled for."""
    return x if x.flags.carray and x.dtype == dtype else np.array(x, dtype, order="C")


@simd.kernel
def _dequantize(x: NDArray, divisor: float, y: NDArray, top: int, left: int) -> None:
    for step in range(len(x)):
        for row in range(x.shape[1]):
            source, line = x[step, row], y[step, top + row, left:]
            for index in range(source.size):
                simd.put(line, index, np.float32(simd.get(source, index)) / divisor)


@simd.kernel
def _read_window(x: NDArray, rule: _Rule, y: NDArray, top: int, left: int) -> None:
    steps, channels, height, width = x.shape
    # Two polarities are the usual channels, and only they go a vector at a time.
    whole = width - width % LANES if channels == 2 else 0
    for step in range(steps):
        for row in range(height):
            source, line = (step * channels * height + row) * width, y[step, top + row]
            for column in range(0, whole, LANES):
                first = _quantize(load(x, source + column, LANES), rule)
                second = _quantize(load(x, source + height * width + column, LANES), rule)
                simd.store(line, 2 * (left + column), simd.interleave(first, second))
            for channel in range(channels):
                for column in range(whole, width):
                    value = _quantize(load(x, source + channel * height * width + column, 1), rule)
                    simd.store(line, (left + column) * channels + channel, value)


@simd.inlined
def _quantize(x: Vector, rule: _Rule) -> Vector:
    scale, low, high = rule
    return simd.convert(min(max(simd.rint(x * scale), low), high), np.int32)

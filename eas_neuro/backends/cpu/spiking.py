"""`graph.Synapses`, driven by events: each spike adds a row of weights, and silence is free.

A row is stored as 16-bit words of two weights, `256 * high + (low + 128)`. One sum of the words
and one of their high bytes then give both weights' sums, with no instruction spent on unpacking.
"""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.arrays import aligned
from eas_neuro.backends.cpu.events import Events
from eas_neuro.backends.cpu.simd import LANES, Vector, inlined, kernel, load, round_up, store, zeros
from eas_neuro.graph import Synapses
from eas_neuro.graph.geometry import Pair

# Words in a block of output channels. The sums of a wide block take half of AVX2's registers.
_WIDE, _NARROW = 64, 32
# So many int8 weights always add up within int16.
_SAFE_SUM = 256


class SynapseLayer:
    def __init__(self, synapses: Synapses) -> None:
        self._synapses = synapses
        channels, rows, columns, reads = synapses.weights.shape
        padded = round_up(channels, 2 * _NARROW)
        words = _NARROW if padded % (2 * _WIDE) else _WIDE
        weights = np.zeros((padded, rows, columns, round_up(reads)), np.int16)
        weights[:channels, :, :, :reads] = synapses.weights
        low, high = weights.reshape(-1, 2, words, *weights.shape[1:]).swapaxes(0, 1)
        self._weights = aligned(np.moveaxis(256 * high + (low + 128), 1, -1))

    def __call__(self, x: Events) -> NDArray[np.int32]:
        """The currents, with channels padded to whole vectors."""
        synapses, steps = self._synapses, len(x.starts[1:]) // (x.height * x.width)
        sides = synapses.geometry.length(0, x.height), synapses.geometry.length(1, x.width)
        y = np.empty((steps, *sides, round_up(len(synapses.weights))), np.int32)
        sums = np.empty((steps, 2 * self._weights.shape[-1]), np.int32)
        _run(x, self._weights, synapses.stride, synapses.padding, synapses.exponent, sums, y)
        return y


@kernel
def _run(
    x: Events, weights: NDArray, stride: Pair, padding: Pair, exponent: int,
    sums: NDArray, y: NDArray,
) -> None:  # fmt: skip
    """`weights` is [blocks, rows, columns, in, words]. One block at a time stays in the cache."""
    blocks, _, _, _, words = weights.shape
    steps, rows, columns, channels = y.shape
    for block in range(blocks):
        first = block * 2 * words
        for row in range(rows):
            for column in range(columns):
                top, left = row * stride[0] - padding[0], column * stride[1] - padding[1]
                if words == _WIDE:
                    _sum(x, weights[block], top, left, zeros(np.int16, _WIDE), sums)
                else:
                    _sum(x, weights[block], top, left, zeros(np.int16, _NARROW), sums)
                for step in range(steps):
                    at = ((step * rows + row) * columns + column) * channels + first
                    for lane in range(0, min(2 * words, channels - first), LANES):
                        store(y, at + lane, load(sums, step * 2 * words + lane, LANES) << exponent)


@inlined
def _sum(x: Events, weights: NDArray, top: int, left: int, zero: Vector, currents: NDArray) -> None:
    """Fill `currents` for the output pixel whose kernel has this corner."""
    rows, size, reads, _ = weights.shape
    for step in range(len(currents)):
        at = step * 2 * zero.lanes
        words = highs = zero
        count, flushed = 0, False
        for down in range(max(-top, 0), min(x.height - top, rows)):
            # The pixels under one row of the kernel have their events side by side. An unsigned
            # index spares Numba's test for a negative one.
            pixel = (step * x.height + top + down) * x.width
            start = x.starts[np.uint64(pixel + min(max(left, 0), x.width))]
            stop = x.starts[np.uint64(pixel + max(min(left + size, x.width), 0))]
            origin = (down * size - left) * reads
            while True:
                end = min(stop, start + _SAFE_SUM - count)
                for index in range(start, end):
                    event = x.events[np.uint64(index)]
                    row = load(weights, (origin + event) * zero.lanes, zero.lanes)
                    words += row
                    highs += row >> 8
                start, count = end, count + end - start
                if end == stop:
                    break
                _flush(words, highs, count, flushed, currents, at)
                words = highs = zero
                count, flushed = 0, True
        _flush(words, highs, count, flushed, currents, at)


@inlined
def _flush(words: Vector, highs: Vector, count: int, add: bool, currents: NDArray, at: int) -> None:
    lows = words - (highs << 8) - 128 * count
    if add:
        store(currents, at, load(currents, at, lows.lanes) + lows)
        store(currents, at + lows.lanes, load(currents, at + lows.lanes, lows.lanes) + highs)
    else:
        store(currents, at, lows)
        store(currents, at + lows.lanes, highs)

"""`graph.SpikingConv`, driven by events: each spike adds a row of weights, and silence is free.

A row is stored as 16-bit words of two weights, `256 * high + (low + 128)`. One sum of the words
and one of their high bytes then give both weights' sums, with no instruction spent on unpacking.
"""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.arrays import aligned, crop_channels
from eas_neuro.backends.cpu.events import Events
from eas_neuro.backends.cpu.neurons import PackedNeurons, fire, pack_neurons
from eas_neuro.backends.cpu.simd import LANES, Vector, inlined, kernel, load, round_up, store, zeros
from eas_neuro.graph import Edge, SpikingConv

# Words in a block of output channels. The sums of a wide block take half of AVX2's registers.
_WIDE, _NARROW = 64, 32
# So many int8 weights always add up within int16.
_SAFE_SUM = 256


class SpikingLayer:
    def __init__(self, node: SpikingConv, target: Edge) -> None:
        self._node, self._target = node, target
        self._neurons = pack_neurons(node.neurons)
        channels, size, _, reads = node.weights.shape
        padded = round_up(channels, 2 * _NARROW)
        words = _NARROW if padded % (2 * _WIDE) else _WIDE
        weights = np.zeros((padded, size, size, round_up(reads)), np.int16)
        weights[:channels, :, :, :reads] = node.weights
        low, high = weights.reshape(-1, 2, words, *weights.shape[1:]).swapaxes(0, 1)
        self._weights = aligned(np.moveaxis(256 * high + (low + 128), 1, -1))

    def __call__(self, x: Events) -> NDArray[np.uint8]:
        steps, height, width, channels = self._target.shape
        spikes = np.empty((steps, height, width, round_up(channels)), np.uint8)
        currents = np.empty((steps, 2 * self._weights.shape[-1]), np.int32)
        _run(x, self._weights, self._node.stride, self._neurons, currents, spikes)
        return crop_channels(spikes, channels)


@kernel
def _run(
    x: Events, weights: NDArray, stride: int,
    neurons: PackedNeurons, currents: NDArray, spikes: NDArray,
) -> None:  # fmt: skip
    """`weights` is [blocks, rows, columns, in, words]. One block at a time stays in the cache."""
    blocks, size, _, _, words = weights.shape
    _, rows, columns, channels = spikes.shape
    for block in range(blocks):
        first = block * 2 * words
        for row in range(rows):
            for column in range(columns):
                top, left = row * stride - size // 2, column * stride - size // 2
                if words == _WIDE:
                    _sum(x, weights[block], top, left, zeros(np.int16, _WIDE), currents)
                else:
                    _sum(x, weights[block], top, left, zeros(np.int16, _NARROW), currents)
                pixel = row * columns + column
                for lane in range(0, min(2 * words, channels - first), LANES):
                    fire(neurons, currents, lane, 2 * words, spikes, pixel, first + lane)


@inlined
def _sum(x: Events, weights: NDArray, top: int, left: int, zero: Vector, currents: NDArray) -> None:
    """Fill `currents` for the output pixel whose kernel has this corner."""
    size, _, reads, _ = weights.shape
    for step in range(len(currents)):
        at = step * 2 * zero.lanes
        words = highs = zero
        count, flushed = 0, False
        for down in range(max(-top, 0), min(x.height - top, size)):
            # The pixels under one row of the kernel have their events side by side. An unsigned
            # index spares Numba's test for a negative one.
            pixel = (step * x.height + top + down) * x.width
            start = x.starts[np.uint64(pixel + max(left, 0))]
            stop = x.starts[np.uint64(pixel + min(left + size, x.width))]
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

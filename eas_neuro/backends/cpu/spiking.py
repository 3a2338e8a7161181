"""`graph.SpikingConv`, driven by events: each spike adds a row of weights, and silence is free."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.arrays import aligned, crop_channels, pad_channels
from eas_neuro.backends.cpu.neurons import fire, pack_neurons
from eas_neuro.backends.cpu.simd import LANES, bits, inlined, kernel, load, round_up, store, zeros
from eas_neuro.graph import Edge, SpikingConv

# Output channels that are summed together. As int16, they take half of AVX2's registers.
_BLOCK = 128
_NARROW_BLOCK = 64
# So many int8 weights always add up within int16.
_SAFE_SUM = 256

# For each byte, the places of its set bits and their number.
_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_PLACES = np.argsort(1 - _BYTES, axis=1, kind="stable").astype(np.uint32).copy()
_COUNTS = _BYTES.sum(1, dtype=np.uint8)


class Events(NamedTuple):
    """Spikes as a list, in the order of steps, rows and columns. A sum of n is listed n times.

    An event is `column * channels + channel`. The events of pixel i begin at `starts[i]`.
    """

    events: NDArray[np.uint32]
    starts: NDArray[np.int64]
    height: int
    width: int


def list_events(x: NDArray[np.uint8]) -> Events:
    x = pad_channels(x)
    listed = Events(
        np.empty(_total(x) + LANES, np.uint32),
        np.empty(x[..., 0].size + 1, np.int64),
        *x.shape[1:3],
    )
    _list(x, listed.events, listed.starts)
    return listed


@kernel
def _total(x: NDArray) -> int:
    total = 0
    for value in x.flat:
        total += value
    return total


@kernel
def _list(x: NDArray, events: NDArray, starts: NDArray) -> None:
    steps, height, width, channels = x.shape
    count = pixel = 0
    for _ in range(steps * height):
        for column in range(width):
            starts[pixel] = count
            level, more = 0, 1
            while more:
                more = 0
                for channel in range(0, channels, LANES):
                    values = load(x, pixel * channels + channel, LANES)
                    spiking = bits(values > level)
                    more |= bits(values > level + 1)
                    # Eight places are always written, and the count keeps the true ones: no branch.
                    for half in (0, 8):
                        byte = np.uint8(spiking >> half)
                        first = column * channels + channel + half
                        store(events, count, load(_PLACES, 8 * byte, 8) + first)
                        count += _COUNTS[byte]
                level += 1
            pixel += 1
    starts[pixel] = count


class SpikingLayer:
    def __init__(self, node: SpikingConv, target: Edge) -> None:
        self._node, self._target = node, target
        self._constants = pack_neurons(node.neurons)
        channels, size, _, reads = node.weights.shape
        block = _NARROW_BLOCK if round_up(channels, _NARROW_BLOCK) % _BLOCK else _BLOCK
        weights = np.zeros((round_up(channels, block), size, size, round_up(reads)), np.int8)
        weights[:channels, :, :, :reads] = node.weights
        by_block = weights.reshape(-1, block, *weights.shape[1:])
        self._weights = aligned(np.moveaxis(by_block, 1, -1))

    def __call__(self, x: Events) -> NDArray[np.uint8]:
        steps, height, width, channels = self._target.shape
        spikes = np.empty((steps, height, width, round_up(channels)), np.uint8)
        currents = np.empty((steps, self._weights.shape[-1]), np.int32)
        _convolve(
            *x, self._weights, self._node.stride,
            self._constants, self._node.neurons.decay, currents, spikes,
        )  # fmt: skip
        return crop_channels(spikes, channels)


@kernel
def _convolve(
    events: NDArray, starts: NDArray, height: int, width: int, weights: NDArray, stride: int,
    constants: NDArray, decay: int, currents: NDArray, spikes: NDArray,
) -> None:  # fmt: skip
    """`weights` is [blocks, rows, columns, in, out]. One block at a time stays in the cache."""
    blocks, size, _, reads, lanes = weights.shape
    steps, rows, columns, channels = spikes.shape
    for block in range(blocks):
        for row in range(rows):
            top = row * stride - size // 2
            for column in range(columns):
                left = column * stride - size // 2
                for step in range(steps):
                    # The pixels under one row of the kernel have their events side by side.
                    first, last = max(-top, 0), min(height - top, size)
                    pixel = (step * height + top) * width
                    span = pixel + max(left, 0), pixel + min(left + size, width)
                    origin = (block * size * size - left) * reads
                    if lanes == _BLOCK:
                        _sum(
                            events,
                            starts,
                            span,
                            width,
                            first,
                            last,
                            weights,
                            origin,
                            currents,
                            step,
                            zeros(np.int16, _BLOCK),
                        )
                    else:
                        _sum(
                            events,
                            starts,
                            span,
                            width,
                            first,
                            last,
                            weights,
                            origin,
                            currents,
                            step,
                            zeros(np.int16, _NARROW_BLOCK),
                        )
                for channel in range(block * lanes, min((block + 1) * lanes, channels), LANES):
                    target = (row * columns + column) * channels + channel
                    fire(
                        currents,
                        channel - block * lanes,
                        lanes,
                        constants,
                        decay,
                        channel,
                        spikes,
                        target,
                    )


@inlined
def _sum(events, starts, span, width, first, last, weights, origin, currents, step, zero):
    _, size, _, reads, _ = weights.shape
    lanes = zero.lanes
    partial, room = zero, _SAFE_SUM
    store(currents, step * lanes, partial)
    for down in range(first, last):
        start, stop = (
            starts[np.uint64(span[0] + down * width)],
            starts[np.uint64(span[1] + down * width)],
        )
        row = origin + down * size * reads
        while True:
            count = min(stop - start, room)
            for index in range(start, start + count):
                partial += load(weights, (row + events[np.uint64(index)]) * lanes, lanes)
            start, room = start + count, room - count
            if start == stop:
                break
            store(currents, step * lanes, load(currents, step * lanes, lanes) + partial)
            partial, room = zero, _SAFE_SUM
    store(currents, step * lanes, load(currents, step * lanes, lanes) + partial)

"""`graph.Filter`: convolutions of real numbers, from int16 products."""

import math

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import REAL_MAX, REAL_MIN, Activation, activation_table
from eas_neuro.backends.cpu.arrays import aligned
from eas_neuro.backends.cpu.simd import (
    LANES,
    Vector,
    bits,
    dot_pair,
    inlined,
    kernel,
    load,
    look_up,
    round_up,
    store,
    where,
    widen,
)
from eas_neuro.graph import Filter

# Groups that are summed together, and so share each load of weights.
_TILE = 4
_PAIRS = 2 * LANES
_LANE = np.arange(LANES, dtype=np.int32)


class FilterLayer:
    """A filter and its activation, from [steps, rows, columns, channels] to the same.

    A vector holds output channels. Where a pixel has too few to fill it, as in the sampler, a
    group of neighbouring pixels counts as one pixel of a wider filter.
    """

    def __init__(self, layer: Filter, activation: Activation = "none") -> None:
        self._layer = layer
        channels, size, _, reads = layer.weights.shape
        self._group = group = max(LANES // channels, 1)
        weights = np.zeros(
            (group, channels, size, size + (group - 1) * layer.stride, reads), np.int16
        )
        for pixel in range(group):
            left = pixel * layer.stride
            weights[pixel, :, :, left : left + size] = (
                layer.weights * layer.gain[:, None, None, None]
            )
        weights = weights.reshape(group * channels, size, -1)
        spare = round_up(len(weights)) - len(weights)
        weights = np.pad(weights, ((0, spare), (0, 0), (0, weights.shape[2] % 2)))
        by_vector = weights.reshape(-1, LANES, size, weights.shape[2] // 2, 2)
        self._weights = aligned(np.moveaxis(by_vector, 1, 3))
        self._bias = np.pad(np.tile(layer.bias, group), (0, spare))
        self._floor = 0 if activation == "relu" else REAL_MIN
        plain = activation in ("none", "relu")
        self._table = np.empty(0, np.int16) if plain else activation_table(activation)

    def __call__(self, x: NDArray[np.int16]) -> NDArray[np.int16]:
        layer = self._layer
        channels, size, _, reads = layer.weights.shape
        rows, columns = (
            (side + 2 * layer.padding - size) // layer.stride + 1 for side in x.shape[1:3]
        )
        tiles = math.ceil(columns / (self._group * _TILE))
        advance, gives = self._group * layer.stride * reads, self._group * channels
        recent = np.zeros(
            (size + 1, (tiles * _TILE * self._group * layer.stride + size) * reads + 2 * _PAIRS),
            np.int16,
        )
        line = np.empty(tiles * _TILE * gives + LANES, np.int16)
        y = np.empty((len(x), rows, columns, channels), np.int16)
        _convolve(
            x, self._weights, self._bias, layer.shift, self._floor, self._table, layer.stride,
            layer.padding, advance, gives, recent, np.empty(tiles, np.int64), line, y,
        )  # fmt: skip
        return y


@inlined
def saturate(x: Vector) -> Vector:
    return max(min(x, REAL_MAX), REAL_MIN)


@inlined
def _copy(source, start, target, at, count):
    whole = count - count % _PAIRS
    for index in range(0, whole, _PAIRS):
        store(target, at + index, load(source, start + index, _PAIRS))
    for index in range(whole, count):
        store(target, at + index, load(source, start + index, 1))


@kernel
def _convolve(
    x, weights, bias, shift, floor, table, stride, padding, advance, gives, recent, changed, line, y
):
    steps, height, width, reads = x.shape
    vectors, size, pairs, _, _ = weights.shape
    slots, pitch = recent.shape
    _, rows, columns, channels = y.shape
    reach = (_TILE - 1) * advance + 2 * pairs
    for step in range(steps):
        loaded = 0
        for row in range(rows):
            top = row * stride
            while loaded < top + size:
                slot, before = loaded % slots * pitch, (loaded + size) % slots * pitch
                if padding <= loaded < height + padding:
                    start = (step * height + loaded - padding) * width * reads
                    _copy(x, start, recent, slot + padding * reads, width * reads)
                else:
                    recent[loaded % slots] = 0
                for tile in range(len(changed)):
                    differs = 0
                    for at in range(tile * _TILE * advance, tile * _TILE * advance + reach, _PAIRS):
                        differs |= bits(
                            load(recent, slot + at, _PAIRS) != load(recent, before + at, _PAIRS)
                        )
                    changed[tile] = loaded if differs or not loaded else changed[tile]
                loaded += 1
            first = top % slots
            for tile in range(len(changed)):
                if changed[tile] <= top - stride:
                    continue
                for vector in range(vectors):
                    a = b = c = d = load(bias, vector * LANES, LANES)
                    slot = first
                    for down in range(size):
                        at = slot * pitch + tile * _TILE * advance
                        for pair in range(pairs):
                            w = load(
                                weights, ((vector * size + down) * pairs + pair) * _PAIRS, _PAIRS
                            )
                            a += dot_pair(recent, at + 2 * pair, w)
                            b += dot_pair(recent, at + 2 * pair + advance, w)
                            c += dot_pair(recent, at + 2 * pair + 2 * advance, w)
                            d += dot_pair(recent, at + 2 * pair + 3 * advance, w)
                        slot = slot + 1 if slot < size else 0
                    at = tile * _TILE * gives + vector * LANES
                    count = min(gives - vector * LANES, LANES)
                    _finish(a, shift, floor, table, line, at, count)
                    _finish(b, shift, floor, table, line, at + gives, count)
                    _finish(c, shift, floor, table, line, at + 2 * gives, count)
                    _finish(d, shift, floor, table, line, at + 3 * gives, count)
            _copy(line, 0, y, (step * rows + row) * columns * channels, columns * channels)


@inlined
def _finish(total, shift, floor, table, line, at, count):
    y = max(min(total >> shift, REAL_MAX), floor)
    if len(table):
        y = widen(look_up(table, y - REAL_MIN))
    if count < LANES:
        y = where(load(_LANE, 0, LANES) > count - 1, widen(load(line, at, LANES)), y)
    store(line, at, y)

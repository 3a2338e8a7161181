"""`graph.QuantizedConv`: convolutions of fixed-point activations, from pairs of int16 products.

A vector holds output channels. Where a pixel has too few to fill it, as in the sampler, a group
of neighbouring pixels counts as one pixel of a wider filter. Four groups in a row make a tile.
Where no events fell the input is flat, so a tile that reads the same as the one above is skipped.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import REAL_MAX, REAL_MIN, Activation, activation_table
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.arrays import aligned
from eas_neuro.backends.cpu.simd import LANES, PAIRS, Vector, inlined, kernel, load, round_up, store
from eas_neuro.graph import QuantizedConv

_TILE = 4
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


class _Packed(NamedTuple):
    weights: NDArray[np.int16]  # [vectors, kernel rows, pairs of a row's inputs, lanes, 2]
    bias: NDArray[np.int32]
    shift: int
    floor: int
    table: NDArray[np.int16]  # empty where `floor` is the whole activation
    stride: int  # from row to row
    padding: tuple[int, int]
    advance: int  # inputs from one group to the next
    outputs: int  # of one group


class _Scratch(NamedTuple):
    recent: NDArray[np.int16]  # a ring of padded input rows, one more than the kernel has
    changed: NDArray[np.int64]  # for each tile, the last row that differed from the one above
    line: NDArray[np.int16]  # the output row. A skipped tile keeps what it holds.


class FilterLayer:
    """A filter and its activation, from [steps, rows, columns, channels] to the same."""

    def __init__(self, layer: QuantizedConv, activation: Activation = "none") -> None:
        channels, _, _, reads = layer.weights.shape
        self._layer, self._group = layer, max(LANES // channels, 1)
        outputs = self._group * channels
        self._packed = _Packed(
            _pack_weights(layer, self._group),
            np.resize(layer.bias, round_up(outputs)),
            layer.shift,
            0 if activation == "relu" else REAL_MIN,
            activation_table(activation)[: 0 if activation in ("none", "relu") else None],
            layer.stride[0],
            layer.padding,
            self._group * layer.stride[1] * reads,
            outputs,
        )

    def __call__(self, x: NDArray[np.int16]) -> NDArray[np.int16]:
        packed, (channels, size, across, reads) = self._packed, self._layer.weights.shape
        rows, columns = (self._layer.geometry.length(axis, x.shape[1 + axis]) for axis in (0, 1))
        tiles = math.ceil(columns / (_TILE * self._group))
        scratch = _Scratch(
            np.zeros((size + 1, tiles * _TILE * packed.advance + across * reads + PAIRS), np.int16),
            np.empty(tiles, np.int64),
            np.empty(tiles * _TILE * packed.outputs + LANES, np.int16),
        )
        y = np.empty((len(x), rows, columns, channels), np.int16)
        _run(x, packed, scratch, y)
        return y


def _pack_weights(layer: QuantizedConv, group: int) -> NDArray[np.int16]:
    (channels, size, across, reads), stride = layer.weights.shape, layer.stride[1]
    scaled = layer.weights * layer.gain[:, None, None, None]
    wide = np.zeros((group, channels, size, across + (group - 1) * stride, reads), np.int16)
    for pixel in range(group):
        wide[pixel, :, :, pixel * stride :][:, :, :across] = scaled
    flat = wide.reshape(group * channels, size, -1)
    flat = np.pad(flat, ((0, -len(flat) % LANES), (0, 0), (0, flat.shape[2] % 2)))
    return aligned(np.moveaxis(flat.reshape(len(flat) // LANES, LANES, size, -1, 2), 1, 3))


@kernel
def _run(x: NDArray, packed: _Packed, scratch: _Scratch, y: NDArray) -> None:
    size = packed.weights.shape[1]
    for step in range(len(x)):
        loaded = 0
        for row in range(y.shape[1]):
            top = row * packed.stride
            while loaded < top + size:
                _load_row(x[step], loaded, packed, scratch)
                loaded += 1
            first_slot = top % len(scratch.recent)
            for tile in range(len(scratch.changed)):
                if scratch.changed[tile] > top - packed.stride:
                    _compute_tile(tile, first_slot, packed, scratch)
            _copy(scratch.line, y[step, row], 0, y[step, row].size)


@inlined
def _load_row(x: NDArray, row: int, packed: _Packed, scratch: _Scratch) -> None:
    """Put a row of the padded input into the ring, and note the tiles for which it is new."""
    height, width, reads = x.shape
    slots = len(scratch.recent)
    new, above = scratch.recent[row % slots], scratch.recent[(row - 1) % slots]
    if 0 <= row - packed.padding[0] < height:
        _copy(x[row - packed.padding[0]], new, packed.padding[1] * reads, width * reads)
    else:
        for index in range(len(new)):
            new[index] = 0
    reach = (_TILE - 1) * packed.advance + 2 * packed.weights.shape[2]
    for tile in range(len(scratch.changed)):
        start, differs = tile * _TILE * packed.advance, int(row == 0)
        for at in range(start, start + reach, PAIRS):
            differs |= simd.bits(load(new, at, PAIRS) != load(above, at, PAIRS))
        scratch.changed[tile] = row if differs else scratch.changed[tile]


@inlined
def _compute_tile(tile: int, first_slot: int, packed: _Packed, scratch: _Scratch) -> None:
    vectors, size, pairs, _, _ = packed.weights.shape
    advance, outputs = packed.advance, packed.outputs
    for vector in range(vectors):
        a = b = c = d = load(packed.bias, vector * LANES, LANES)
        slot = first_slot
        for down in range(size):
            for pair in range(pairs):
                w = load(packed.weights, ((vector * size + down) * pairs + pair) * PAIRS, PAIRS)
                at = slot * scratch.recent.shape[1] + tile * _TILE * advance + 2 * pair
                a += simd.dot_pair(scratch.recent, at, w)
                b += simd.dot_pair(scratch.recent, at + advance, w)
                c += simd.dot_pair(scratch.recent, at + 2 * advance, w)
                d += simd.dot_pair(scratch.recent, at + 3 * advance, w)
            slot = slot + 1 if slot < size else 0
        at, used = tile * _TILE * outputs + vector * LANES, outputs - vector * LANES
        _finish(a, packed, scratch.line, at, used)
        _finish(b, packed, scratch.line, at + outputs, used)
        _finish(c, packed, scratch.line, at + 2 * outputs, used)
        _finish(d, packed, scratch.line, at + 3 * outputs, used)


@inlined
def _finish(total: Vector, packed: _Packed, line: NDArray, at: int, used: int) -> None:
    y = max(min(total >> packed.shift, REAL_MAX), packed.floor)
    if len(packed.table):
        y = simd.widen(simd.look_up(packed.table, y - REAL_MIN))
    if used < LANES:  # The other lanes fall on the next group.
        y = simd.where(load(_LANE_NUMBERS, 0, LANES) >= used, simd.widen(load(line, at, LANES)), y)
    store(line, at, y)


@inlined
def _copy(source: NDArray, target: NDArray, at: int, count: int) -> None:
    whole = count - count % PAIRS
    for index in range(0, whole, PAIRS):
        store(target, at + index, load(source, index, PAIRS))
    for index in range(whole, count):
        store(target, at + index, load(source, index, 1))

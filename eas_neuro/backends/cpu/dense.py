"""Convolutions as dense dot products, for a tile of eight patches at a time.

A vector holds output channels. The tile's sums stay in registers through the whole patch.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.patches import Grouped, Patches, patches
from eas_neuro.backends.cpu.plan import Buffer, Plan, packed
from eas_neuro.backends.cpu.simd import LANES, Vector, dot, get, load, put, round_up, store
from eas_neuro.backends.cpu.tasks import Boxed, Call, Scratch

TILE = 8
# Only AVX-512 has the registers for two vectors of each patch.
_WIDE = 2 * LANES if LANES == 16 else LANES
_WEIGHT_TYPES: dict[type, type] = {np.uint8: np.int8, np.int16: np.int16, np.float32: np.float32}


class _Dense(NamedTuple):
    x: Patches
    weights: NDArray  # [blocks, taps, lanes, a word's entries]
    channels: int
    pitch: int
    adds: bool


def dense(
    plan: Plan, x: Buffer, grouped: Grouped, steps: int, span: int, pitch: int, adds: bool
) -> Call:
    """Make the call that fills the scratch `sums`, or `adds` to them. They are `pitch` apart."""
    weights, channels = plan.constant(_pack, grouped, _WEIGHT_TYPES[x.layout.dtype])
    plan.reserve(words=span * steps + TILE, sums=(span * steps + TILE) * pitch)
    read = patches(plan, x, grouped.geometry, steps, 4 // x.data.itemsize)
    return _convolve, _Dense(read, weights, channels, pitch, adds)


def _pack(grouped: Grouped, dtype: type) -> tuple[NDArray, int]:
    word = 4 // np.dtype(dtype).itemsize
    weights: NDArray = grouped.weights(word).astype(dtype, copy=False)
    channels = round_up(len(weights))
    weights = np.pad(weights, ((0, channels - len(weights)), (0, 0), (0, 0)))
    lanes = LANES if channels % _WIDE else _WIDE
    return packed(weights.reshape(channels // lanes, lanes, -1, word).swapaxes(1, 2)), channels


def _convolve(box: Boxed, memory: Boxed, _: int) -> None:
    work, scratch = box[0], memory[0]
    x, entries = work.x, 0
    for slot in range(scratch.counts[0]):
        corner = get(x.corners, get(scratch.picked, slot))
        for step in range(x.steps):
            put(scratch.words, entries, corner + step * x.step_apart)
            entries += 1
    simd.store(scratch.words, entries, simd.zeros(np.int64, TILE))
    if _WIDE > LANES and work.channels % _WIDE:
        _blocks(work, scratch, entries, simd.zeros(np.int32, LANES))
    else:
        _blocks(work, scratch, entries, simd.zeros(np.int32, _WIDE))


@simd.inlined
def _blocks(work: _Dense, scratch: Scratch, entries: int, zero: Vector) -> None:
    x, w, taps, sums, pitch = work.x.x, work.weights, work.x.taps, scratch.sums, work.pitch
    for block in range(work.channels // zero.lanes):
        for tile in range(0, entries, TILE):
            p, q, r, s = _four(scratch.words, tile)
            t, u, v, z = _four(scratch.words, tile + 4)
            a = b = c = d = e = f = g = h = zero
            for index in range(len(taps)):
                tap, row = get(taps, index), block * len(taps) + index
                a, b = dot(x, p, tap, w, row, a), dot(x, q, tap, w, row, b)
                c, d = dot(x, r, tap, w, row, c), dot(x, s, tap, w, row, d)
                e, f = dot(x, t, tap, w, row, e), dot(x, u, tap, w, row, f)
                g, h = dot(x, v, tap, w, row, g), dot(x, z, tap, w, row, h)
            at = tile * pitch + block * zero.lanes
            for total in (a, b, c, d, e, f, g, h):
                store(sums, at, total + load(sums, at, zero.lanes) if work.adds else total)
                at += pitch


@simd.inlined
def _four(x: NDArray, at: int) -> tuple[int, int, int, int]:
    return get(x, at), get(x, at + 1), get(x, at + 2), get(x, at + 3)

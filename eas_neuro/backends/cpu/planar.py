"""Convolutions of a few channels on a large map, as in the sampler.

So few channels cannot fill a vector, so here a vector holds a block of neighbouring pixels. A value
is stored as planes of two int16 channels, [planes, rows, columns, 2], in which a pixel is one word.

Where no event fell, every pixel of a value is the same: its resting value. A block whose whole
patch is at rest is not computed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import REAL_MAX, REAL_MIN
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.plan import Buffer, Plan, packed
from eas_neuro.backends.cpu.simd import Vector, dot_pairs, get, inlined, load, put, round_up
from eas_neuro.backends.cpu.tasks import Boxed, Call, Scratch
from eas_neuro.graph import QuantizedConv

# The pixels of a block.
BLOCK = simd.LANES
# The output channels whose sums are in registers at once.
_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Filter:
    """A convolution that keeps the map's size, arranged for planes.

    Attributes:
        weights: Words of two weights, as [out / 4, planes, rows, columns, 4].
        floor: The least output, which is 0 before a ReLU.
        rests: For each input plane, and then for each output plane, the word of a pixel at rest.
    """

    weights: NDArray[np.int32]
    gain: NDArray[np.int32]
    bias: NDArray[np.int32]
    shift: int
    floor: int
    rests: tuple[NDArray[np.int32], NDArray[np.int32]]

    @classmethod
    def of(cls, conv: QuantizedConv, before: "Filter | None", relu: bool) -> "Filter":
        """Arrange a convolution that reads the filter `before`, or else a value that rests at 0."""
        weights, floor = conv.ungrouped_weights.astype(np.int16), 0 if relu else REAL_MIN
        outputs, rows, columns, inputs = weights.shape
        extra = -outputs % _AT_ONCE
        weights = np.pad(weights, ((0, extra), (0, 0), (0, 0), (0, inputs % 2)))
        gain, bias = (np.pad(x, (0, extra)) for x in (conv.gain, conv.bias))
        planes = weights.shape[3] // 2
        rest = before.rests[1][:planes] if before else np.zeros(planes, np.int32)
        sums = weights.sum((1, 2), np.int64) @ rest.view(np.int16)
        after = np.clip((gain * sums + bias) >> conv.shift, floor, REAL_MAX).astype(np.int16)
        words = np.ascontiguousarray(weights).view(np.int32)
        words = words.reshape(-1, _AT_ONCE, rows, columns, planes).transpose(0, 4, 2, 3, 1)
        arranged = packed(words).reshape(words.shape)
        return cls(arranged, gain, bias, conv.shift, floor, (rest, after.view(np.int32)))

    @property
    def planes(self) -> int:
        """How many planes it writes."""
        return len(self.gain) // 2

    @property
    def padding(self) -> tuple[int, int]:
        return self.weights.shape[2] // 2, self.weights.shape[3] // 2


class _Words(NamedTuple):
    """Planes as an array of pixels."""

    data: NDArray[np.int32]
    first: int
    row_apart: int
    plane_apart: int


class _Convolution(NamedTuple):
    x: _Words  # from the corner of the first patch
    y: _Words
    taps: NDArray[np.int64]  # from a patch's corner to each of its words
    probes: NDArray[np.int64]  # from a patch's corner to the vectors that cover its first row
    probe_rests: NDArray[np.int32]
    rests: NDArray[np.int32]  # of y
    weights: NDArray[np.int32]
    gain: NDArray[np.int32]
    bias: NDArray[np.int32]
    shift: int
    floor: int
    height: int
    width: int
    span: int


def convolve(plan: Plan, conv: Filter, x: Buffer, y: Buffer, span: int) -> Call:
    """Make the call that fills `span` rows of y in each task."""
    (_, height, width, _), (_, planes, rows, columns, _) = y.layout.shape, conv.weights.shape
    source, blocks = _words(x, conv.padding), round_up(width, BLOCK) // BLOCK
    plane, row, column = np.indices((planes, rows, columns)).reshape(3, -1)
    taps = plane * source.plane_apart + row * source.row_apart + column
    probed = (row == 0) & ((column % BLOCK == 0) | (column == columns - 1))
    plan.reserve(words=2 * (span * blocks + 1), ends=blocks)
    return _convolve, _Convolution(
        x=source,
        y=_words(y),
        taps=taps,
        probes=taps[probed],
        probe_rests=conv.rests[0][plane[probed]],
        rests=conv.rests[1],
        weights=conv.weights,
        gain=conv.gain,
        bias=conv.bias,
        shift=conv.shift,
        floor=conv.floor,
        height=height,
        width=width,
        span=span,
    )


def _words(x: Buffer, padding: tuple[int, int] = (0, 0)) -> _Words:
    layout = x.layout
    first = layout.offsets(0, -padding[0], -padding[1]) // 2
    return _Words(x.data.view(np.int32), first, layout.padded[2], layout.step_apart // 2)


def _convolve(box: Boxed, memory: Boxed, task: int) -> None:
    work, scratch = box[0], memory[0]
    blocks = _pick(work, scratch, task * work.span, min((task + 1) * work.span, work.height))
    x, weights, zero = work.x, work.weights, simd.zeros(np.int32, BLOCK)
    for index in range(0, blocks, 2):
        one, other = _place(scratch, index), _place(scratch, min(index + 1, blocks - 1))
        p, q = _offset(x, one), _offset(x, other)
        for channel in range(0, len(work.gain), _AT_ONCE):
            a = b = c = d = e = f = g = h = zero
            at = channel * len(work.taps)
            for tap in work.taps:
                s, t = load(x.data, p + tap, BLOCK), load(x.data, q + tap, BLOCK)
                u, v = get(weights, at), get(weights, at + 1)
                a, b = dot_pairs(s, u, a), dot_pairs(s, v, b)
                e, f = dot_pairs(t, u, e), dot_pairs(t, v, f)
                u, v = get(weights, at + 2), get(weights, at + 3)
                c, d = dot_pairs(s, u, c), dot_pairs(s, v, d)
                g, h = dot_pairs(t, u, g), dot_pairs(t, v, h)
                at += _AT_ONCE
            _finish(work, one, channel, a, b)
            _finish(work, one, channel + 2, c, d)
            _finish(work, other, channel, e, f)
            _finish(work, other, channel + 2, g, h)


@inlined
def _pick(work: _Convolution, scratch: Scratch, first: int, stop: int) -> int:
    """Fill these rows of y with its resting value, list the blocks to compute, and count them."""
    reach, count, zero = work.weights.shape[2], 0, simd.zeros(np.int32, BLOCK)
    # For each column of blocks, how many more rows have a patch that is not at rest.
    restless = scratch.ends
    for row in range(first - reach + 1, stop):
        for column in range(0, work.width, BLOCK):
            newest, differences = _offset(work.x, (row + reach - 1, column)), zero
            for index in range(len(work.probes)):
                words = load(work.x.data, newest + get(work.probes, index), BLOCK)
                differences = differences | (words ^ get(work.probe_rests, index))
            left = max(get(restless, column // BLOCK) - 1, 0) if row > first - reach + 1 else 0
            left = reach if simd.bits(differences != 0) else left
            put(restless, column // BLOCK, left)
            if row >= first:
                for plane in range(len(work.rests)):
                    _store(work, (row, column), plane, zero + get(work.rests, plane))
                put(scratch.words, 2 * count, row)
                put(scratch.words, 2 * count + 1, column)
                count += left > 0
    return count


@inlined
def _place(scratch: Scratch, index: int) -> tuple[int, int]:
    return get(scratch.words, 2 * index), get(scratch.words, 2 * index + 1)


@inlined
def _offset(x: _Words, place: tuple[int, int]) -> int:
    return x.first + place[0] * x.row_apart + place[1]


@inlined
def _finish(
    work: _Convolution, place: tuple[int, int], channel: int, even: Vector, odd: Vector
) -> None:
    """Scale the sums of two channels, and write them as a block of one plane."""
    low, high = _scaled(work, even, channel), _scaled(work, odd, channel + 1)
    _store(work, place, channel // 2, (low & 0xFFFF) | (high << 16))


@inlined
def _scaled(work: _Convolution, sums: Vector, channel: int) -> Vector:
    y = (sums * get(work.gain, channel) + get(work.bias, channel)) >> work.shift
    return max(min(y, REAL_MAX), work.floor)


@inlined
def _store(work: _Convolution, place: tuple[int, int], plane: int, words: Vector) -> None:
    at = _offset(work.y, place) + plane * work.y.plane_apart
    simd.store_first(work.y.data, at, words, work.width - place[1])

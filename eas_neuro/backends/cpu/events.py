"""`graph.Synapses`, driven by events: each spike adds a row of weights, and silence is free.

A neuron often fires at every step from some step to the last, and such a burst is added once. So a
patch has two lists for each step: the bursts that begin there, and its other spikes.

A row is stored as 16-bit words of two weights, `256 * high + (low + 128)`. One sum of the words
and one of their high bytes then give both weights' sums, with no instruction spent on unpacking.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.patches import CHUNK, Grouped, Patches, patches
from eas_neuro.backends.cpu.plan import Buffer, Plan, packed
from eas_neuro.backends.cpu.simd import Vector, convert, get, inlined, load, put, round_up, store
from eas_neuro.backends.cpu.tasks import CACHE_LINE, Boxed, Call, Scratch

# Words in a block of output channels. The sums of a wide block take half of AVX2's registers.
_WIDE, _NARROW = 64, 32
BLOCK = 2 * _NARROW
# An event is the 16-bit number of its row, and the last row is of zeros.
MAX_ROWS = (1 << 16) - 1
# So many int8 weights always add up within int16.
_SAFE_SUM = 256
_AT_ONCE = 4


class _Events(NamedTuple):
    x: Patches
    weights: NDArray[np.int16]  # [blocks, rows, words]
    pitch: int
    adds: bool
    threads: int


def rows(grouped: Grouped) -> int:
    (height, width), connection = grouped.geometry.kernel, grouped.connection
    return height * round_up(width * connection.weights.shape[3] * connection.groups, CHUNK)


def event_driven(
    plan: Plan, x: Buffer, grouped: Grouped, steps: int, span: int, pitch: int, adds: bool
) -> Call:
    """Fill `sums`, or add to them. They are `pitch` apart, and `x` holds only 0 and 1."""
    read, lists = patches(plan, x, grouped.geometry, steps, CHUNK), 2 * steps
    events = span * (steps * rows(grouped) + lists * _AT_ONCE) + CHUNK
    plan.reserve(words=lists * len(read.taps), events=events, ends=span * lists + 1)
    plan.reserve(sums=span * steps * pitch)
    return _convolve, _Events(read, plan.constant(_pack, grouped, pitch), pitch, adds, plan.threads)


def _pack(grouped: Grouped, channels: int) -> NDArray[np.int16]:
    flat = grouped.weights(CHUNK).reshape(-1, rows(grouped))
    words = _NARROW if channels % (2 * _WIDE) else _WIDE
    flat = np.pad(flat, ((0, channels - len(flat)), (0, 1))).astype(np.int16)
    low, high = flat.reshape(-1, 2, words, flat.shape[1]).transpose(1, 0, 3, 2)
    return packed(256 * high + (low + 128)).reshape(low.shape)


def _convolve(box: Boxed, memory: Boxed, task: int) -> None:
    work, scratch = box[0], memory[0]
    x, lists, count = work.x, 2 * work.x.steps - 1, 0
    zero_row = simd.zeros(np.uint16, _AT_ONCE) + len(x.taps) * CHUNK
    scratch.ends[0] = 0
    for slot in range(scratch.counts[0]):
        _prefetch(work, task, 0, slot, scratch)
        _split_bursts(x, get(x.corners, get(scratch.picked, slot)), scratch.words)
        for index in range(lists):
            for piece in range(len(x.taps)):
                mask = get(scratch.words, index * len(x.taps) + piece)
                _append(scratch.events, count, mask, piece * CHUNK)
                count += simd.count_bits(mask)
            store(scratch.events, count, zero_row)
            count += -count % _AT_ONCE
            put(scratch.ends, slot * lists + index + 1, count)
    if work.weights.shape[2] == _WIDE:
        _blocks(work, task, scratch, simd.zeros(np.int16, _WIDE))
    else:
        _blocks(work, task, scratch, simd.zeros(np.int16, _NARROW))


@inlined
def _split_bursts(x: Patches, corner: int, masks: NDArray) -> None:
    """Fill [steps, 2, pieces] with the bursts that begin at each step, and its other spikes."""
    pieces = len(x.taps)
    for piece in range(pieces):
        at, inside = corner + get(x.taps, piece), get(x.masks, piece)
        bursting = simd.bits(load(x.x, at + (x.steps - 1) * x.step_apart, CHUNK) != 0) & inside
        for step in range(x.steps - 2, -1, -1):
            spikes = simd.bits(load(x.x, at + step * x.step_apart, CHUNK) != 0) & inside
            put(masks, (2 * step + 2) * pieces + piece, bursting & ~spikes)
            put(masks, (2 * step + 1) * pieces + piece, spikes & ~bursting)
            bursting &= spikes
        put(masks, piece, bursting)


if simd.COMPRESSES:

    @inlined
    def _append(events: NDArray, at: int, mask: int, first: int) -> None:
        """Write `first` plus the place of each set bit, and perhaps more entries after them."""
        low, high = simd.set_bits(mask)
        store(events, at, convert(low, np.uint16) + first)
        if simd.count_bits(mask) > low.lanes:
            store(events, at + low.lanes, convert(high, np.uint16) + first)

else:

    @inlined
    def _append(events: NDArray, at: int, mask: int, first: int) -> None:
        while True:  # One round is nearly always enough, so the branch is predicted.
            for index in range(8):
                put(events, at + index, first + simd.lowest_bit(mask))
                mask &= mask - 1
            if not mask:
                break
            at += 8


@inlined
def _blocks(work: _Events, task: int, scratch: Scratch, zero: Vector) -> None:
    """One block of weights at a time stays in the cache."""
    steps, lanes, sums = work.x.steps, zero.lanes, scratch.sums
    for block in range(len(work.weights)):
        weights, index = work.weights[block], 0
        for slot in range(scratch.counts[0]):
            _prefetch(work, task, block + 1, slot, scratch)
            bursts = convert(zero, np.int32), convert(zero, np.int32)
            for step in range(steps):
                low, high = bursts = _add_rows(bursts, weights, scratch, index, zero)
                index += 1
                if step < steps - 1:
                    low, high = _add_rows(bursts, weights, scratch, index, zero)
                    index += 1
                at = (slot * steps + step) * work.pitch + block * 2 * lanes
                if work.adds:
                    low += load(sums, at, zero.lanes)
                    high += load(sums, at + lanes, zero.lanes)
                store(sums, at, low)
                store(sums, at + lanes, high)


@inlined
def _prefetch(work: _Events, task: int, block: int, slot: int, scratch: Scratch) -> None:
    """A thread's first task finds the weights out of its cache. Each pixel fetches a share."""
    if task < work.threads and block < len(work.weights):
        size = work.weights[block].size
        share = size // scratch.counts[0]
        for at in range(slot * share, (slot + 1) * share, CACHE_LINE // 2):
            simd.prefetch(work.weights, block * size + at)


@inlined
def _add_rows(
    totals: tuple[Vector, Vector], weights: NDArray, scratch: Scratch, index: int, zero: Vector
) -> tuple[Vector, Vector]:
    """Add the rows of one list to the totals of a block's low and high channels."""
    (low, high), events = totals, scratch.events
    at, stop = np.int64(get(scratch.ends, index)), get(scratch.ends, index + 1)
    while at < stop:
        end = min(stop, at + _SAFE_SUM)
        words, highs = zero - 128 * (end - at), zero
        while at < end:
            a = load(weights, get(events, at) * zero.lanes, zero.lanes)
            b = load(weights, get(events, at + 1) * zero.lanes, zero.lanes)
            c = load(weights, get(events, at + 2) * zero.lanes, zero.lanes)
            d = load(weights, get(events, at + 3) * zero.lanes, zero.lanes)
            words += (a + b) + (c + d)
            highs += ((a >> 8) + (b >> 8)) + ((c >> 8) + (d >> 8))
            at += _AT_ONCE
        low, high = low + (words - (highs << 8)), high + highs
    return low, high

"""The event-driven kernel for `graph.Synapses`, in which each spike adds a row of weights.

A neuron often fires at every step from some step to the last, and such a burst is added once. So a
patch has two lists of events for each step: the bursts that begin there, and its other spikes.

Neighbouring patches overlap, so a patch is cut into upright strips, and each strip is listed once.
A patch's list is then the stretch of the task's list that its strips cover.

A row is stored as 16-bit words of two weights, `256 * high + (low + 128)`. One sum of the words
and one of their high bytes then give both weights' sums, with no instruction spent on unpacking.
"""

import math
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
# An event is the 16-bit number of its row.
MAX_ROWS = 1 << 16
# So many int8 weights always add up within int16, even with three rows of zeros.
_SAFE_SUM = 252
_AT_ONCE = 4


class _Events(NamedTuple):
    x: Patches  # Its taps and masks are those of one strip.
    strips: int  # in a patch
    strip_apart: int
    shared: int  # how many strips a patch shares with the one before it
    weights: NDArray[np.int16]  # [blocks, rows and a last one of zeros, words]
    pitch: int
    adds: bool
    threads: int


def rows(grouped: Grouped) -> int:
    """How many rows of weights a patch has, with those that pad each strip to whole masks."""
    (height, width), strip = grouped.geometry.kernel, _strip_width(grouped)
    return width // strip * height * round_up(strip * grouped.reads, CHUNK)


def event_driven(
    plan: Plan, x: Buffer, grouped: Grouped, steps: int, span: int, pitch: int, adds: bool
) -> Call:
    """Make the call that fills the scratch `sums`, or `adds` to them. They are `pitch` apart.

    `x` must hold only 0 and 1.
    """
    geometry, strip = grouped.geometry, _strip_width(grouped)
    width, across = geometry.kernel[1], geometry.stride[1]
    read = patches(plan, x, geometry, steps, CHUNK, strip)
    strips, shared, lists = width // strip, max(width - across, 0) // strip, 2 * steps - 1
    plan.reserve(strips=2 * span * strips, starts=span, ends=lists * span * strips + 1)
    plan.reserve(words=lists * span * strips * len(read.taps), sums=span * steps * pitch)
    plan.reserve(events=span * steps * rows(grouped) + CHUNK)
    weights, apart = plan.constant(_pack, grouped, pitch), strip * grouped.reads
    return _convolve, _Events(read, strips, apart, shared, weights, pitch, adds, plan.threads)


def _strip_width(grouped: Grouped) -> int:
    """Choose the columns of a strip: a whole patch's, unless fewer leave less to list per pixel."""
    width, across = grouped.geometry.kernel[1], grouped.geometry.stride[1]

    def masks(strip: int) -> int:
        return -(-min(across, width) // strip) * round_up(strip * grouped.reads, CHUNK)

    return min(width, math.gcd(width, across), key=masks)


def _pack(grouped: Grouped, channels: int) -> NDArray[np.int16]:
    run, weights = _strip_width(grouped) * grouped.reads, grouped.weights(1)
    strips = weights.reshape(*weights.shape[:2], -1, run).swapaxes(1, 2)
    flat = np.pad(strips, [(0, 0)] * 3 + [(0, -run % CHUNK)]).reshape(len(weights), -1)
    words = _NARROW if channels % (2 * _WIDE) else _WIDE
    flat = np.pad(flat, ((0, channels - len(flat)), (0, 1))).astype(np.int16)
    low, high = flat.reshape(-1, 2, words, flat.shape[1]).transpose(1, 0, 3, 2)
    return packed(256 * high + (low + 128)).reshape(low.shape)


def _convolve(box: Boxed, memory: Boxed, task: int) -> None:
    work, scratch = box[0], memory[0]
    strips = _choose_strips(work, scratch)
    _list_events(work, task, scratch, strips)
    if work.weights.shape[2] == _WIDE:
        _blocks(work, task, scratch, strips, simd.zeros(np.int16, _WIDE))
    else:
        _blocks(work, task, scratch, strips, simd.zeros(np.int16, _NARROW))


@inlined
def _choose_strips(work: _Events, scratch: Scratch) -> int:
    """Fill `strips` with those of the picked patches, and `starts`. Give the number of strips."""
    count, row, next_place, strip_rows = 0, 0, -1, len(work.x.taps) * CHUNK
    for slot in range(scratch.counts[0]):
        corner, shared = get(work.x.corners, get(scratch.picked, slot)), work.shared
        follows = corner + shared * work.strip_apart == next_place
        if not follows or row + (work.strips - shared) * strip_rows > MAX_ROWS:
            shared = row = 0
        put(scratch.starts, slot, count - shared)
        for strip in range(shared, work.strips):
            put(scratch.strips, 2 * count, corner + strip * work.strip_apart)
            put(scratch.strips, 2 * count + 1, row)
            count, row = count + 1, row + strip_rows
        next_place = corner + work.strips * work.strip_apart
    return count


@inlined
def _list_events(work: _Events, task: int, scratch: Scratch, strips: int) -> None:
    """Fill `events` with each list of each strip, and `ends` with where those end."""
    pieces, count = len(work.x.taps), 0
    share = _prefetch_share(work, task, 0, strips * (2 * work.x.steps - 1))
    for strip in range(strips):
        _split_bursts(work.x, get(scratch.strips, 2 * strip), scratch.words, strip, strips)
    scratch.ends[0] = 0
    for index in range(2 * work.x.steps - 1):
        for strip in range(strips):
            place, row = index * strips + strip, get(scratch.strips, 2 * strip + 1)
            _prefetch(work.weights, place * share, share)
            for piece in range(pieces):
                mask = get(scratch.words, place * pieces + piece)
                _append(scratch.events, count, mask, row + piece * CHUNK)
                count += simd.count_bits(mask)
            put(scratch.ends, place + 1, count)


@inlined
def _split_bursts(x: Patches, corner: int, masks: NDArray, strip: int, strips: int) -> None:
    """Fill a strip of [steps, 2, strips, pieces] with the bursts that begin, and other spikes."""
    apart = strips * len(x.taps)
    for piece in range(len(x.taps)):
        at, inside = corner + get(x.taps, piece), get(x.masks, piece)
        place = strip * len(x.taps) + piece
        bursting = simd.bits(load(x.x, at + (x.steps - 1) * x.step_apart, CHUNK) != 0) & inside
        for step in range(x.steps - 2, -1, -1):
            spikes = simd.bits(load(x.x, at + step * x.step_apart, CHUNK) != 0) & inside
            put(masks, (2 * step + 2) * apart + place, bursting & ~spikes)
            put(masks, (2 * step + 1) * apart + place, spikes & ~bursting)
            bursting &= spikes
        put(masks, place, bursting)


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
def _blocks(work: _Events, task: int, scratch: Scratch, strips: int, zero: Vector) -> None:
    """Add up the lists, for one block of weights at a time, which stays in the cache."""
    steps, lanes, sums = work.x.steps, zero.lanes, scratch.sums
    for block in range(len(work.weights)):
        share = _prefetch_share(work, task, block + 1, scratch.counts[0])
        for slot in range(scratch.counts[0]):
            _prefetch(work.weights, (block + 1) * work.weights[0].size + slot * share, share)
            place = np.int64(get(scratch.starts, slot))
            first_row = get(scratch.strips, 2 * place + 1)
            rows = block * work.weights.shape[1] - first_row, first_row + work.weights.shape[1] - 1
            bursts = convert(zero, np.int32), convert(zero, np.int32)
            for step in range(steps):
                low, high = bursts = _add_rows(bursts, work, scratch, place, rows, zero)
                if step < steps - 1:
                    low, high = _add_rows(bursts, work, scratch, place + strips, rows, zero)
                place += 2 * strips
                at = (slot * steps + step) * work.pitch + block * 2 * lanes
                if work.adds:
                    low += load(sums, at, zero.lanes)
                    high += load(sums, at + lanes, zero.lanes)
                store(sums, at, low)
                store(sums, at + lanes, high)


@inlined
def _prefetch_share(work: _Events, task: int, block: int, parts: int) -> int:
    """The words of a block of weights to fetch ahead during each of so many parts of the work.

    Only a thread's first task finds the weights out of its cache.
    """
    cold = task < work.threads and block < len(work.weights)
    return work.weights[0].size // max(parts, 1) if cold else 0


@inlined
def _prefetch(weights: NDArray, first: int, words: int) -> None:
    for at in range(first, first + words, CACHE_LINE // 2):
        simd.prefetch(weights, at)


@inlined
def _add_rows(
    totals: tuple[Vector, Vector],
    work: _Events,
    scratch: Scratch,
    place: int,
    rows: tuple[int, int],
    zero: Vector,
) -> tuple[Vector, Vector]:
    """Add the rows of one list to the totals of a block's low and high channels.

    The list begins at this place in `ends`. `rows` are the row of the weights that event 0 stands
    for, and the event that stands for the row of zeros.
    """
    (low, high), events, (base, none) = totals, scratch.events, rows
    weights = simd.offset(work.weights, base * zero.lanes)
    at, stop = np.int64(get(scratch.ends, place)), get(scratch.ends, place + work.strips)
    while at < stop:
        end = min(stop, at + _SAFE_SUM)
        # Rows of zeros fill up the odd ones, since a branch on their number would be mispredicted.
        odd = (end - at) % _AT_ONCE
        a = load(weights, _event(events, at, odd > 0, none) * zero.lanes, zero.lanes)
        b = load(weights, _event(events, at + 1, odd > 1, none) * zero.lanes, zero.lanes)
        c = load(weights, _event(events, at + 2, odd > 2, none) * zero.lanes, zero.lanes)
        at += odd
        # Two sums of words, since each addition to one sum would wait for the one before.
        words, more, highs = a + b, c - 128 * (3 + end - at), (a >> 8) + (b >> 8) + (c >> 8)
        while at < end:
            four = simd.load_word(events, at)
            a = load(weights, (four & 0xFFFF) * zero.lanes, zero.lanes)
            b = load(weights, (four >> 16 & 0xFFFF) * zero.lanes, zero.lanes)
            c = load(weights, (four >> 32 & 0xFFFF) * zero.lanes, zero.lanes)
            d = load(weights, (four >> 48 & 0xFFFF) * zero.lanes, zero.lanes)
            words, more = words + a + b, more + c + d
            highs = simd.add_saturating(highs, ((a >> 8) + (b >> 8)) + ((c >> 8) + (d >> 8)))
            at += _AT_ONCE
        low, high = low + (words + more - (highs << 8)), high + highs
    return low, high


@inlined
def _event(events: NDArray, at: int, present: bool, otherwise: int) -> int:
    return otherwise + (get(events, at) - otherwise) * present

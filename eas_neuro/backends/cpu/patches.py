"""Where a convolution reads and writes, and which of its pixels need computing.

Where no events fell the input is flat, through several layers. So a pixel whose patch of the input
equals the one before it is not computed, but copied.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.plan import Buffer, Layout, Plan
from eas_neuro.backends.cpu.simd import BYTES, Vector, get, load, put
from eas_neuro.backends.cpu.tasks import Boxed, Call, Scratch
from eas_neuro.graph import Connection, Geometry

# The entries that one mask of bits describes.
CHUNK = 64
_SEARCHED = 4 * BYTES
# A smaller map lies so deep that each of its pixels sees some event, or an edge of the input.
_FEWEST_SEARCHED = 400
# A search pays if it finds this share of repeats. If not, its task skips it for some windows.
_FEWEST_REPEATS, _PAUSE_WINDOWS = 1 / 8, 7


@dataclass(frozen=True)
class Grouped:
    """A connection in which each `group` pixels of a row count as one, to fill a vector."""

    connection: Connection
    group: int

    @property
    def geometry(self) -> Geometry:
        single = self.connection.geometry
        (rows, columns), (down, across) = single.kernel, single.stride
        kernel = rows, columns + (self.group - 1) * across
        return replace(single, kernel=kernel, stride=(down, self.group * across))

    @property
    def reads(self) -> int:
        """The channels of each pixel that it reads."""
        return self.connection.weights.shape[3] * self.connection.groups

    def weights(self, unit: int) -> NDArray:
        """Give the weights as [out, rows, entries], each row padded to a multiple of `unit`."""
        single, across = self.connection.ungrouped_weights, self.connection.stride[1]
        channels, rows, columns, reads = single.shape
        run = simd.round_up(self.geometry.kernel[1] * reads, unit)
        wide = np.zeros((self.group, channels, rows, run), single.dtype)
        for pixel in range(self.group):
            part = wide[pixel, :, :, pixel * across * reads :][:, :, : columns * reads]
            part[...] = single.reshape(part.shape)
        return wide.reshape(-1, rows, run)


class Patches(NamedTuple):
    """Where a kernel reads its input."""

    x: NDArray
    corners: NDArray[np.uint32]  # where each output pixel's patch begins
    steps: int
    step_apart: int
    taps: NDArray[np.int64]  # from its corner to each piece of a patch
    masks: NDArray[np.int64]  # for each piece, a bit for each entry that is in the patch


class Target(NamedTuple):
    """Where a kernel writes its output."""

    y: NDArray
    pixels: NDArray[np.uint32]  # where each begins
    steps: int
    step_apart: int
    channels: int


class _Search(NamedTuple):
    x: NDArray[np.uint8]
    corners: NDArray[np.uint32]
    lines: NDArray[np.int64]  # from a patch's corner to each of its rows, at each step
    masks: NDArray[np.int64]  # for each vector of a patch's row
    columns: int
    advance: int  # from one patch to the next in a row
    span: int
    pauses: NDArray[np.uint8]  # for each task, the windows until it searches again


def group_for(y: Layout, lanes: int) -> int:
    """Find the largest group of pixels that divides a row, and whose channels fit the lanes."""
    _, _, width, channels = y.shape
    return max(size for size in range(1, max(lanes // channels, 1) + 1) if width % size == 0)


def patches(
    plan: Plan, x: Buffer, geometry: Geometry, steps: int, piece: int, columns: int | None = None
) -> Patches:
    """Describe where a convolution reads x, with each row of a patch in pieces of so many entries.

    With `columns`, the pieces cover only that many of a patch's first columns.
    """
    layout = x.layout
    starts = np.arange(0, run := (columns or geometry.kernel[1]) * layout.shape[3], piece)
    rows = np.arange(geometry.kernel[0])[:, None] * math.prod(layout.padded[2:])
    masks = np.array([(1 << min(run - start, piece)) - 1 for start in starts.tolist()], np.uint64)
    corners = plan.constant(_corners, layout, geometry)
    every = np.tile(masks, len(rows)).view(np.int64)
    return Patches(x.data, corners, steps, layout.step_apart, (rows + starts).ravel(), every)


def target(plan: Plan, y: Buffer, group: int) -> Target:
    steps, _, _, channels = y.layout.shape
    pixels = plan.constant(_corners, y.layout, Geometry((1, group), (1, group)))
    return Target(y.data, pixels, steps, y.layout.step_apart, group * channels)


def pick(plan: Plan, x: Buffer, geometry: Geometry, span: int, skips: bool) -> Call:
    """Make a task's first call, which picks the pixels to compute and lists the repeated ones.

    Unless it `skips` repeats, it picks every pixel.
    """
    plan.reserve(picked=span + 1, repeats=2 * span + 2)
    pixels = len(plan.constant(_corners, x.layout, geometry))
    if not skips or pixels < _FEWEST_SEARCHED:
        return _pick_all, (pixels, span)
    raw = as_bytes(x)
    (steps, _, width, channels), rows = raw.layout.shape, geometry.kernel[0]
    read = patches(plan, raw, geometry, steps, BYTES)
    lines = np.arange(steps)[:, None] * read.step_apart + read.taps[:: len(read.taps) // rows]
    advance, run = geometry.stride[1] * channels, geometry.kernel[1] * channels
    plan.reserve(changes=span * advance + run + 2 * _SEARCHED)
    masks, columns = read.masks[: len(read.masks) // rows], geometry.length(1, width)
    pauses = np.zeros(math.ceil(pixels / span), np.uint8)
    places = raw.data, read.corners, lines.ravel()
    return _pick, _Search(*places, masks, columns, advance, span, pauses)


def repeat(plan: Plan, y: Buffer, group: int) -> Call:
    """Make a task's last call, which copies each pixel that was not picked from its equal."""
    return _repeat, target(plan, as_bytes(y), group)


def as_bytes(x: Buffer) -> Buffer:
    shape = (*x.layout.shape[:3], x.layout.shape[3] * x.data.itemsize)
    return Buffer(replace(x.layout, shape=shape, dtype=np.uint8), x.data.view(np.uint8))


def _corners(layout: Layout, geometry: Geometry) -> NDArray[np.uint32]:
    rows, columns = (
        np.arange(geometry.length(axis, side)) * geometry.stride[axis] - geometry.padding[axis]
        for axis, side in enumerate(layout.shape[1:3])
    )
    return layout.offsets(0, rows[:, None], columns).ravel().astype(np.uint32)


def _pick_all(box: Boxed, memory: Boxed, task: int) -> None:
    _list_all(box[0][0], box[0][1], memory[0], task)


@simd.inlined
def _list_all(pixels: int, span: int, scratch: Scratch, task: int) -> None:
    scratch.counts[0], scratch.counts[1] = min(span, pixels - task * span), 0
    for slot in range(scratch.counts[0]):
        put(scratch.picked, slot, task * span + slot)


def _pick(box: Boxed, memory: Boxed, task: int) -> None:
    work, scratch = box[0], memory[0]
    if work.pauses[task]:
        work.pauses[task] -= 1
        _list_all(len(work.corners), work.span, scratch, task)
        return
    first, stop = task * work.span, min((task + 1) * work.span, len(work.corners))
    picked = repeats = 0
    while first < stop:
        end = min(stop, first - first % work.columns + work.columns)
        if end > first + 1:
            _find_changes(work, first + 1, end, scratch.changes)
        put(scratch.picked, picked, first)
        picked, last, at = picked + 1, first, 0
        for pixel in range(first + 1, end):
            changed = simd.bits(load(scratch.changes, at, BYTES) != 0) & get(work.masks, 0)
            for piece in range(1, len(work.masks)):
                changes = load(scratch.changes, at + piece * BYTES, BYTES)
                changed |= simd.bits(changes != 0) & get(work.masks, piece)
            # Both lists are always written, and the counts keep the true entries: no branch.
            put(scratch.picked, picked, pixel)
            put(scratch.repeats, 2 * repeats, pixel)
            put(scratch.repeats, 2 * repeats + 1, last)
            new = changed != 0
            picked, repeats, last = picked + new, repeats + 1 - new, pixel if new else last
            at += work.advance
        first = end
    scratch.counts[0], scratch.counts[1] = picked, repeats
    if repeats < _FEWEST_REPEATS * (picked + repeats):
        work.pauses[task] = _PAUSE_WINDOWS


@simd.inlined
def _find_changes(work: _Search, first: int, end: int, changes: NDArray) -> None:
    """Mark each byte under these pixels that differs from the patch before, in any line."""
    corner = get(work.corners, first - 1)
    for at in range(0, (end - first - 1) * work.advance + len(work.masks) * BYTES, _SEARCHED):
        marks = simd.zeros(np.uint8, _SEARCHED)
        for line in work.lines:
            before = corner + line + at
            here = load(work.x, before + work.advance, _SEARCHED)
            marks = marks | (here ^ load(work.x, before, _SEARCHED))
        simd.store(changes, at, marks)


def _repeat(work: Boxed, memory: Boxed, _: int) -> None:
    y, scratch = work[0], memory[0]
    if y.channels % 64:
        _copy(y, scratch, simd.zeros(np.uint8, 32))
    else:
        _copy(y, scratch, simd.zeros(np.uint8, 64))


@simd.inlined
def _copy(y: Target, scratch: Scratch, kind: Vector) -> None:
    for step in range(y.steps):
        for channel in range(0, y.channels, kind.lanes):
            at = step * y.step_apart + channel
            for index in range(scratch.counts[1]):
                copy, source = get(scratch.repeats, 2 * index), get(scratch.repeats, 2 * index + 1)
                values = load(y.y, get(y.pixels, source) + at, kind.lanes)
                simd.store_first(y.y, get(y.pixels, copy) + at, values, y.channels - channel)

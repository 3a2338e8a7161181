"""The ops without weights. All but one are the same kernel, with different tables of places."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import REAL_MAX, REAL_MIN
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.plan import Buffer, Plan
from eas_neuro.backends.cpu.simd import BYTES, Vector, get, load
from eas_neuro.backends.cpu.tasks import Boxed
from eas_neuro.graph import Pool
from eas_neuro.graph.geometry import Pair

# Runs this short, as in a block of an input's pixels, take a short vector.
_SHORT = 8


class _Places(NamedTuple):
    """A run of entries begins at `rows[i] + columns[j]`, for each i and j."""

    data: NDArray
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]


class _Gather(NamedTuple):
    """Each run of y is the sum or the maximum of x's run, moved by each of the `taps`."""

    x: _Places
    y: _Places
    run: int
    taps: NDArray[np.int64]
    maximum: bool
    adds: bool
    span: int


def add_concat(plan: Plan, xs: Sequence[Buffer], y: Buffer) -> None:
    """Copy the channels of each of xs into y, until it is full."""
    _add(plan, *(_copy(_pixels(x), _pixels(y, first), run) for x, first, run in _shares(y, xs)))


def add_split(plan: Plan, x: Buffer, ys: Sequence[Buffer]) -> None:
    """Copy the channels of x into each of ys in turn, until there are no more."""
    _add(plan, *(_copy(_pixels(x, first), _pixels(y), run) for y, first, run in _shares(x, ys)))


def add_sum(plan: Plan, xs: Sequence[Buffer], y: Buffer) -> None:
    first, *others = (_by_rows(_copy(_pixels(x), _pixels(y), y.layout.shape[3])) for x in xs)
    _add(plan, first, *(other._replace(adds=True) for other in others))


def add_upsample(plan: Plan, x: Buffer, factor: Pair, y: Buffer) -> None:
    data, rows, columns = _pixels(x)
    repeated = _Places(data, rows.repeat(factor[0]), columns.repeat(factor[1]))
    _add(plan, _copy(repeated, _pixels(y), y.layout.shape[3]))


def add_pool(plan: Plan, x: Buffer, pool: Pool, y: Buffer) -> None:
    (steps, height, width, channels), geometry = y.layout.shape, pool.geometry
    step, row = np.indices((steps, height)).reshape(2, -1)
    rows = x.layout.offsets(step, row * geometry.stride[0] - geometry.padding[0], 0)
    columns = (np.arange(width) * geometry.stride[1] - geometry.padding[1]) * channels
    taps = x.layout.offsets(0, *np.indices(geometry.kernel)).ravel()
    copy = _copy(_Places(x.data, rows, columns), _pixels(y), channels)
    _add(plan, copy._replace(taps=taps - taps[0], maximum=pool.mode == "max"))


def add_space_to_depth(plan: Plan, x: Buffer, block: int, y: Buffer) -> None:
    (steps, _, _, channels), (_, height, _, _) = x.layout.shape, y.layout.shape
    row, step, down = np.indices((height, steps, block)).reshape(3, -1)
    source = _Places(
        x.data, x.layout.offsets(step, row * block + down, 0), _pixels(x)[2][::block].copy()
    )
    rows = y.layout.offsets(0, row, 0) + (step * block + down) * block * channels
    _add(plan, _copy(source, _pixels(y)._replace(rows=rows), block * channels))


def add_time_sum(plan: Plan, x: Buffer, y: Buffer) -> None:
    copy = _by_rows(_copy(_pixels(x.step(0))._replace(data=x.data), _pixels(y), y.layout.shape[3]))
    work = copy._replace(taps=np.arange(x.layout.shape[0]) * x.layout.step_apart)
    if y.layout.dtype == np.uint8:
        _add(plan, work)
    else:
        plan.add(len(work.y.rows), 1, (_sum_saturating, work))


def _shares(whole: Buffer, parts: Sequence[Buffer]) -> Iterator[tuple[Buffer, int, int]]:
    """Each part, with its first channel in the whole and its number of channels there."""
    first = 0
    for part in parts:
        yield part, first, min(part.layout.shape[3], whole.layout.shape[3] - first)
        first += part.layout.shape[3]


def _pixels(x: Buffer, channel: int = 0) -> _Places:
    steps, height, width, channels = x.layout.shape
    rows = x.layout.offsets(np.arange(steps)[:, None], np.arange(height), 0).ravel()
    return _Places(x.data, rows + channel, np.arange(width) * channels)


def _copy(x: _Places, y: _Places, run: int) -> _Gather:
    return _Gather(x, y, run, np.zeros(1, np.int64), maximum=False, adds=False, span=1)


def _by_rows(work: _Gather) -> _Gather:
    """Join each row's runs into one long run. x and y must have the same channels."""
    x, y = (side._replace(columns=side.columns[:1]) for side in (work.x, work.y))
    return work._replace(x=x, y=y, run=work.run * len(work.y.columns))


def _add(plan: Plan, *parts: _Gather) -> None:
    y = parts[0].y
    span = plan.span(len(y.rows), y.data.nbytes // len(y.rows))
    plan.add(len(y.rows), span, *((_gather, part._replace(span=span)) for part in parts))


def _gather(box: Boxed, _: Boxed, task: int) -> None:
    work = box[0]
    if work.run == _SHORT and len(work.taps) == 1 and not work.adds:
        _copy_short_runs(work, task)
    elif work.run > _SHORT:
        _gather_runs(work, task, simd.zeros(np.uint8, BYTES))
    else:
        _gather_runs(work, task, simd.zeros(np.uint8, _SHORT))


@simd.inlined
def _copy_short_runs(work: _Gather, task: int) -> None:
    """A chain's input is cut into so many of these that the general loop's branches would show."""
    x, y = work.x, work.y
    for row in range(task * work.span, min((task + 1) * work.span, len(y.rows))):
        source, target = get(x.rows, row), get(y.rows, row)
        for column in range(len(y.columns)):
            values = load(x.data, source + get(x.columns, column), _SHORT)
            simd.store(y.data, target + get(y.columns, column), values)


@simd.inlined
def _gather_runs(work: _Gather, task: int, kind: Vector) -> None:
    x, y, run, taps, maximum, adds, span = work
    for row in range(task * span, min((task + 1) * span, len(y.rows))):
        for column in range(len(y.columns)):
            source = get(x.rows, row) + get(x.columns, column)
            target = get(y.rows, row) + get(y.columns, column)
            for at in range(0, run, kind.lanes):
                total = load(x.data, source + at, kind.lanes)
                for tap in range(1, len(taps)):
                    more = load(x.data, source + at + get(taps, tap), kind.lanes)
                    total = max(total, more) if maximum else total + more
                if adds:
                    total += load(y.data, target + at, kind.lanes)
                simd.store_first(y.data, target + at, total, run - at)


def _sum_saturating(box: Boxed, _: Boxed, row: int) -> None:
    work = box[0]
    for at in range(0, work.run, BYTES):
        total = simd.zeros(np.int32, BYTES)
        for tap in work.taps:
            total += load(work.x.data, work.x.rows[row] + at + tap, BYTES)
        total = max(min(total, REAL_MAX), REAL_MIN)
        simd.store_first(work.y.data, work.y.rows[row] + at, total, work.run - at)

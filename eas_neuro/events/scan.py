"""The first pass over a recording, which settles its sensor and finds its outliers and faults."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.chunks import Chunks
from eas_neuro.events.formats.reader import SensorGuess
from eas_neuro.events.outliers import (
    Dropped,
    check_few_off,
    edge,
    most_strays,
    on_sensor,
    wrong_axes,
)
from eas_neuro.events.statistics import EventStatistics
from eas_neuro.limits import MAX_SENSOR_SIDE

# A clock has been reset, not jostled, when this many events in a row are this far back in time.
_RESET_EVENTS = 16
_RESET_US = 100_000
# Strays lie beyond at least this many empty pixels, or this long a silence.
_STRAY_GAP_PIXELS = 4
_STRAY_GAP_US = 250_000
_MOST_MISTIMED = 100


class Scan:
    """Reads a recording once, to settle its sensor, count its events and find its outliers.

    The sensor is the `stated` one, else the `trained` one if the events fit it, else their extent.
    Where the stated one is only a `guess`, the events must fit it too.

    Attributes:
        parts: The statistics of each chunk, without the outliers.
        statistics: Those of the whole recording.
        dropped: How many outliers there are.
    """

    def __init__(
        self,
        chunks: Chunks,
        stated: Sensor | None,
        trained: Sensor | None,
        guess: SensorGuess | None,
    ) -> None:
        self._chunks = chunks
        self.parts: list[EventStatistics] = []
        pixels = np.zeros((2, 1 << 16), np.int64)
        earliest = latest = recent = np.empty(0, np.int64)
        whole, held, unstamped = EventStatistics(), 2 * _MOST_MISTIMED, 0
        for events in chunks.first_pass():
            part, times = EventStatistics.of(events), events["t"]
            if max(part.lateness, whole.last - part.first) > _RESET_US:
                _check_no_reset(np.concatenate([recent, times]))
            recent = np.concatenate([recent, times[-2 * _RESET_EVENTS :]])[-2 * _RESET_EVENTS :]
            times = np.sort(times, kind="stable") if part.lateness else times
            # However many are stamped 0, they take one place among the earliest.
            zeros = bisect_right(times, 0) if part.first == 0 else 0
            unstamped += zeros
            earliest = np.sort(np.concatenate([earliest, times[max(zeros - 1, 0) :][:held]]))[:held]
            latest = np.sort(np.concatenate([latest, times[-held:]]))[-held:]
            for counts, axis in zip(pixels, "" if stated else "xy", strict=False):
                found = np.bincount(events[axis])
                counts[: len(found)] += found
            self.parts.append(part)
            whole = whole.then(part)
        if not whole.events:
            raise UserError("It holds no events.")

        outliers = most_strays(whole.events)
        if (
            trained
            and pixels[0, trained.width :].sum() + pixels[1, trained.height :].sum() > outliers
        ):
            trained = None
        self.sensor = stated or trained or Sensor(*(_side(counts, outliers) for counts in pixels))
        outliers = min(outliers, _MOST_MISTIMED)
        self._first = -edge(*np.unique(-earliest, return_counts=True), outliers, _STRAY_GAP_US)
        if unstamped > whole.events // 20 + outliers:
            self._first = whole.first
        self._last = edge(*np.unique(latest, return_counts=True), outliers, _STRAY_GAP_US)

        self._unclean = {n for n, part in enumerate(self.parts) if not self._is_clean(part)}
        off, numbers = 0, sorted(self._unclean)
        for number, events in zip(numbers, chunks.load(numbers), strict=False):
            kept = on_sensor(events, self.sensor)
            off += len(events) - len(kept)
            self.parts[number] = EventStatistics.of(self._in_time(kept))
        self.statistics = reduce(EventStatistics.then, self.parts)
        if guess and off > most_strays(whole.events):
            raise UserError(
                f"It states no size, and {off:,} of {whole.events:,} events are off the "
                f"{self.sensor} sensor that is taken from {guess.source}. Give --sensor "
                "WIDTHxHEIGHT, or --swap-xy if x is the row."
            )
        check_few_off(off, whole.events, self.sensor, allowed=min(self.statistics.events, 1))
        if off > most_strays(whole.events) and whole.within(Sensor(*self.sensor[::-1])):
            raise wrong_axes(off, whole.events, self.sensor)
        self.dropped = Dropped(off_sensor=off, mistimed=whole.events - off - self.statistics.events)

    def load(self, numbers: Sequence[int], again: bool = False) -> Iterator[NDArray]:
        """Some chunks without their outliers."""
        for number, events in zip(numbers, self._chunks.load(numbers, again), strict=False):
            clean = number not in self._unclean
            yield events if clean else self._in_time(on_sensor(events, self.sensor))

    def _is_clean(self, part: EventStatistics) -> bool:
        return part.within(self.sensor) and self._first <= part.first and part.last <= self._last

    def _in_time(self, events: NDArray) -> NDArray:
        inside = (self._first <= events["t"]) & (events["t"] <= self._last)
        return events if inside.all() else events[inside]


def has_no_outliers(events: NDArray, statistics: EventStatistics, sensor: Sensor | None) -> bool:
    """A quick test that a `Scan` would drop none of these events, and that they are in order."""
    if not statistics.events or statistics.lateness:
        return False
    if statistics.last - statistics.first > _STRAY_GAP_US:
        times = events["t"]
        if (times[1:] - times[:-1]).max() > _STRAY_GAP_US:
            return False
    if sensor:
        return statistics.within(sensor)
    # Without a sensor, outliers lie beyond a gap in the columns or the rows.
    return all(
        np.diff(np.flatnonzero(np.bincount(events[axis]))).max(initial=0) <= _STRAY_GAP_PIXELS
        for axis in "xy"
    ) and statistics.within(Sensor(MAX_SENSOR_SIDE, MAX_SENSOR_SIDE))


def _side(counts: NDArray, outliers: int) -> int:
    (pixels,) = counts[:MAX_SENSOR_SIDE].nonzero()
    if not len(pixels):
        return MAX_SENSOR_SIDE
    return edge(pixels, counts[pixels], outliers, _STRAY_GAP_PIXELS) + 1


def _check_no_reset(times: NDArray) -> None:
    if len(times) < 2 * _RESET_EVENTS:
        return
    back = times[:-_RESET_EVENTS] - times[_RESET_EVENTS:] > _RESET_US
    for index in np.flatnonzero(sliding_window_view(back, _RESET_EVENTS).all(axis=1)):
        before, after = times[index : index + 2 * _RESET_EVENTS].reshape(2, -1)
        if before.min() > after.max():
            raise UserError(
                f"Its clock goes back from {before[-1] / 1e6:.6f} s to {after[0] / 1e6:.6f} s and "
                "carries on. If it is two recordings, split it there; if one, sort it by time."
            )

"""The recent events of a stream, in order of time."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, joined
from eas_neuro.events.statistics import EventStatistics
from eas_neuro.limits import MAX_HELD_EVENTS


def between(events: NDArray, start: int, end: int) -> NDArray:
    """A view of the sorted events in [start, end). np.searchsorted would copy the times."""
    times = events["t"]
    return events[bisect_left(times, start) : bisect_left(times, end)]


def in_order(events: NDArray) -> NDArray:
    """The events sorted by time. Those with the same time keep their order."""
    if not EventStatistics.of(events).lateness:
        return events
    order = np.argsort(events["t"], kind="stable")
    return events.view(f"V{EVENT.itemsize}").take(order).view(EVENT)


class Timeline:
    """Keeps a stream's recent events sorted by time.

    A view of its `events` stays valid as long as no event is added before that view's end.
    """

    def __init__(self) -> None:
        self._buffer = np.empty(0, EVENT)
        self._start = self._end = 0

    @property
    def events(self) -> NDArray:
        return self._buffer[self._start : self._end]

    def add(self, events: NDArray, statistics: EventStatistics) -> None:
        """Take events in any order, with their statistics."""
        if statistics.lateness or (len(self.events) and statistics.first < self.events[-1]["t"]):
            settled = bisect_left(self.events["t"], statistics.first)
            events = in_order(joined([self.events[settled:], events]))
            self._end = self._start + settled
        if self._end + len(events) > len(self._buffer):
            self._move(room=len(events))
        self._append(events)

    def forget(self, before: int) -> None:
        """Drop the events before this time."""
        self._start += bisect_left(self.events["t"], before)

    def _move(self, room: int) -> None:
        held = self.events
        if len(held) + room > MAX_HELD_EVENTS:
            raise UserError(
                f"More than {MAX_HELD_EVENTS:,} events would be held at once. Use a shorter "
                "window, or sort the events by time."
            )
        self._buffer = np.empty(2 * (len(held) + room), EVENT)
        self._start = self._end = 0
        self._append(held)

    def _append(self, events: NDArray) -> None:
        self._buffer[self._end : self._end + len(events)].view(np.uint8)[:] = events.view(np.uint8)
        self._end += len(events)

"""Counting events, and undoing their clock's wrapping."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import Sensor
from eas_neuro.events.columns import LATEST_TIME
from eas_neuro.jit import compiled

CLOCK_PERIOD = 2**32


class Clock(NamedTuple):
    """How often a 32-bit clock has wrapped, and its last two times."""

    wraps: int
    last: int
    before: int


def unwrap(events: NDArray, clock: Clock | None = None) -> Clock | None:
    """Count times on past each wrap, in place. Give the clock for the events that follow."""
    if not len(events):
        return clock
    first = int(events[0]["t"])
    return Clock(*_unwrap(events, *(clock or (0, first, first))))


class EventStatistics(NamedTuple):
    """The number of some events, their range in time and space, and how orderly their times are."""

    events: int = 0
    on: int = 0
    first: int = 2 * LATEST_TIME
    last: int = -2 * LATEST_TIME
    # The most microseconds by which an event came after a later one.
    lateness: int = 0
    # How often the time moved on, and by how little.
    steps: int = 0
    resolution: int = LATEST_TIME
    max_x: int = 0
    max_y: int = 0

    @classmethod
    def of(cls, events: NDArray) -> "EventStatistics":
        """Measure an array of events."""
        return cls(len(events), *_measure(events)) if len(events) else cls()

    def then(self, other: "EventStatistics") -> "EventStatistics":
        """The statistics of these events followed by the other ones."""
        if not self.events or not other.events:
            return self if self.events else other
        step = other.first - self.last
        return EventStatistics(
            self.events + other.events,
            self.on + other.on,
            min(self.first, other.first),
            max(self.last, other.last),
            max(self.lateness, other.lateness, -step),
            self.steps + other.steps + (step > 0),
            min(self.resolution, other.resolution, step if step > 0 else LATEST_TIME),
            max(self.max_x, other.max_x),
            max(self.max_y, other.max_y),
        )

    def within(self, sensor: Sensor) -> bool:
        """Whether every event is on this sensor."""
        return self.max_x < sensor.width and self.max_y < sensor.height


@compiled
def _unwrap(events: NDArray, wraps: int, last: int, before: int) -> tuple[int, int, int]:
    if not wraps and _near(events, last) and abs(before - last) < CLOCK_PERIOD // 4:
        return 0, events[-1].t, events[-2].t if len(events) > 1 else last
    for event in events:
        time = event.t + wraps * CLOCK_PERIOD
        # Against two events, so that one stray time cannot shift all that follow.
        if last - CLOCK_PERIOD < time < min(last, before) - CLOCK_PERIOD // 2:
            wraps += 1
        elif wraps and CLOCK_PERIOD // 2 < time - last < CLOCK_PERIOD:
            wraps -= 1
        before, last = last, event.t + wraps * CLOCK_PERIOD
        event.t = last
    return wraps, last, before


@compiled
def _near(events: NDArray, time: int) -> bool:
    """Whether all are within a quarter of a period of this time, so that none can have wrapped."""
    bits = 0
    for index in range(len(events)):
        bits |= events[index].t - time + CLOCK_PERIOD // 4
    return 0 <= bits < CLOCK_PERIOD // 2


@compiled
def _measure(events: NDArray) -> tuple[Any, ...]:
    first = last = events[0].t
    on = lateness = steps = x = y = 0
    # One less than the least step. As it is unsigned, a step of 0 or less never wins: no branch.
    gap = np.uint64(LATEST_TIME - 1)
    for index in range(len(events)):
        event = events[index]
        step = event.t - last
        first, last, lateness = min(first, event.t), max(last, event.t), max(lateness, -step)
        steps += step > 0
        gap = min(gap, np.uint64(step - 1))
        on, x, y = on + event.p, max(x, event.x), max(y, event.y)
    return on, first, last, lateness, steps, np.int64(gap) + 1, x, y

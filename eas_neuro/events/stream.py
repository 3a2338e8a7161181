"""Cutting events into windows as they arrive."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, Sensor, joined, parse_sensor, swap_axes
from eas_neuro.events.binning import window_start
from eas_neuro.events.columns import (
    LATEST_TIME,
    event_columns,
    parse_unit,
    to_events,
    to_microseconds,
)
from eas_neuro.events.frame import Frame
from eas_neuro.events.outliers import Dropped, check_few_off, on_sensor
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.statistics import Clock, EventStatistics, unwrap
from eas_neuro.events.stream_unit import UnitProbe
from eas_neuro.events.timeline import Timeline, between
from eas_neuro.jit import compiled
from eas_neuro.limits import MAX_WHOLE_RECORDING_MS, MAX_WINDOW_MS, MAX_WINDOWS

log = logging.getLogger(__name__)

# How far out of order events may be where there is no chance to look at them all first.
USUAL_LATENESS_US = 2000
# An event this far ahead of both its neighbours is a stray. One much further ahead, at the end of
# a chunk, waits for the next chunk to bear it out.
_JUMP_US, _WAITING_JUMP_US = 100_000, 10_000_000
_NEVER = -2 * LATEST_TIME
# `closed` is the end of the last window that `advance` closed. `behind` late events have come in a
# row, with times from `since` to `until`. So many, over a second, are another recording.
_GATE = np.dtype([(n, "i8") for n in ("last", "closed", "late", "behind", "since", "until")])
_MOST_BEHIND = 100
_SECOND_US = 1_000_000


def period_us(every_ms: float) -> int:
    """Check the time between windows, and give it in microseconds."""
    if not 0.001 <= every_ms <= MAX_WINDOW_MS:
        raise UserError(f"--every must be from 0.001 to {MAX_WINDOW_MS} ms, not {every_ms:g}.")
    return round(every_ms * 1000)


def window_ends(first: int, last: int, period: int) -> range:
    """Multiples of `period`, from the first after `first` to the first after `last`."""
    ends = range((first // period + 1) * period, (last // period + 1) * period + 1, period)
    if len(ends) > MAX_WINDOWS:
        raise UserError(
            f"The events from {first / 1e6:g} s to {last / 1e6:g} s make {len(ends):,} windows, "
            f"and the limit is {MAX_WINDOWS:,}. Look for a stray time, or change --time-unit or "
            "--every."
        )
    return ends


def check_length(statistics: EventStatistics, settings: InputSpec) -> None:
    """Refuse a recording that is too long to be one window."""
    if settings.window == 0 and statistics.last - statistics.first > MAX_WHOLE_RECORDING_MS * 1000:
        raise UserError(
            f"window=0 takes in the whole recording, which may last {MAX_WHOLE_RECORDING_MS} ms at "
            "most. Give the window a length, as in --set window=-300."
        )


class Windows:
    """Cuts events into frames. The caller says when a window has had all of its events."""

    def __init__(self, sensor: Sensor, settings: InputSpec, every_ms: float) -> None:
        self._sensor, self._settings = sensor, settings
        self.period = period_us(every_ms)
        self.statistics = EventStatistics()
        self._timeline = Timeline()
        self._last_end: int | None = None

    def add(self, events: NDArray, statistics: EventStatistics) -> None:
        """Take more events, in any order, with their statistics."""
        self.statistics = self.statistics.then(statistics)
        check_length(self.statistics, self._settings)
        self._timeline.add(events, statistics)

    def close(self, until: int) -> Iterator[Frame]:
        """The frames not yet given that end by `until`."""
        if not self.statistics.events:
            return
        after = self.statistics.first if self._last_end is None else self._last_end
        for end in window_ends(after, until - self.period, self.period):
            self._last_end = end
            start = window_start(end, self._settings)
            self._timeline.forget(before=start)
            events = between(self._timeline.events, start, end)
            yield Frame(end, self._sensor, self._settings, events)

    def finish(self) -> Iterator[Frame]:
        """The remaining frames, up to the first that ends after the last event."""
        return self.close(until=self.statistics.last + self.period)


class Stream:
    """Cuts a live camera's events, which may come in chunks of any size, into frames.

    A window closes once an event is 2 ms past its end, so that stragglers still count. Later ones
    are dropped, as are outliers, and `dropped` counts them.

    Args:
        sensor: The camera's width and height.
        settings: The model's input specification.
        every_ms: The time between the windows' ends.
        time_unit: s, ms, us or ns. By default it is inferred as for a file, and no frame is given
            until the events have shown it. Microseconds usually show within 20 ms.
        swap_xy: Whether the events' x is the row.
    """

    def __init__(
        self,
        sensor: Sensor,
        settings: InputSpec,
        every_ms: float = defaults.EVERY_MS,
        *,
        time_unit: str | None = None,
        swap_xy: bool = False,
    ) -> None:
        self.sensor, self.settings = parse_sensor(sensor), settings
        self.dropped = Dropped()
        self._unit, self._swap_xy = parse_unit(time_unit), swap_xy
        self._windows = Windows(self.sensor, settings, every_ms)
        self._clock: Clock | None = None
        self._gate = np.array([(_NEVER, _NEVER, 0, 0, 0, 0)], _GATE)
        self._doubtful: NDArray = np.empty(0, EVENT)
        self._fed = self._off = self._taken = 0
        self._probe = UnitProbe()
        # The calls that wait for the unit. Each gives the time up to which windows may close.
        self._waiting: list[Callable[[], int]] = []

    def feed(self, events: NDArray | Mapping[str, Any]) -> Iterator[Frame]:
        """Take the next events, and give the frames that they close.

        Args:
            events: An array with the fields t, x, y and p, or a dict of those columns.

        Raises:
            UserError: If their unit of time is unclear, if too many are off the sensor, or if the
                clock goes back and carries on.
        """
        (t, x, y, p), unit = event_columns(events, self._unit)
        events = to_events(t, x, y, p, unit or "ns")  # Nanoseconds have the widest range.
        if not unit:
            events["t"] = t
        kept = on_sensor(swap_axes(events) if self._swap_xy else events, self.sensor)
        off = self._off + len(events) - len(kept)
        if len(kept) < len(events):
            check_few_off(off, self._fed + len(events), self.sensor)
        self._unit = unit or self._probe.add(t, x, y)
        self._fed, self._off = self._fed + len(events), off
        return self._run(partial(self._take, kept, in_microseconds=bool(unit)))

    def advance(self, t: float) -> Iterator[Frame]:
        """Give the frames that end by `t`, for a quiet camera. Events in them are late from now.

        Args:
            t: A time on the events' clock, and in their unit.

        Raises:
            UserError: If that is more windows ahead than a run may have.
        """
        return self._run(partial(self._advance, t))

    def finish(self) -> Iterator[Frame]:
        """Give the frames that are still open.

        Raises:
            UserError: If the unit of time was not given, and is still unclear.
        """
        self._unit = self._unit or self._probe.finish()
        return self._run(self._end)

    def _run(self, call: Callable[[], int]) -> Iterator[Frame]:
        """Make this call, after any that were waiting, once the unit of time is known."""
        self._waiting.append(call)
        if not self._unit:
            return iter(())
        calls, self._waiting = self._waiting, []
        return self._windows.close(until=max(call() for call in calls))

    def _take(self, events: NDArray, in_microseconds: bool) -> int:
        if len(events) and not in_microseconds:
            events["t"] = to_microseconds(events["t"], self._unit or "us")
        self._clock = unwrap(events, self._clock)
        self._taken += len(events)
        self._admit(events, more=True)
        gate = self._gate[0]
        if gate["behind"] > _MOST_BEHIND and gate["until"] - gate["since"] > _SECOND_US:
            gate["behind"] = 0
            raise UserError(
                f"The clock went back from {max(gate['last'], gate['closed']) / 1e6:.6f} s to "
                f"{gate['since'] / 1e6:.6f} s and carries on. Call finish() between recordings."
            )
        return self._windows.statistics.last - USUAL_LATENESS_US

    def _advance(self, t: float) -> int:
        until = int(to_microseconds(np.array([t]), self._unit or "us")[0])
        first, period = self._windows.statistics.first, self._windows.period
        end = until - until % period
        window_ends(first, end, period)  # Refuses a wild time.
        if (self._doubtful["t"] < until).all():
            self._flush()
        if self._windows.statistics.events:
            self._gate["closed"] = max(self._gate[0]["closed"], end)
        return until

    def _end(self) -> int:
        self._flush()
        return self._windows.statistics.last + self._windows.period

    def _flush(self) -> None:
        self._admit(np.empty(0, EVENT), more=False)

    def _admit(self, events: NDArray, more: bool) -> None:
        if len(self._doubtful):
            events = joined([self._doubtful, events])
        count, doubtful = _pass_gate(events, self._gate, more, self._windows.period * MAX_WINDOWS)
        self._doubtful = events[len(events) - doubtful :].copy()
        self._windows.add(events[:count], EventStatistics.of(events[:count]))
        late = int(self._gate[0]["late"])
        mistimed = self._taken - late - doubtful - self._windows.statistics.events
        before, self.dropped = self.dropped, Dropped(late, self._off, mistimed)
        kinds = ("over 2 ms late", f"off the {self.sensor} sensor", "far from the others in time")
        for kind, earlier, now in zip(kinds, before, self.dropped, strict=True):
            if now and not earlier:
                log.warning(f"Events that are {kind} are left out, and counted in `dropped`.")


@compiled
def _pass_gate(events: NDArray, gates: NDArray, more: bool, longest: int) -> tuple[int, int]:
    """Move the timely events to the front. Give their number, and 1 if the last must wait."""
    gate, count = gates[0], 0
    for index in range(len(events)):
        time = events[index].t
        if time < max(gate.last - USUAL_LATENESS_US, gate.closed):
            gate.since, gate.until = gate.since if gate.behind else time, time
            gate.late, gate.behind = gate.late + 1, gate.behind + 1
            continue
        jump, started = time - max(gate.last, gate.closed), gate.last != _NEVER
        if index + 1 == len(events):
            if more and jump > _WAITING_JUMP_US:
                return count, 1
            if started and jump > longest:
                continue
        elif jump > _JUMP_US:
            following = events[index + 1].t
            timely = following >= gate.last - USUAL_LATENESS_US and following != 0
            unstamped = not started and time == 0 and following > _SECOND_US
            if unstamped or (timely and time - following > _JUMP_US):
                continue
        gate.last, gate.behind = max(gate.last, time), 0
        events[count] = events[index]
        count += 1
    return count, 0

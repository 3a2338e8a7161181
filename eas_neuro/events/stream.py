"""Cutting events into windows as they arrive."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, parse_sensor
from eas_neuro.events.binning import window_start
from eas_neuro.events.columns import copy_events
from eas_neuro.events.frame import Frame
from eas_neuro.events.tally import Tally
from eas_neuro.events.timeline import Timeline, between
from eas_neuro.limits import MAX_WHOLE_RECORDING_MS, MAX_WINDOW_MS, MAX_WINDOWS
from eas_neuro.settings import Settings

# How far out of order events may be where there is no chance to look at them all first.
USUAL_LATENESS_US = 2000


def period_us(every_ms: float) -> int:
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


def check_length(tally: Tally, settings: Settings) -> None:
    if settings.window == 0 and tally.last - tally.first > MAX_WHOLE_RECORDING_MS * 1000:
        raise UserError(
            f"window=0 takes in the whole recording, which may last {MAX_WHOLE_RECORDING_MS} ms at "
            "most. Give the window a length, as in --set window=-300."
        )


class Stream:
    """The frames of events that come in chunks. How they are chunked makes no difference.

    A window closes once an event is `lateness_us` past its end, so that stragglers still count.
    """

    def __init__(
        self,
        sensor: Sensor,
        settings: Settings,
        every_ms: float = defaults.EVERY_MS,
        lateness_us: int = USUAL_LATENESS_US,
    ) -> None:
        self.sensor = parse_sensor(sensor)
        self.settings = settings
        self._period = period_us(every_ms)
        self._lateness = lateness_us
        self._tally = Tally()
        self._timeline = Timeline()
        self._last_end: int | None = None

    def feed(self, events: NDArray | Mapping[str, Any]) -> Iterator[Frame]:
        """Take events with fields t (microseconds), x, y and p. Give the frames they close."""
        return self.feed_owned(copy_events(events))

    def feed_owned(self, events: NDArray) -> Iterator[Frame]:
        """`feed` without the copy, for an EVENT array that the caller gives up."""
        tally, late = self._tally, self._tally.late
        tally.add(events)
        tally.check_within(self.sensor)
        check_length(tally, self.settings)
        if tally.lateness > self._lateness:
            raise UserError(
                f"An event came {tally.lateness} microseconds after a later one, and a stream "
                f"waits {self._lateness} at most. Sort the events by time, or call finish() "
                "between recordings."
            )
        self._timeline.add(events, ordered=tally.late == late)
        return self._frames(until=tally.last - self._lateness)

    def finish(self) -> Iterator[Frame]:
        """Give the frames that are still open."""
        return self._frames(until=self._tally.last + self._period)

    def _frames(self, until: int) -> Iterator[Frame]:
        if not self._tally.events:
            return
        start = self._tally.first if self._last_end is None else self._last_end
        for end in window_ends(start, self._tally.last, self._period):
            if end > until:
                return
            self._last_end = end
            start = window_start(end, self.settings)
            self._timeline.forget(before=start)
            yield Frame(end, self.sensor, self.settings, between(self._timeline.events, start, end))

"""A recording of any format, checked, in order and in microseconds."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, parse_sensor
from eas_neuro.events.formats import open_reader
from eas_neuro.events.formats.reader import FileReader, MemoryReader, Reader, reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.stream import USUAL_LATENESS_US, Stream, check_length, period_us, window_ends
from eas_neuro.events.tally import Tally
from eas_neuro.events.timeline import Timeline, between
from eas_neuro.settings import Settings

log = logging.getLogger(__name__)

# A clock has been reset, not jostled, when this many events in a row are this far back in time.
_RESET_EVENTS = 16
_RESET_US = 100_000


class Recording:
    """Events that are read in chunks, so that they need not fit in memory.

    A first pass over them finds every fault before any work is spent on them.
    """

    def __init__(
        self, name: str, reader: Reader, sensor: str | tuple[int, int] | None = None
    ) -> None:
        self.name = name
        self.reader = reader
        given = parse_sensor(sensor) if sensor else None
        if given and reader.sensor and given != reader.sensor:
            log.warning(f"{name} states its sensor, {reader.sensor}, so {given} is not used.")
        self.stated_sensor = reader.sensor or given
        self.sensor_source = "the file" if reader.sensor else "--sensor" if given else "the events"

    @classmethod
    def from_events(
        cls, name: str, events: NDArray | Mapping[str, Any], sensor: tuple[int, int]
    ) -> "Recording":
        return cls(name, MemoryReader(events, parse_sensor(sensor)))

    @property
    def files(self) -> list[Path]:
        return [self.reader.path] if isinstance(self.reader, FileReader) else []

    @property
    def sensor(self) -> Sensor:
        return self.stated_sensor or self.tally.extent

    @cached_property
    def tally(self) -> Tally:
        tally, recent = Tally(), np.empty(0, np.int64)
        with reading(self.name):
            for events in self.reader.chunks():
                tally.add(events)
                if self.stated_sensor:
                    tally.check_within(self.stated_sensor)
                if tally.lateness > _RESET_US:
                    _check_no_reset(np.concatenate([recent, events["t"]]))
                recent = np.concatenate([recent, events["t"][-2 * _RESET_EVENTS :]])
                recent = recent[-2 * _RESET_EVENTS :]
            if not tally.events:
                raise UserError("It holds no events.")
            parse_sensor(tally.extent)
        if tally.wraps:
            log.info(f"{self.name}: its clock wraps at 32 bits, and times are counted on past it.")
        if tally.lateness > USUAL_LATENESS_US:
            log.info(
                f"{self.name}: events up to {tally.lateness / 1000:g} ms out of order are sorted."
            )
        return tally

    def summary(self) -> dict[str, Any]:
        return {
            "format": self.reader.format,
            "events": self.tally.events,
            "on": self.tally.on,
            "t_first": self.tally.first,
            "t_last": self.tally.last,
            "width": self.sensor.width,
            "height": self.sensor.height,
            "sensor_source": self.sensor_source,
        }

    def chunks(self) -> Iterator[NDArray]:
        """All the events, in order of time."""
        lateness, tally, timeline = self.tally.lateness, Tally(), Timeline()
        with reading(self.name):
            for events in self.reader.chunks():
                late = tally.late
                timeline.add(tally.add(events), ordered=tally.late == late)
                settled = tally.last - lateness
                if len(ready := between(timeline.events, self.tally.first, settled)):
                    yield ready
                timeline.forget(before=settled)
        yield timeline.events

    def frame_count(self, settings: Settings, every_ms: float = defaults.EVERY_MS) -> int:
        tally, period = self.tally, period_us(every_ms)
        with reading(self.name):
            check_length(tally, settings)
            return len(window_ends(tally.first, tally.last, period))

    def frames(self, settings: Settings, every_ms: float = defaults.EVERY_MS) -> Iterator[Frame]:
        """A frame at each multiple of `every_ms`, from the first event until past the last."""
        self.frame_count(settings, every_ms)
        stream = Stream(self.sensor, settings, every_ms, self.tally.lateness)
        with reading(self.name):
            for events in self.reader.chunks():
                yield from stream.feed_owned(events)
        yield from stream.finish()


def open_recording(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
) -> Recording:
    """`sensor` and `time_unit` (s, ms, us or ns) stand in for what the file does not state."""
    path = Path(path)
    with reading(path):
        reader = open_reader(path, time_unit)
    return Recording(path.name, reader, sensor)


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

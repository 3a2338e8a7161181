"""A recording of any format, checked, in order and in microseconds."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, joined, orient, parse_sensor, trained_sensor
from eas_neuro.events.chunks import Chunks
from eas_neuro.events.formats import open_reader
from eas_neuro.events.formats.reader import FileReader, MemoryReader, Reader, reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.outliers import Dropped, check_few_off, on_sensor
from eas_neuro.events.scan import Scan
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.statistics import EventStatistics
from eas_neuro.events.stream import (
    USUAL_LATENESS_US,
    Windows,
    check_length,
    period_us,
    window_ends,
)
from eas_neuro.events.timeline import Timeline, between, in_order

log = logging.getLogger(__name__)

# No model's bins are this long.
_USELESS_RESOLUTION_US = 1_000_000


class Recording:
    """Events that are read in chunks, so that they need not fit in memory.

    A first pass over them finds every fault before any work is spent on them.
    """

    def __init__(
        self,
        name: str,
        reader: Reader,
        sensor: str | tuple[int, int] | None = None,
        swap_xy: bool = False,
        settings: InputSpec | None = None,
    ) -> None:
        self.name, self.reader = name, reader
        self._chunks = Chunks(reader, swap_xy)
        self._trained = trained_sensor(settings) if settings else None
        given = parse_sensor(sensor) if sensor else None
        # Only a size that the file states overrules the user's.
        self._guess = None if reader.sensor or given else reader.guess
        own = self._guess.sensor if self._guess else reader.sensor
        if own and swap_xy:
            # The size may describe the camera, or the file's own axes.
            with reading(name):
                for events in reader.chunks():
                    own = orient(own, events["y"], events["x"], given)
                    break
        if given and own and given != own:
            log.warning(f"{name} states its sensor, {own}, so {given} is not used.")
        self.stated_sensor = own or given

    @classmethod
    def from_events(
        cls, name: str, events: NDArray | Mapping[str, Any], sensor: tuple[int, int]
    ) -> "Recording":
        return cls(name, MemoryReader(events, parse_sensor(sensor)))

    @property
    def files(self) -> list[Path]:
        return self.reader.files if isinstance(self.reader, FileReader) else []

    @property
    def sensor(self) -> Sensor:
        return self.stated_sensor or self._scan.sensor

    @property
    def sensor_source(self) -> str:
        if self._guess:
            return self._guess.source
        if self.stated_sensor:
            return "the file" if self.reader.sensor else "--sensor"
        return "the model" if self.sensor == self._trained else "the events"

    @property
    def statistics(self) -> EventStatistics:
        return self._scan.statistics

    @property
    def dropped(self) -> Dropped:
        return self._scan.dropped

    @property
    def span(self) -> tuple[int, int]:
        """The first and last times. Where the file can seek, they are found to within an event."""
        if self._seeks:
            with reading(self.name):
                _, times, _ = self._chunks.landmarks(64)
            # The ends tell only if there are enough landmarks to show that the file is in order.
            if len(times) > 8 and np.diff(times).min() >= -USUAL_LATENESS_US:
                return int(times.min()), int(times.max())
        return self.statistics.first, self.statistics.last

    def summary(self) -> dict[str, Any]:
        return {
            "format": self.reader.format,
            "events": self.statistics.events,
            "on": self.statistics.on,
            "t_first": self.statistics.first,
            "t_last": self.statistics.last,
            "width": self.sensor.width,
            "height": self.sensor.height,
            "sensor_source": self.sensor_source,
            "off_sensor": self.dropped.off_sensor,
            "mistimed": self.dropped.mistimed,
        }

    def chunks(self) -> Iterator[NDArray]:
        """All the events, in order of time."""
        timeline = Timeline()
        for events, part, settled in self._by_start():
            timeline.add(events, part)
            if len(ready := between(timeline.events, self.statistics.first, settled)):
                yield ready
            timeline.forget(before=settled)

    def between(self, start: int, end: int, sensor: Sensor | None = None) -> NDArray:
        """The sorted events of [start, end) that are on `sensor`, by default the recording's.

        A file that can seek needs no first pass for this. Until it has had one, events more than
        2 ms out of order may be missed.
        """
        sensor = sensor or self.sensor
        scan = None if self._seeks else self._scan
        with reading(self.name):
            if scan:
                numbers = [n for n, p in enumerate(scan.parts) if p.first < end and start <= p.last]
                near = joined(scan.load(numbers, again=True))
            else:
                near = self._chunks.around(start - USUAL_LATENESS_US, end + USUAL_LATENESS_US)
            events = on_sensor(near, sensor)
            check_few_off(len(near) - len(events), len(near), sensor)
        # A copy, so that a frame does not hold on to whole chunks.
        return joined([between(in_order(events), start, end)])

    def check(self, settings: InputSpec) -> None:
        """Refuse a recording that these settings cannot cut into windows and bins."""
        statistics = self.statistics
        with reading(self.name):
            check_length(statistics, settings)
            length = -1000 * settings.window or statistics.last - statistics.first
            self._check_resolution(statistics, length / settings.Tm)

    def frame_count(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> int:
        period = period_us(every_ms)
        self.check(settings)
        with reading(self.name):
            return len(window_ends(self.statistics.first, self.statistics.last, period))

    def frames(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> Iterator[Frame]:
        """A frame at each multiple of `every_ms`, from the first event until past the last."""
        self.frame_count(settings, every_ms)
        windows = Windows(self.sensor, settings, every_ms)
        for events, part, settled in self._by_start():
            windows.add(events, part)
            yield from windows.close(until=settled)
        yield from windows.finish()

    @property
    def _seeks(self) -> bool:
        return self.reader.seeks and self.reader.count > 0 and "_scan" not in vars(self)

    @cached_property
    def _scan(self) -> Scan:
        with reading(self.name):
            scan = Scan(self._chunks, self.stated_sensor, self._trained, self._guess)
            self._check_resolution(scan.statistics, _USELESS_RESOLUTION_US)
        if off := scan.dropped.off_sensor:
            log.info(f"{self.name}: events off the {scan.sensor} sensor are left out: {off:,}.")
        if mistimed := scan.dropped.mistimed:
            log.info(f"{self.name}: events far from all others in time are left out: {mistimed}.")
        if (clock := self._chunks.clocks[-1]) and clock.wraps:
            log.info(f"{self.name}: its clock wraps at 32 bits, and times are counted on past it.")
        if (lateness := scan.statistics.lateness) > USUAL_LATENESS_US:
            log.info(f"{self.name}: events up to {lateness / 1000:g} ms out of order are sorted.")
        return scan

    def _by_start(self) -> Iterator[tuple[NDArray, EventStatistics, int]]:
        """Each chunk, its statistics, and the time before which no later chunk has an event.

        In order of their first times, so that one late event keeps only its own chunk waiting.
        """
        parts = self._scan.parts
        numbers = sorted(np.flatnonzero([p.events for p in parts]), key=lambda n: parts[n].first)
        settled = [*(parts[number].first for number in numbers[1:]), self.statistics.last + 1]
        with reading(self.name):
            yield from zip(
                self._scan.load(numbers), (parts[n] for n in numbers), settled, strict=True
            )

    def _check_resolution(self, statistics: EventStatistics, bin_us: float) -> None:
        times = statistics.steps + 1
        crowded = statistics.events >= 4 * times + 4
        if self.reader.time_unit and crowded and statistics.resolution >= bin_us:
            apart = (
                f"{times:,} times, {statistics.resolution / 1e6:g} s apart"
                if times > 1
                else "one time"
            )
            raise UserError(
                f"Its times are too coarse to fill the bins: {statistics.events:,} events have "
                f"only {apart}. A spreadsheet or float32 cuts such digits off; save the events "
                "again from their source."
            )


def open_recording(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    *,
    camera: str | None = None,
    swap_xy: bool = False,
    settings: InputSpec | None = None,
) -> Recording:
    """Open a file of events, or a ROS 2 bag's folder.

    `sensor` and `time_unit` (s, ms, us or ns) stand in for what the file does not state, and so
    does the sensor that a model with these `settings` was trained for. `camera` picks one of
    several, by default the left. `swap_xy` is for files whose x is the row.
    """
    path, size = Path(path), parse_sensor(sensor) if sensor else None
    with reading(path):
        in_file = Sensor(*size[::-1]) if size and swap_xy else size
        reader = open_reader(path, time_unit, camera, in_file)
    return Recording(path.name, reader, sensor, swap_xy, settings)

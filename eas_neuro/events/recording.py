"""A recording of any format, checked, in order and in microseconds."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError, unknown
from eas_neuro.events.arrays import CLASS, Sensor, joined, orient, parse_sensor, trained_sensor
from eas_neuro.events.binning import window_start
from eas_neuro.events.chunks import Chunks
from eas_neuro.events.columns import event_columns, parse_unit, to_events
from eas_neuro.events.formats import open_reader
from eas_neuro.events.formats.file_bytes import FileBytes
from eas_neuro.events.formats.reader import FileReader, MemoryReader, Reader, SensorGuess, reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.notices import notify
from eas_neuro.events.outliers import Dropped, check_few_off, on_sensor
from eas_neuro.events.scan import Scan, has_no_outliers
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.statistics import EventStatistics
from eas_neuro.events.stream import (
    USUAL_LATENESS_US,
    Windows,
    check_length,
    period_us,
    window_ends,
)
from eas_neuro.events.stream_unit import unit_of_array
from eas_neuro.events.timeline import Timeline, between, in_order
from eas_neuro.limits import MAX_HELD_EVENTS

ClockName = Literal["camera", "metavision"]

# No model's bins are this long.
_USELESS_RESOLUTION_US = 1_000_000
# A sample whose first event comes this early in its window has a clock that starts at 0.
_LEAD_IN_SHARE = 0.1


class Recording:
    """Events that are read in chunks, so that they need not fit in memory.

    A first pass over them finds every fault before any work is spent on them. Make one with
    `open_recording` or `Recording.from_events`.

    Attributes:
        name: The file's name, for messages.
        stated_sensor: The sensor's size, if that is known without reading the events.
    """

    def __init__(
        self,
        name: str,
        reader: Reader,
        sensor: str | tuple[int, int] | None = None,
        swap_xy: bool = False,
        settings: InputSpec | None = None,
        clock: ClockName | None = None,
    ) -> None:
        self.name, self.reader = name, reader
        shift = reader.metavision_shift() if clock and parse_clock(clock) == "metavision" else 0
        self._chunks = Chunks(reader, swap_xy, shift)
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
            notify(name, f"it states its sensor, {own}, so {given} is not used.", logging.WARNING)
        self.stated_sensor = own or given

    @classmethod
    def from_events(
        cls,
        name: str,
        events: NDArray | Mapping[str, Any],
        sensor: tuple[int, int],
        time_unit: str | None = None,
    ) -> "Recording":
        """Wrap events that are in memory.

        Args:
            name: What to call them in messages.
            events: An array with the fields t, x, y and p, or a dict of those columns.
            sensor: The camera's width and height.
            time_unit: s, ms, us or ns. By default it is inferred, as for a file that states none.

        Raises:
            UserError: If the fields are missing or out of range, or the unit is unclear.
        """
        (t, x, y, p), unit = event_columns(events, parse_unit(time_unit))
        converted = to_events(t, x, y, p, unit or unit_of_array(t, x, y))
        return cls(name, MemoryReader(converted, parse_sensor(sensor)))

    def assume_sensor(self, sensor: Sensor, source: str) -> None:
        """Give a size to a recording that has none. Reading it is refused if it does not fit."""
        if not self.stated_sensor:
            self.stated_sensor, self._guess = sensor, SensorGuess(sensor, source)

    @property
    def files(self) -> list[Path]:
        """The files that the events are read from."""
        return self.reader.files if isinstance(self.reader, FileReader) else []

    @property
    def sensor(self) -> Sensor:
        """The camera's width and height."""
        return self.stated_sensor or self._scan.sensor

    @property
    def sensor_source(self) -> str:
        """Where the sensor's size came from, such as "the file"."""
        if self._guess:
            return self._guess.source
        if self.stated_sensor:
            return "the file" if self.reader.sensor else "--sensor"
        return "the model" if self.sensor == self._trained else "the events"

    @property
    def statistics(self) -> EventStatistics:
        """The number of events and their range in time and space, without the outliers."""
        return self._scan.statistics

    @property
    def dropped(self) -> Dropped:
        """How many events are left out as outliers."""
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
        """The facts that `info --json` prints."""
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

    def between(
        self,
        start: int,
        end: int,
        sensor: Sensor | None = None,
        kept: dict[int, NDArray] | None = None,
    ) -> NDArray:
        """The sorted events of [start, end) that are on `sensor`, by default the recording's.

        A file that can seek needs no first pass for this. Until it has had one, events more than
        2 ms out of order may be missed.

        A caller that reads many windows in order can pass the same dict as `kept` each time. It
        holds the last window's chunks, so that those are not decoded again.
        """
        sensor = sensor or self.sensor
        scan = None if self._seeks else self._scan
        with reading(self.name):
            if scan:
                numbers = [n for n, p in enumerate(scan.parts) if p.first < end and start <= p.last]
                kept = {} if kept is None else kept
                for number in kept.keys() - numbers:
                    del kept[number]
                if missing := [number for number in numbers if number not in kept]:
                    kept.update(zip(missing, scan.load(missing, again=True), strict=True))
                chunks = [kept[number] for number in numbers]
                if not scan.statistics.lateness and scan.statistics.within(sensor):
                    return joined(between(chunk, start, end) for chunk in chunks)
                near = joined(chunks)
            else:
                near = self._chunks.around(start - USUAL_LATENESS_US, end + USUAL_LATENESS_US)
            events = on_sensor(near, sensor)
            check_few_off(len(near) - len(events), len(near), sensor)
        # A copy, so that a frame does not hold on to whole chunks.
        return joined([between(in_order(events), start, end)])

    def check(self, settings: InputSpec) -> None:
        """Refuse a recording that these settings cannot cut into windows and bins."""
        self._check_bins(self.statistics, settings)

    def sample(self, settings: InputSpec, class_id: int | None = None) -> Frame:
        """The recording as one sample for a classifier: a window that starts where the file does.

        That is at time 0 if the first event comes in the first tenth of a window from there, or if
        that window holds every event. Otherwise the file was cut from a longer recording, and
        starts at its first event. With `window=0` the sample is the whole file.

        Args:
            settings: The model's input specification.
            class_id: The sample's class, if it is known, for the frame's `labels`.

        Raises:
            UserError: If the file is damaged, or its times are too coarse to fill the bins.
        """
        events, statistics, sensor = self._read_whole()
        self._check_bins(statistics, settings)
        end = statistics.last + 1
        if settings.window:
            length, start = -window_start(0, settings), statistics.first
            if start >= 0 and (start < _LEAD_IN_SHARE * length or statistics.last < length):
                start = 0
            if statistics.last >= (end := start + length):
                events = between(events, start, end)
        labels = None if class_id is None else np.array([(end, class_id, 1)], CLASS)
        return Frame(end, sensor, settings, events, labels)

    def only_sample(self, settings: InputSpec) -> Frame | None:
        """The frame that `sample` gives, or None if the recording is too long to be one sample.

        It may be a quarter longer than the window, as files of a nominal length often are a little.
        """
        first, last = self.span
        is_long = settings.window and last - first > -window_start(0, settings) * 1.25
        return None if is_long else self.sample(settings)

    def quick_sensor(self) -> Sensor:
        """The same as `sensor`, but found in memory, which is faster for a short recording."""
        return self.stated_sensor or self._read_whole()[2]

    def frame_count(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> int:
        """How many frames `frames` gives. It refuses what that would refuse."""
        period = period_us(every_ms)
        self.check(settings)
        with reading(self.name):
            return len(window_ends(self.statistics.first, self.statistics.last, period))

    def frames(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> Iterator[Frame]:
        """Cut the recording into windows.

        Args:
            settings: The model's input specification, such as `bundle.settings`.
            every_ms: The time between the windows' ends.

        Yields:
            A frame at each multiple of `every_ms`, from the first event until past the last.

        Raises:
            UserError: If the file is damaged, or cannot be cut into such windows.
        """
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
        say = partial(notify, self.name)
        if off := scan.dropped.off_sensor:
            say(f"events off the {scan.sensor} sensor are left out: {off:,}.")
        if mistimed := scan.dropped.mistimed:
            say(f"events far from all others in time are left out: {mistimed}.")
        if (clock := self._chunks.clocks[-1]) and clock.wraps:
            say("its clock wraps at 32 bits, and times are counted on past it.")
        if (lateness := scan.statistics.lateness) > USUAL_LATENESS_US:
            say(f"events up to {lateness / 1000:g} ms out of order are sorted.")
        return scan

    def _read_whole(self) -> tuple[NDArray, EventStatistics, Sensor]:
        """All the events in order. A file without faults is decoded once, with no first pass."""
        with reading(self.name):
            chunks, count = [], 0
            for chunk in self._chunks.decode():
                chunks.append(chunk)
                if (count := count + len(chunk)) > MAX_HELD_EVENTS:
                    raise UserError(f"One sample may have at most {MAX_HELD_EVENTS:,} events.")
        events = chunks[0] if len(chunks) == 1 else joined(chunks)
        statistics = EventStatistics.of(events)
        fitting = self._trained if self._trained and statistics.within(self._trained) else None
        if has_no_outliers(events, statistics, sensor := self.stated_sensor or fitting):
            return events, statistics, sensor or Sensor(statistics.max_x + 1, statistics.max_y + 1)
        return joined(self.chunks()), self.statistics, self.sensor

    def _check_bins(self, statistics: EventStatistics, settings: InputSpec) -> None:
        with reading(self.name):
            check_length(statistics, settings)
            length = -1000 * settings.window or statistics.last - statistics.first
            too_coarse = length / settings.Tm
            if settings.binning == "fixed" and statistics.steps:
                # One time for each bin fills them all. A whole file lasts through its last tick.
                length += 0 if settings.window else statistics.resolution
                too_coarse = length // settings.Tm + 1
            self._check_resolution(statistics, too_coarse)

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

    def _check_resolution(self, statistics: EventStatistics, too_coarse: float) -> None:
        """Refuse times that were cut to multiples of `too_coarse` microseconds or more."""
        times = statistics.steps + 1
        crowded = statistics.events >= 4 * times + 4
        if self.reader.time_unit and crowded and statistics.resolution >= too_coarse:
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


def parse_clock(clock: str | None) -> ClockName | None:
    """Check the name of a clock that the user gave."""
    names: tuple[ClockName, ...] = get_args(ClockName)
    if clock and clock.lower() not in names:
        raise unknown("clock", clock, names)
    return next((name for name in names if clock and name == clock.lower()), None)


def open_recording(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    *,
    camera: str | None = None,
    swap_xy: bool = False,
    clock: ClockName | None = None,
    settings: InputSpec | None = None,
) -> Recording:
    """Open a file of events, or a ROS 2 bag's folder. Only its start is read now.

    Args:
        path: The recording, in any format that is read.
        sensor: The camera's size, as "WIDTHxHEIGHT" or a pair, if the file states none.
        time_unit: s, ms, us or ns, for a format that leaves the unit of its times open.
        camera: Which of a file's several cameras to read. The default is the left one.
        swap_xy: Whether the file's x is the row.
        clock: "metavision" shifts a RAW file's times to start near zero, as Metavision's readers
            do. "camera", the default, keeps them. Other formats have only one clock.
        settings: The input specification of the model that will run on it. Its sensor stands in
            for a size that nothing else gives, if the events fit it.

    Returns:
        The recording, whose `frames` are the windows that a model runs on.

    Raises:
        UserError: If the file is missing, damaged, or no recording, or if an option is invalid.
    """
    return open_file(Path(path), False, sensor, time_unit, camera, swap_xy, clock, settings)


def open_file(
    path: Path,
    in_memory: bool,
    sensor: str | tuple[int, int] | None,
    time_unit: str | None,
    camera: str | None,
    swap_xy: bool,
    clock: ClockName | None,
    settings: InputSpec | None = None,
) -> Recording:
    """Open a recording as `open_recording` does. `in_memory` reads a small file only once."""
    size = parse_sensor(sensor) if sensor else None
    with reading(path):
        in_file = Sensor(*size[::-1]) if size and swap_xy else size
        reader = open_reader(FileBytes(path, in_memory), time_unit, camera, in_file)
    return Recording(path.name, reader, size, swap_xy, settings, clock)

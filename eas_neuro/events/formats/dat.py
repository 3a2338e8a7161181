"""Prophesee's DAT: a header, a type byte, a size byte, then two 32-bit words an event."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, Sensor, parse_sensor
from eas_neuro.events.columns import copy_events
from eas_neuro.events.formats.header import read_header
from eas_neuro.events.formats.reader import FileReader, Records
from eas_neuro.events.tally import CLOCK_PERIOD, Tally
from eas_neuro.events.timeline import between, in_order
from eas_neuro.files import replacing
from eas_neuro.jit import compiled

_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_CHANGE_TYPES = (0, 12)
_MAX_LANDMARKS = 1024
_MIN_LANDMARK_STRIDE = 2048


class DatReader(FileReader):
    format = "Prophesee DAT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        header = read_header(path)
        self.sensor, self._origin = header.sensor, header.origin
        if header.values.get("version", "2") != "2":
            raise UserError(
                f"It is DAT version {header.values['version']:.20}, and only 2 is read."
            )
        kind = np.fromfile(path, np.uint8, 2, offset=header.size).tolist()
        if len(kind) < 2:
            raise UserError("It holds no events.")
        if kind[0] not in _CHANGE_TYPES or kind[1] != _RECORD.itemsize:
            raise UserError(
                f"It is not a DAT file of camera events: those have type 0 or 12 and size 8, and "
                f"this has type {kind[0]} and size {kind[1]}."
            )
        self._records = Records(path, header.size + 2, _RECORD)
        self._stride = max(self._records.count // _MAX_LANDMARKS, _MIN_LANDMARK_STRIDE)

    def chunks(self) -> Iterator[NDArray]:
        return map(self._decode, self._records)

    def between(self, start: int, end: int, lateness: int, sensor: Sensor) -> NDArray:
        """Seek the events of [start, end), given that none is more than `lateness` out of order."""
        times = self._landmarks
        before = np.flatnonzero(times < start - lateness)
        after = np.flatnonzero(times >= end + lateness)
        first = before[-1] if len(before) else 0
        last = max(after[0], first) if len(after) else len(times)
        events = self._decode(self._records.read(first * self._stride, last * self._stride))
        if not len(events):
            return events
        tally = Tally(wraps=(times[first] - events[0]["t"]) // CLOCK_PERIOD)
        tally.add(events)
        tally.check_within(sensor)
        return between(in_order(events) if tally.late else events, start, end)

    @cached_property
    def _landmarks(self) -> NDArray:
        """The time of one event in every stride."""
        starts = range(0, self._records.count, self._stride)
        records = [self._records.read(start, start + 1) for start in starts]
        events = self._decode(np.concatenate([np.empty(0, _RECORD), *records]))
        return Tally().add(events)["t"].copy()

    def _decode(self, records: NDArray) -> NDArray:
        events = np.empty(len(records), EVENT)
        if _unpack(records, self._origin, events) > 1:
            raise UserError("It is corrupt: an event's polarity is neither 0 nor 1.")
        return events


def write_dat(path: str | PathLike[str], events: NDArray, sensor: tuple[int, int]) -> None:
    """Write events, whose times the format keeps modulo 2^32 microseconds."""
    sensor, events, tally = parse_sensor(sensor), copy_events(events), Tally()
    tally.add(events)
    tally.check_within(sensor)
    if not 0 <= tally.first < CLOCK_PERIOD:
        raise UserError(f"A DAT file's clock starts from 0 to 2^32 - 1, not at {tally.first}.")
    x, y, p = (events[field].astype(np.uint32) for field in "xyp")
    records = np.empty(len(events), _RECORD)
    records["t"], records["address"] = events["t"], x | y << 14 | p << 28
    header = "% Data file containing CD events\n% Version 2\n"
    header += f"% Height {sensor.height}\n% Width {sensor.width}\n"
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        file.write(header.encode() + bytes([12, _RECORD.itemsize]))
        file.write(records.data)


@compiled
def _unpack(records: NDArray, origin: int, events: NDArray) -> int:
    """Fill `events`, and give the bits that any polarity had."""
    polarities = 0
    for index in range(len(records)):
        event, address = events[index], records[index].address
        event.t = origin + records[index].t
        event.x, event.y, event.p = address & 0x3FFF, address >> 14 & 0x3FFF, address >> 28
        polarities |= address >> 28
    return polarities

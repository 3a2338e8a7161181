"""Prophesee's DAT: a header, a type byte, a size byte, then two 32-bit words an event."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, parse_sensor
from eas_neuro.events.columns import copy_events
from eas_neuro.events.formats.header import read_header
from eas_neuro.events.formats.reader import FileReader, Records, Spans
from eas_neuro.events.statistics import CLOCK_PERIOD, EventStatistics
from eas_neuro.files import replacing
from eas_neuro.jit import compiled

_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_CHANGE_TYPES, _TRIGGER_TYPE = (0, 12), 14


class DatReader(FileReader):
    """Reads a DAT file in place, at any position."""

    format = "Prophesee DAT"
    seeks, worth_caching = True, False

    def _inspect(self) -> None:
        header = read_header(self.file)
        self.sensor, self._origin = header.sensor, header.origin
        if header.values.get("version", "2") != "2":
            raise UserError(
                f"It is DAT version {header.values['version']:.20}, and only 2 is read."
            )
        kind = self.file.read(header.size, 2)
        if len(kind) < 2:
            raise UserError("It holds no events.")
        if kind[0] == _TRIGGER_TYPE:
            raise UserError("It is a DAT file of external triggers, type 14, not of camera events.")
        if kind[0] not in _CHANGE_TYPES or kind[1] != _RECORD.itemsize:
            raise UserError(
                f"It is not a DAT file of camera events: those have type 0 or 12 and size 8, and "
                f"this has type {kind[0]} and size {kind[1]}."
            )
        self._records = Records(self.file, header.size + 2, _RECORD)
        self.count = self._records.count

    def read(self, spans: Spans) -> Iterator[NDArray]:
        return (self._decode(self._records.read(*span)) for span in spans)

    def _decode(self, records: NDArray) -> NDArray:
        events = np.empty(len(records), EVENT)
        if _unpack(records, self._origin, events) > 1:
            raise UserError("It is corrupt: an event's polarity is neither 0 nor 1.")
        return events


def write_dat(path: str | PathLike[str], events: NDArray, sensor: tuple[int, int]) -> None:
    """Write events as a Prophesee DAT file, which keeps their times modulo 2^32 microseconds.

    Args:
        path: The file to write. One that exists is replaced only once the new one is whole.
        events: An array with the fields t, x, y and p, with t in microseconds.
        sensor: The camera's width and height, which the header states.

    Raises:
        UserError: If an event is off the sensor, or the first time does not fit in 32 bits.
    """
    sensor, events = parse_sensor(sensor), copy_events(events)
    statistics = EventStatistics.of(events)
    if not statistics.within(sensor):
        raise UserError(
            f"Events reach x = {statistics.max_x}, y = {statistics.max_y}, off a {sensor} sensor."
        )
    if statistics.events and not 0 <= statistics.first < CLOCK_PERIOD:
        raise UserError(f"A DAT file's clock starts from 0 to 2^32 - 1, not at {statistics.first}.")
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

"""AEDAT 1 and 2, which jAER writes, and AEDAT 3.1, which cAER writes."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, Sensor
from eas_neuro.events.formats.reader import (
    CHUNK_EVENTS,
    FileReader,
    Records,
    SensorGuess,
    in_chunks,
)
from eas_neuro.jit import compiled

_MAX_HEADER_BYTES = 1 << 24
# Events can start with the byte of "#" too, but do not go on as a line of text.
_LINE = re.compile(rb"#[^\x00-\x08\x0a-\x1f]*\r?\n")
_LAST_LINES = (b"#!END-HEADER", b"#End Of ASCII Header")
# The three ways in which jAER's cameras pack a pixel into an address.
_DVS128, _DAVIS, _DVS640 = range(3)
_SENSORS_OF_LAYOUT = {
    _DVS128: [Sensor(128, 128)],
    _DAVIS: [Sensor(240, 180), Sensor(346, 260), Sensor(640, 480)],
    _DVS640: [Sensor(640, 480)],
}
_SENSOR_OF_CHIP = {
    "dvs128|tmpdiff128|davis128": Sensor(128, 128),
    "davis208": Sensor(208, 192),
    "davis240|sbret": Sensor(240, 180),
    "davis346": Sensor(346, 260),
    "davis640|dvs640|dvxplorer": Sensor(640, 480),
}
_SAMPLED_BLOCKS, _BLOCK_RECORDS = 16, 4096
# Type, source, size of an event, offset of its time, wraps of the time, capacity, number, valid.
_PACKET = struct.Struct("<HHIIIIII")
_POLARITY_EVENTS = 1


class Aedat2Reader(FileReader):
    """Reads big-endian pairs of address and time, and skips frames, IMU samples and triggers."""

    def _inspect(self) -> None:
        header, size = _read_header(self.path)
        old = header.startswith("#!AER-DAT1")
        self.format = f"AEDAT {1 if old else 2}"
        self._records = Records(
            self.file, size, [("address", ">u2" if old else ">u4"), ("t", ">u4")]
        )
        if not self._records.count:
            raise UserError(f"It is {self.format}.0, and has a header and no events.")
        given, sample = self.given_sensor, self._sample()
        if chip := re.search(r"AEChip: *(\S+)", header):
            self._layout, sensor = self._named(chip[1])
            sizes = [sensor, given] if given else [sensor]
        else:  # As in CIFAR10-DVS and v2e's files.
            self._layout = _layout_of(sample["address"], given)
            sizes = [given] if given else _SENSORS_OF_LAYOUT[self._layout]
        # Both axes are mirrored, so decoding needs the size: the first with room for most events.
        self._mirror = max(sizes, key=lambda size: self._share_on(sample, size))
        self.guess = SensorGuess(self._mirror, "the camera's name" if chip else "the addresses")
        if not chip and not given:
            self.warn(
                f"it names no chip, and has the addresses of a {self._mirror} one. If that is "
                "wrong, give --sensor."
            )

    def chunks(self) -> Iterator[NDArray]:
        return (self._decode(records, self._mirror) for records in self._records)

    def _named(self, chip: str) -> tuple[int, Sensor]:
        """The layout of a named chip's addresses, and its size."""
        sensor, name = _sensor_of(chip), chip.lower()
        if not sensor or re.search("dvxplorer|stereo", name):
            raise UserError(
                f"It is {self.format} from {chip:.80}, and only the addresses of one DVS128, "
                "DVS640 or DAVIS are read. jAER exports it as text."
            )
        if "dvs640" in name:
            return _DVS640, sensor
        return _DVS128 if sensor == (128, 128) and "davis" not in name else _DAVIS, sensor

    def _sample(self) -> NDArray:
        """Records from all through the file."""
        stride = max(self._records.count // _SAMPLED_BLOCKS, _BLOCK_RECORDS)
        starts = range(0, self._records.count, stride)
        return np.concatenate([self._records.read(at, at + _BLOCK_RECORDS) for at in starts])

    def _decode(self, records: NDArray, sensor: Sensor) -> NDArray:
        events = np.empty(len(records), EVENT)
        columns = (records[name].astype(np.uint32) for name in ("address", "t"))
        return events[: _unpack_jaer(*columns, self._layout, *sensor, events)]

    def _share_on(self, records: NDArray, sensor: Sensor) -> int:
        """How many in 1,000 of these events such a sensor has room for."""
        events = self._decode(records, sensor)
        inside = (events["x"] < sensor.width) & (events["y"] < sensor.height)
        return round(1000 * np.count_nonzero(inside) / max(len(events), 1))


def _layout_of(addresses: NDArray, given: Sensor | None) -> int:
    """Tell the layout from the addresses' size.

    A DVS128's take 16 bits and a DVS640's take 20, while a DAVIS's row starts at bit 22.
    """
    if np.median(addresses) >= 1 << 20:
        return _DAVIS
    wide = np.mean(addresses >= 1 << 16) > 0.05
    return _DVS640 if wide or given in _SENSORS_OF_LAYOUT[_DVS640] else _DVS128


class Aedat3Reader(FileReader):
    """Reads the packets of polarity events from one source, and skips all others."""

    format = "AEDAT 3.1"

    def _inspect(self) -> None:
        header, self._start = _read_header(self.path)
        if (stored := re.search(r"#Format: *(\S+)", header)) and "serial" in stored[1].lower():
            raise UserError(f"It is AEDAT 3.1 compressed as {stored[1]:.40}, and only RAW is read.")
        if not (sources := re.findall(r"#Source (\d{1,5}): *(\S+)", header)):
            raise UserError("It is corrupt: its AEDAT 3.1 header names no source.")
        number, chip = sources[self.choose_camera(["/".join(source) for source in sources])]
        self._source, self.guess = int(number), SensorGuess.from_camera(_sensor_of(chip))

    def chunks(self) -> Iterator[NDArray]:
        return in_chunks(self._packets())

    def _packets(self) -> Iterator[NDArray]:
        at, end = self._start, self.path.stat().st_size
        with self.path.open("rb") as file:
            while at + _PACKET.size <= end:
                file.seek(at)
                kind, source, size, _, wraps, capacity, number, _ = _PACKET.unpack(
                    file.read(_PACKET.size)
                )
                # A compressed packet sets its type's top bit, and gives its length as the capacity.
                length = capacity if kind >> 15 else capacity * size
                at += _PACKET.size + length
                if kind != _POLARITY_EVENTS or source != self._source:
                    continue
                if size != 8 or number > capacity or wraps >> 24:
                    raise UserError("It is corrupt: a packet's header contradicts itself.")
                for start in range(0, number, CHUNK_EVENTS):
                    if not (data := file.read(8 * min(number - start, CHUNK_EVENTS))):
                        break
                    yield from_libcaer(data, wraps << 31)
        if at != end:
            self.warn("it is cut short or damaged. The events before that are used.")


def from_libcaer(data: bytes | memoryview, origin: int) -> NDArray:
    """Decode libcaer's events: a word of x, y, p and a valid bit, then 31 bits of time."""
    events = np.empty(len(data) // 8, EVENT)
    return events[: _unpack_libcaer(np.frombuffer(data, "<u4", 2 * len(events)), origin, events)]


def _read_header(path: Path) -> tuple[str, int]:
    size, lines = 0, []
    with path.open("rb") as file:
        while size < _MAX_HEADER_BYTES and _LINE.fullmatch(line := file.readline(1 << 20)):
            size += len(line)
            lines.append(line)
            if line.startswith(_LAST_LINES):
                break
    return b"".join(lines).decode("latin-1"), size


def _sensor_of(chip: str) -> Sensor | None:
    name = chip.rpartition(".")[2].lower()
    return next((size for names, size in _SENSOR_OF_CHIP.items() if re.search(names, name)), None)


@compiled
def _unpack_jaer(
    addresses: NDArray, times: NDArray, layout: int, width: int, height: int, events: NDArray
) -> int:
    """Decode addresses. The chips count x from the right, and jAER counts y from the bottom."""
    count = 0
    for index in range(len(addresses)):
        address = np.int64(addresses[index])
        if layout == _DAVIS:
            other = address & (1 << 31 | 1 << 10)
            x, y, p = address >> 12 & 0x3FF, address >> 22 & 0x1FF, address >> 11 & 1
        elif layout == _DVS640:
            other = address >> 21
            x, y, p = address >> 1 & 0x3FF, address >> 11 & 0x3FF, address & 1
        else:
            other = address >> 15
            x, y, p = address >> 1 & 0x7F, address >> 8 & 0x7F, 1 - (address & 1)
        event = events[count]
        # What is beyond the sensor comes out negative, and so wraps to far beyond it.
        event.t, event.x, event.y, event.p = times[index], width - 1 - x, height - 1 - y, p
        count += other == 0
    return count


@compiled
def _unpack_libcaer(words: NDArray, origin: int, events: NDArray) -> int:
    count, previous = 0, 0
    for index in range(len(events)):
        event, word, time = events[count], words[2 * index], int(words[2 * index + 1])
        if word & 1:
            if previous >> 24 == 0x7F and time >> 24 == 0:  # It wrapped within the packet.
                origin += 1 << 31
            event.t, event.x, event.y = origin + time, word >> 17, word >> 2 & 0x7FFF
            event.p, previous = word >> 1 & 1, time
            count += 1
    return count

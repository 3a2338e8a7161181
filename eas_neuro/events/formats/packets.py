"""AEDAT 4 and Event Stream files, which faery decodes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, parse_sensor
from eas_neuro.events.columns import LATEST_TIME
from eas_neuro.events.formats.reader import FileReader, decoding, in_chunks

_NAMING_KEYS = ("originalModuleName", "originalOutputName", "source")
_MAX_HEADER_BYTES = 1 << 24
# A packet starts with its stream's number and its length.
_PACKET_START = struct.Struct("<II")


class EventStreamReader(FileReader):
    """Reads the change events of a DVS or an ATIS from an .es file."""

    format = "Event Stream"

    def _inspect(self) -> None:
        import faery

        with decoding(self.format):
            self._stream = faery.events_stream_from_file(self.path, file_type="es")
        self.sensor = parse_sensor(self._stream.dimensions())

    def chunks(self) -> Iterator[NDArray]:
        last = None
        with decoding(self.format):
            for events in _as_events(self._stream):
                last = events[-1].item()
                yield events
        if last and not self._ends_with(*last[1:3]):
            self.warn("the last record is cut short, and is left out.")

    def _ends_with(self, x: int, y: int) -> bool:
        """Whether the file ends with this pixel. If not, faery has passed over a cut record."""
        assert self.sensor
        with self.path.open("rb") as file:
            is_dvs = file.read(16)[-1] == 1
            file.seek(max(self.path.stat().st_size - 4096, 0))
            tail = file.read().rstrip(b"\xfe\xff")  # These only move the clock.
        pixel = struct.pack("<HH", x, self.sensor.height - 1 - y)
        return not is_dvs or not tail or tail.endswith(pixel)


class Aedat4Reader(FileReader):
    """Reads one stream of events from an AEDAT 4 file, as far as its packets are whole."""

    format = "AEDAT 4"

    def _inspect(self) -> None:
        from faery.extension import aedat

        with decoding(self.format), self.path.open("rb") as file:
            index, description = _read_aedat_header(file)
            self._packets, self._cut = _count_packets(file, index, self.path.stat().st_size)
            with aedat.Decoder(self.path) as decoder:
                tracks = [track for track in decoder.tracks() if track.data_type == "events"]
            tracks.sort(key=lambda track: track.id)
            root = ElementTree.fromstring(description)
        if not tracks:
            raise UserError("It has no stream of events.")
        track = tracks[self.choose_camera([_stream_name(root, track.id) for track in tracks])]
        self._track, self.sensor = track.id, parse_sensor(track.dimensions or (0, 0))

    def chunks(self) -> Iterator[NDArray]:
        from faery.extension import aedat

        count = 0
        with decoding(self.format), aedat.Decoder(self.path) as decoder:
            packets: Iterator[tuple[Any, Any]] = islice(decoder, self._packets)
            for events in _as_events(
                packet for track, packet in packets if track.id == self._track
            ):
                count += len(events)
                yield events
        if self._cut:
            self.warn(f"it is cut short or damaged. The {count:,} events before that are used.")


def _as_events(packets: Iterable[NDArray]) -> Iterator[NDArray]:
    """Join faery's packets into chunks. Their layout is ours, except that `t` is unsigned."""
    for events in in_chunks(packet.view(EVENT) for packet in packets):
        if (latest := events["t"].view(np.uint64).max()) > LATEST_TIME:
            raise ValueError(f"it has a time of {latest} microseconds")
        yield events


def _stream_name(description: ElementTree.Element, number: int) -> str:
    attributes = description.iterfind(f"node/node[@name='{number}']//attr")
    names = [each.text or "" for each in attributes if each.get("key") in _NAMING_KEYS]
    return "/".join([str(number), *names])


def _count_packets(file: BinaryIO, index_position: int, size: int) -> tuple[int, bool]:
    """How many packets are whole, and whether anything is missing after them.

    faery would allocate whatever length a damaged packet claims, up to 4 GB.
    """
    count, position = 0, file.tell()
    while position != index_position and position + _PACKET_START.size <= size:
        file.seek(position)
        position += _PACKET_START.size + _PACKET_START.unpack(file.read(_PACKET_START.size))[1]
        count += position <= size
    # A file that was never closed has no index.
    return count, position > size or position != (size if index_position < 0 else index_position)


def _read_aedat_header(file: BinaryIO) -> tuple[int, str]:
    """The index's position and the XML. faery panics on a damaged FlatBuffer, so check it here."""
    if file.readline(32).strip() != b"#!AER-DAT4.0":
        raise ValueError("it does not start as one")
    header = file.read(min(int.from_bytes(file.read(4), "little"), _MAX_HEADER_BYTES))

    def read(layout: str, position: int) -> Any:
        if not 0 <= position <= len(header) - struct.calcsize("<" + layout):
            raise ValueError("its header points outside itself")
        return struct.unpack_from("<" + layout, header, position)[0]

    table = read("I", 0)
    offsets = table - read("i", table)
    slots = [read("H", offsets + slot) for slot in (4, 6, 8)]
    compression, index, description = (table + slot for slot in slots)
    read("i", compression)
    text = description + read("I", description)
    xml = read(f"{read('I', text)}s", text + 4).decode()
    # A FlatBuffer leaves out a field that has its default value.
    return read("q", index) if index != table else -1, xml

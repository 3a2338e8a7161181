"""AEDAT 4 and Event Stream files, which faery decodes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT, parse_sensor
from eas_neuro.events.columns import LATEST_TIME
from eas_neuro.events.formats.reader import CHUNK_EVENTS, FileReader, decoding

_AEDAT_SIGNATURE = b"#!AER-DAT"
_MAX_HEADER_BYTES = 1 << 24
# A packet starts with its stream's number and its length.
_PACKET_START = struct.Struct("<II")


class EventStreamReader(FileReader):
    format = "Event Stream"

    def __init__(self, path: Path) -> None:
        import faery

        super().__init__(path)
        with decoding(self.format):
            self._stream = faery.events_stream_from_file(path, file_type="es")
        self.sensor = parse_sensor(self._stream.dimensions())

    def chunks(self) -> Iterator[NDArray]:
        with decoding(self.format):
            yield from _joined(self._stream)


class AedatReader(FileReader):
    format = "AEDAT 4"

    def __init__(self, path: Path) -> None:
        from faery.extension import aedat

        super().__init__(path)
        with decoding(self.format), path.open("rb") as file:
            index_position = _read_aedat_header(file)
            self._packets, self._cut = _count_packets(file, index_position, path.stat().st_size)
            with aedat.Decoder(path) as decoder:
                tracks = [track for track in decoder.tracks() if track.data_type == "events"]
        if not tracks:
            raise UserError("It has no stream of events.")
        self._track, self.sensor = tracks[0].id, parse_sensor(tracks[0].dimensions or (0, 0))
        if len(tracks) > 1:
            self.warn(
                f"of its {len(tracks)} streams of events, number {self._track} alone is used."
            )

    def chunks(self) -> Iterator[NDArray]:
        from faery.extension import aedat

        count = 0
        with decoding(self.format), aedat.Decoder(self.path) as decoder:
            packets: Iterator[tuple[Any, Any]] = islice(decoder, self._packets)
            for events in _joined(packet for track, packet in packets if track.id == self._track):
                count += len(events)
                yield events
        if self._cut:
            self.warn(f"it is cut short or damaged. The {count:,} events before that are used.")


def _joined(packets: Iterable[NDArray]) -> Iterator[NDArray]:
    """faery's small packets as chunks."""
    held = bytearray()
    for packet in packets:
        held += packet.view(np.uint8).data
        if len(held) >= CHUNK_EVENTS * EVENT.itemsize:
            yield _as_events(held)
            held = bytearray()
    if held:
        yield _as_events(held)


def _as_events(data: bytearray) -> NDArray:
    """faery's layout is ours, but for the sign of `t`."""
    events = np.frombuffer(data, EVENT)
    if (latest := events["t"].view(np.uint64).max()) > LATEST_TIME:
        raise ValueError(f"it has a time of {latest} microseconds")
    return events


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


def _read_aedat_header(file: BinaryIO) -> int:
    """Check the FlatBuffer, on which faery panics if it is damaged. Give the index's position."""
    version = file.readline(32).removeprefix(_AEDAT_SIGNATURE).strip()
    if version in (b"1.0", b"2.0", b"3.0", b"3.1"):
        empty = all(line.startswith(b"#") for line in iter(lambda: file.readline(4096), b""))
        state = "has a header and no events" if empty else "needs converting"
        raise UserError(f"It is AEDAT {version.decode()}, and {state}. Only AEDAT 4 is read.")
    if version != b"4.0":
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
    read(f"{read('I', text)}s", text + 4).decode()
    # A FlatBuffer leaves out a field that has its default value.
    return read("q", index) if index != table else -1

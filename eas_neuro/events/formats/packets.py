"""AEDAT 4 and Event Stream files, which faery decodes."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import parse_sensor
from eas_neuro.events.columns import copy_events
from eas_neuro.events.formats.reader import FileReader, decoding

_AEDAT_SIGNATURE = b"#!AER-DAT"
_MAX_HEADER_BYTES = 1 << 24
# How Rust words the end of a file where more was expected.
_CUT_SHORT = "failed to fill whole buffer"


class _FaeryReader(FileReader):
    faery_type: str

    def __init__(self, path: Path) -> None:
        import faery

        super().__init__(path)
        with decoding(self.format):
            self._stream = faery.events_stream_from_file(path, file_type=self.faery_type)
        self.sensor = parse_sensor(self._stream.dimensions())

    def chunks(self) -> Iterator[NDArray]:
        count = 0
        with decoding(self.format):
            try:
                for packet in self._stream:
                    if len(packet):
                        count += len(packet)
                        yield copy_events(packet)
            except RuntimeError as error:
                if str(error) != _CUT_SHORT:
                    raise
                self.warn(f"it is cut short. The {count:,} events before the cut are used.")


class EventStreamReader(_FaeryReader):
    format, faery_type = "Event Stream", "es"


class AedatReader(_FaeryReader):
    format, faery_type = "AEDAT 4", "aedat"

    def __init__(self, path: Path) -> None:
        from faery.extension import aedat

        with path.open("rb") as file, decoding(self.format):
            _check_aedat_header(file)
        super().__init__(path)
        with aedat.Decoder(path) as decoder:
            tracks = [track.id for track in decoder.tracks() if track.data_type == "events"]
        if len(tracks) > 1:
            self.warn(f"of its {len(tracks)} streams of events, number {tracks[0]} alone is used.")


def _check_aedat_header(file: BinaryIO) -> None:
    """Walk the header's FlatBuffer, which faery reads unchecked, and panics on if it is damaged."""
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
    # The compression, the position of the index, and the description of the streams.
    for slot, layout in ((4, "i"), (6, "q"), (8, "I")):
        field = table + read("H", offsets + slot)
        value = read(layout, field)
    read(f"{read('I', field + value)}s", field + value + 4).decode()

"""The `% key value` lines that start Prophesee's files."""

import re
from dataclasses import dataclass

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, parse_sensor
from eas_neuro.events.formats.file_bytes import FileBytes

_MAX_HEADER_BYTES = 1 << 20
# Events can start with the byte of "%" too, but do not go on as a line of text.
_LINE = re.compile(rb"%(?=[\t-~]{3})([^\x00-\x08\x0a-\x1f]*)\r?\n")


@dataclass(frozen=True)
class Header:
    """A header's `values` by their keys, and its `size` in bytes."""

    values: dict[str, str]
    size: int

    @property
    def sensor(self) -> Sensor | None:
        """The sensor's size, if the header states it."""
        values = self.values
        if "width" in values and "height" in values:
            return parse_sensor(f"{values['width']}x{values['height']}")
        return parse_sensor(values["geometry"]) if "geometry" in values else None

    @property
    def origin(self) -> int:
        """The offset to add to every time. faery takes it off when it writes a file."""
        if (origin := self.values.get("t0")) is None:
            return 0
        if not re.fullmatch(r"[0-9]{1,17}", origin):
            raise UserError(f"Its header's T0 is not a time in microseconds: '{origin:.40}'.")
        return int(origin)


def read_header(file: FileBytes) -> Header:
    """Read a file's header. Keys and values come back in lower case."""
    start, size = file.read(0, _MAX_HEADER_BYTES), 0
    values: dict[str, str] = {}
    while values.get("end") != "" and (line := _LINE.match(start, size)):
        key, _, value = " ".join(line[1].decode("latin-1").lower().split()).partition(" ")
        values[key.rstrip(":")], size = value, line.end()
    if "format" in values:  # It goes on with options, as in "EVT3;height=720;width=1280".
        values |= dict(re.findall(r"(\w+)=(\w+)", values["format"]))
    return Header(values, size)

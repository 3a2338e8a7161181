"""The ATIS binary format of N-MNIST and N-Caltech101: five bytes an event, and no header."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.columns import to_events
from eas_neuro.events.formats.reader import FileReader, Records

_RECORD = np.dtype([("x", "u1"), ("y", "u1"), ("top", "u1"), ("bottom", ">u2")])
# A record in this row is no event: it delays all later ones.
_OVERFLOW_ROW, _OVERFLOW_US = 240, 1 << 13


class AtisReader(FileReader):
    """Reads ATIS binary, which states neither its size nor what it is."""

    format = "ATIS binary"

    def _inspect(self) -> None:
        self._records = Records(self.file, 0, _RECORD)

    def chunks(self) -> Iterator[NDArray]:
        delay = 0
        for records in self._records:
            overflows = records["y"] == _OVERFLOW_ROW
            t = (records["top"] & 0x7F).astype(np.int64) << 16 | records["bottom"]
            if overflows.any():
                t += np.cumsum(overflows) * _OVERFLOW_US
                t, records = t[~overflows], records[~overflows]
            t += delay
            delay += np.count_nonzero(overflows) * _OVERFLOW_US
            # With no header to go by, only this tells events from any other file named .bin.
            backward = np.count_nonzero(t[1:] < t[:-1])
            if backward > 1 + len(t) // 4 or (records["y"] > _OVERFLOW_ROW).any():
                raise UserError("It is not ATIS events: its times or rows make no sense as such.")
            if len(t):
                yield to_events(t, records["x"], records["y"], records["top"] >> 7)

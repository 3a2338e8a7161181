"""Finding the events among the named arrays of an HDF5 or NumPy file."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from posixpath import basename, dirname, join
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import parse_sensor
from eas_neuro.events.columns import LATEST_TIME, find_columns, to_events
from eas_neuro.events.formats.guessing import choose_unit, guess_order
from eas_neuro.events.formats.reader import CHUNK_EVENTS, FileReader, decoding

# By their paths. Each has a shape and a dtype, and is read when it is sliced.
Arrays = Mapping[str, Any]


class TableReader(FileReader):
    """Events as four arrays in one group, as one array with fields, or as one of four columns."""

    def __init__(self, path: Path, time_unit: str | None) -> None:
        super().__init__(path)
        with decoding(self.format), self._open() as arrays:
            self._names = _find_events(arrays)
            self._count = _length(arrays, self._names)
            self._keys: list[Any] = []
            column = basename(self._names[0])
            if len(self._names) == 1:
                rows = arrays[self._names[0]][0:CHUNK_EVENTS]
                fields = [*find_columns(rows.dtype.names or ()).values()]
                self._keys = fields or [np.s_[:, index] for index in guess_order(rows, {})]
                column = fields[0] if fields else ""
            group = dirname(self._names[0])
            width, height, origin = (
                _number(arrays, group, name) for name in ("width", "height", "t_offset")
            )
            times = self._columns(arrays, 0)[0]
        if width is not None and height is not None:
            self.sensor = parse_sensor((width, height))
        # DSEC's offset, which like its times is in microseconds.
        self._origin = origin or 0
        self._unit = choose_unit(path, time_unit or ("us" if origin else None), column, times)

    @abstractmethod
    def _open(self) -> AbstractContextManager[Arrays]: ...

    def chunks(self) -> Iterator[NDArray]:
        with decoding(self.format), self._open() as arrays:
            for start in range(0, self._count, CHUNK_EVENTS):
                t, x, y, p = self._columns(arrays, start)
                events = to_events(t, x, y, p, self._unit)
                events["t"] += self._origin
                yield events

    def _columns(self, arrays: Arrays, start: int) -> list[NDArray]:
        pieces = [arrays[name][start : start + CHUNK_EVENTS] for name in self._names]
        return [pieces[0][key] for key in self._keys] or [piece.reshape(-1) for piece in pieces]


def _find_events(arrays: Arrays) -> list[str]:
    """The paths of t, x, y and p, or of the one array that holds them all."""
    found = []
    for group in sorted({dirname(name) for name in arrays}):
        members = (name for name in arrays if dirname(name) == group and arrays[name].shape)
        if len(columns := find_columns(map(basename, members))) == 4:
            found.append([join(group, name) for name in columns.values()])
    with_fields = [[n] for n, a in arrays.items() if len(find_columns(a.dtype.names or ())) == 4]
    plain = [[n] for n, a in arrays.items() if a.shape and a.shape[1:] == (4,)]
    found = found or with_fields or plain
    if not found:
        raise UserError("It has no arrays or fields t, x, y and p, and no array of four columns.")
    if len(found) > 1:
        places = ", ".join(names[0] for names in found[:4])
        raise UserError(f"It holds several sets of events ({places}). Save one on its own.")
    return found[0]


def _length(arrays: Arrays, names: list[str]) -> int:
    shapes = {arrays[name].shape for name in names}
    shape, *others = shapes
    flat = len(names) > 1 or arrays[names[0]].dtype.names
    if others or not shape or (flat and shape[1:] not in ((), (1,))):
        raise UserError(f"t, x, y and p must be lists of one length, not {sorted(shapes)}.")
    if not shape[0]:
        raise UserError("It holds no events.")
    return shape[0]


def _number(arrays: Arrays, group: str, name: str) -> int | None:
    """A single number stored beside the events, or else at the top of the file."""
    array = arrays.get(join(group, name), arrays.get(name))
    if array is None or array.shape not in ((), (1,)):
        return None
    number = np.asarray(array[...]).item()
    if not isinstance(number, int | float) or not abs(number) <= LATEST_TIME or number % 1:
        raise UserError(f"Its {name} must be a whole number, not {number!r:.40}.")
    return int(number)

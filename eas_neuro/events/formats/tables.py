"""Finding the events among the named arrays of an HDF5 or NumPy file."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from posixpath import basename, dirname, join
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, orient, parse_sensor
from eas_neuro.events.columns import LATEST_TIME, find_columns, to_events, unit_in_name
from eas_neuro.events.formats.guessing import choose_unit, guess_order
from eas_neuro.events.formats.other_files import refuse_labels
from eas_neuro.events.formats.reader import CHUNK_EVENTS, FileReader, Spans, decoding

# By their paths. Each has a shape and a dtype, and is read when it is sliced.
Arrays = Mapping[str, Any]
_SIZES = ("geometry", "sensor_resolution", "sensor_size", "calib/resolution", "resolution")
_UNITS = ("units", "unit", "time_unit")
# What an array or an attribute may say about the events.
FACTS = {"width", "height", "t_offset", *_SIZES, *_UNITS}


class TableReader(FileReader):
    """Reads events from four arrays in a group, an array with fields, or one of four columns."""

    def _inspect(self) -> None:
        with decoding(self.format), self._open() as arrays:
            found = _find_events(arrays)
            cameras = [dirname(names[0]) if names[1:] else names[0] for names in found]
            self._names = found[self.choose_camera(cameras, in_order=False)]
            self.count, first = _length(arrays, self._names), self._names[0]
            for name in self._names:
                self._check_readable(arrays[name])
            self._keys: list[Any] = []
            column = basename(first)
            if len(self._names) == 1:
                rows = arrays[first][0:CHUNK_EVENTS]
                fields = [*find_columns(rows.dtype.names or ()).values()]
                self._keys = fields or [np.s_[:, index] for index in guess_order(rows, {})]
                column = fields[0] if fields else ""
            t, x, y, _ = self._columns(arrays, 0, CHUNK_EVENTS)
            # DSEC's offset. Its times are in microseconds, as are Prophesee's, even once converted.
            self._origin = _number(arrays, first, "t_offset") or 0
            prophesee = first == "CD/events" or self.path.name.endswith(("_td.h5", "_td.dat.h5"))
            implied = "us" if self._origin or (prophesee and t.dtype.kind != "f") else None
            units = " ".join(_text(_fact(arrays, first, name)) for name in _UNITS)
            stated = self.given_unit or unit_in_name(units) or unit_in_name(column) or implied
            self.time_unit: str = choose_unit(self.path.name, stated, t, x, y, len(t) / self.count)
            self.sensor = _sensor(arrays, first, x, y, self.given_sensor)

    @abstractmethod
    def _open(self) -> AbstractContextManager[Arrays]: ...

    def _check_readable(self, array: Any) -> None:
        """Refuse an array that is healthy but cannot be read here, and say what it needs."""

    def read(self, spans: Spans) -> Iterator[NDArray]:
        with decoding(self.format), self._open() as arrays:
            for span in spans:
                t, x, y, p = self._columns(arrays, *span)
                events = to_events(t, x, y, p, self.time_unit)
                if self._origin:
                    events["t"] += self._origin
                yield events

    def _columns(self, arrays: Arrays, start: int, stop: int) -> list[NDArray]:
        pieces = [arrays[name][start:stop] for name in self._names]
        return [pieces[0][key] for key in self._keys] or [piece.reshape(-1) for piece in pieces]


def _find_events(arrays: Arrays) -> list[list[str]]:
    """For each camera, the paths of t, x, y and p, or of the one array that holds them all."""
    found = []
    for group in sorted({dirname(name) for name in arrays}):
        members = (name for name in arrays if dirname(name) == group and arrays[name].shape)
        if len(columns := find_columns(map(basename, members))) == 4:
            found.append([join(group, name) for name in columns.values()])
    with_fields = [[n] for n, a in arrays.items() if len(find_columns(a.dtype.names or ())) == 4]
    plain = [[n] for n, a in arrays.items() if a.shape and a.shape[1:] == (4,)]
    # Poses and calibrations have four columns too.
    found = found or with_fields or [n for n in plain if "event" in basename(n[0])]
    if not found:
        for fields in (map(basename, arrays), *(a.dtype.names or () for a in arrays.values())):
            refuse_labels(fields)
    if not (found := found or plain):
        held = ", ".join(f"{name or 'an array'} of {list(a.shape)}" for name, a in arrays.items())
        raise UserError(
            "It has no arrays or fields t, x, y and p, and no array of four columns. It holds "
            f"{held or 'nothing':.200}."
        )
    return found


def _length(arrays: Arrays, names: list[str]) -> int:
    shapes = {arrays[name].shape for name in names}
    shape, *others = shapes
    flat = len(names) > 1 or arrays[names[0]].dtype.names
    if others or not shape or (flat and shape[1:] not in ((), (1,))):
        raise UserError(f"t, x, y and p must be lists of one length, not {sorted(shapes)}.")
    if not shape[0]:
        raise UserError("It holds no events.")
    return shape[0]


def _fact(arrays: Arrays, path: str, name: str) -> list[Any]:
    """The few values stored under `name` on an array, beside it or in any group above."""
    while (array := arrays.get(join(path, name))) is None and path:
        path = dirname(path)
    if array is None or array.shape not in ((), (1,), (2,), (3,)):
        return []
    return np.asarray(array[...]).reshape(-1).tolist()


def _text(values: list[Any]) -> str:
    return "x".join(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)


def _whole(name: str, number: Any) -> int:
    if not isinstance(number, int | float) or not abs(number) <= LATEST_TIME or number % 1:
        raise UserError(f"Its {name} must be a whole number, not {number!r:.40}.")
    return int(number)


def _number(arrays: Arrays, path: str, name: str) -> int | None:
    values = _fact(arrays, path, name)
    return _whole(name, values[0]) if len(values) == 1 else None


def _sensor(
    arrays: Arrays, path: str, x: NDArray, y: NDArray, given: Sensor | None
) -> Sensor | None:
    width, height = (_number(arrays, path, name) for name in ("width", "height"))
    if width is not None and height is not None:
        return parse_sensor((width, height))
    for name in _SIZES:
        values = _fact(arrays, path, name)
        if len(values) > 1:
            # Producers disagree on the order of the sides. tonic adds the number of polarities.
            *_, short, long = sorted(_whole(name, value) for value in values)
            return orient(parse_sensor((long, short)), x, y, given)
        if (values and name == "geometry") or re.fullmatch(r"\d+x\d+", _text(values)):
            return parse_sensor(_text(values))
    return None

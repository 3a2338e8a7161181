"""A reader for each format of recording."""

import logging
from collections.abc import Callable
from pathlib import Path

from eas_neuro.errors import UserError, unknown
from eas_neuro.events.columns import NANOSECONDS
from eas_neuro.events.formats.atis import AtisReader
from eas_neuro.events.formats.dat import DatReader
from eas_neuro.events.formats.evt import EvtReader
from eas_neuro.events.formats.hdf5 import Hdf5Reader
from eas_neuro.events.formats.npy import NumpyReader
from eas_neuro.events.formats.packets import AedatReader, EventStreamReader
from eas_neuro.events.formats.reader import FileReader
from eas_neuro.events.formats.text import TextReader

log = logging.getLogger(__name__)

# Formats whose times are in microseconds by definition, and those that leave the unit open.
_CAMERA_FORMATS: dict[str, Callable[[Path], FileReader]] = {
    ".dat": DatReader,
    ".raw": EvtReader,
    ".aedat4": AedatReader,
    ".aedat": AedatReader,
    ".es": EventStreamReader,
    ".bin": AtisReader,
}
_TABLE_FORMATS: dict[str, Callable[[Path, str | None], FileReader]] = {
    ".h5": Hdf5Reader,
    ".hdf5": Hdf5Reader,
    ".npy": NumpyReader,
    ".npz": NumpyReader,
    ".csv": TextReader,
    ".tsv": TextReader,
    ".txt": TextReader,
}


def open_reader(path: Path, time_unit: str | None) -> FileReader:
    suffix, unit = path.suffix.lower(), time_unit and time_unit.lower()
    if unit and unit not in NANOSECONDS:
        raise unknown("time unit", unit, NANOSECONDS)
    size = path.stat().st_size
    if not path.is_file():
        raise UserError("A recording must be a regular file.")
    if suffix not in _CAMERA_FORMATS | _TABLE_FORMATS:
        known = ", ".join(_CAMERA_FORMATS | _TABLE_FORMATS)
        raise UserError(f"Its format is unknown. A recording's name ends in one of {known}.")
    if not size:
        raise UserError("The file is empty.")
    if suffix in _TABLE_FORMATS:
        return _TABLE_FORMATS[suffix](path, unit)
    if unit and unit != "us":
        log.warning(f"{path.name}: this format is always in microseconds, so {unit} is not used.")
    return _CAMERA_FORMATS[suffix](path)

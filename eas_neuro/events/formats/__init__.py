"""A reader for each format of recording."""

from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.formats.dat import DatReader
from eas_neuro.events.formats.reader import Reader


def open_reader(path: Path, time_unit: str | None) -> Reader:
    if path.suffix.lower() != ".dat":
        raise UserError("Its format is unknown.")
    return DatReader(path)

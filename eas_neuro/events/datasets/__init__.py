"""Data sets, recognised by their layout."""

from os import PathLike
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import parse_sensor
from eas_neuro.events.datasets import prophesee
from eas_neuro.events.datasets.split import Split
from eas_neuro.events.recording import Recording, open_recording


def open_split(folder: str | PathLike[str], sensor: str | tuple[int, int] | None = None) -> Split:
    """Open one part of a data set, such as DATA/train or DATA/val."""
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    if prophesee.holds(folder):
        return prophesee.open_split(folder, parse_sensor(sensor) if sensor else None)
    raise UserError(f"{folder} holds no labelled recordings.")


def open_source(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
) -> Recording | Split:
    """Open a recording or a split."""
    if Path(path).is_dir():
        return open_split(path, sensor)
    return open_recording(path, sensor, time_unit)

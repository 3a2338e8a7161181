"""Data sets, recognised by their layout."""

from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, parse_sensor
from eas_neuro.events.datasets import caltech, prophesee, rvt
from eas_neuro.events.datasets.split import Split
from eas_neuro.events.formats import is_recording
from eas_neuro.events.recording import Recording, open_recording


def open_split(folder: str | PathLike[str], sensor: str | tuple[int, int] | None = None) -> Split:
    """Open one part of a data set, such as DATA/val. N-Caltech101 needs no such folder."""
    # Absolute, because a cluster's workers start in other folders.
    folder = Path(folder).absolute()
    split = _open(folder, parse_sensor(sensor) if sensor else None)
    if not len(split):
        raise UserError(f"{folder} holds no labelled windows.")
    return split


def open_source(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    **options: Any,
) -> Recording | Split:
    """Open a recording or a split."""
    if (Path(path).is_dir() and not is_recording(Path(path))) or caltech.holds(Path(path)):
        return open_split(path, sensor)
    return open_recording(path, sensor, time_unit, **options)


def _open(folder: Path, sensor: Sensor | None) -> Split:
    if caltech.holds(folder):
        return caltech.open_split(folder)
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    if prophesee.holds(folder):
        return prophesee.open_split(folder, sensor)
    if rvt.holds(folder):
        return rvt.open_split(folder)
    if parts := [
        str(path) for name in ("train", "val", "test") if (path := folder / name).is_dir()
    ]:
        raise UserError(f"{folder} is a whole data set. Choose one split: {', '.join(parts)}.")
    raise UserError(
        f"{folder} holds no labelled recordings: neither NAME_td.dat with NAME_bbox.npy, nor "
        "RVT's NAME/labels_v2, nor a Caltech101 folder."
    )

"""Data sets, recognised by their layout."""

from collections.abc import Container
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypedDict

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import GEN4_SENSOR, parse_sensor
from eas_neuro.events.datasets import caltech, class_folders, prophesee, rvt, unlabelled
from eas_neuro.events.datasets.folders import find_splits, named_splits
from eas_neuro.events.datasets.published import Stated, suited_sets
from eas_neuro.events.datasets.split import Split
from eas_neuro.events.formats import is_recording
from eas_neuro.events.recording import ClockName, Recording, open_file, open_recording
from eas_neuro.events.spec import InputSpec

__all__ = [
    "find_splits",
    "has_labels",
    "open_for_training",
    "open_source",
    "open_split",
    "open_unlabelled",
]


class _Options(TypedDict):
    sensor: str | tuple[int, int] | None
    time_unit: str | None
    camera: str | None
    swap_xy: bool
    clock: ClockName | None


def open_split(
    folder: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    *,
    camera: str | None = None,
    swap_xy: bool = False,
    clock: ClockName | None = None,
    settings: InputSpec | None = None,
) -> Split:
    """Open one part of a labelled data set, such as DATA/val.

    Args:
        folder: Recordings beside their boxes, a folder for each class, or RVT's histograms. For
            N-Caltech101 it is DATA/train or DATA/val, which need not exist.
        sensor: The camera's size, as "WIDTHxHEIGHT" or a pair, for files that state none.
        time_unit: s, ms, us or ns, for formats that leave the unit of their times open.
        camera: Which of a file's several cameras to read. The default is the left one.
        swap_xy: Whether the files' x is the row.
        clock: The clock that the labels of RAW files are on: "camera", or "metavision", which
            starts near zero. The default is the only one that they fit.
        settings: The input specification of the model that will run on it. It stands in for a size
            that nothing else gives, and tells a published set from a user's own.

    Returns:
        The split, whose `frames` are its labelled windows.

    Raises:
        UserError: If the folder has no such layout, a file is damaged, the labels do not fit their
            recordings, or their clock is unclear.
    """
    options = _Options(
        sensor=sensor, time_unit=time_unit, camera=camera, swap_xy=swap_xy, clock=clock
    )
    suited = settings.published_sets if settings else suited_sets({})
    return _open(Path(folder), options, settings, suited)


def open_for_training(
    folder: Path,
    stated: Stated,
    *,
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    camera: str | None = None,
    swap_xy: bool = False,
    clock: ClockName | None = None,
) -> Split:
    """Open a split for a model that is yet to be made.

    `stated` holds those of the model's settings that are known so far. The other arguments, the
    result and the errors are those of `open_split`.
    """
    options = _Options(
        sensor=sensor, time_unit=time_unit, camera=camera, swap_xy=swap_xy, clock=clock
    )
    # A sensor's size alone does not make a set 1Mpx, as RVT's histograms do.
    usual = {} if rvt.holds(folder) else {"data_name": "gen1"}
    return _open(folder, options, None, suited_sets({**usual, **stated}))


def has_labels(folder: Path) -> bool:
    """Whether a folder is laid out as a split with boxes or with classes. No file is opened."""
    if caltech.holds(folder):
        return True
    return folder.is_dir() and bool(
        prophesee.label_files(folder) or rvt.holds(folder) or class_folders.holds(folder)
    )


def open_unlabelled(
    path: Path,
    settings: InputSpec,
    class_names: tuple[str, ...],
    *,
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    camera: str | None = None,
    swap_xy: bool = False,
    clock: ClockName | None = None,
) -> Split:
    """Open a recording, or a folder of them, as a split whose windows have no labels.

    `class_names` are those of the model that will label it. The other arguments and the errors are
    those of `open_recording`.
    """
    options = _Options(
        sensor=sensor, time_unit=time_unit, camera=camera, swap_xy=swap_xy, clock=clock
    )
    opener = partial(open_recording, **options, settings=settings)
    split = unlabelled.open_split(path.absolute(), opener, settings, class_names)
    return replace(split, options=options)


def open_source(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    *,
    camera: str | None = None,
    swap_xy: bool = False,
    clock: ClockName | None = None,
    settings: InputSpec | None = None,
) -> Recording | Split:
    """Open a recording or a split, whichever the path is.

    Args:
        path: A recording, or one split of a data set.
        sensor: The camera's size, as "WIDTHxHEIGHT" or a pair, for files that state none.
        time_unit: s, ms, us or ns, for formats that leave the unit of their times open.
        camera: Which of a file's several cameras to read. The default is the left one.
        swap_xy: Whether x is the row.
        clock: "camera" or "metavision", for RAW files. See `open_recording` and `open_split`.
        settings: The input specification of the model that will run on it.

    Returns:
        A `Recording` or a `Split`. Both give their windows with `frames`.

    Raises:
        UserError: If the path is neither, or `open_recording` or `open_split` refuses it.
    """
    path = Path(path)
    is_split = caltech.holds(path) or (path.is_dir() and not is_recording(path))
    return (open_split if is_split else open_recording)(
        path, sensor, time_unit, camera=camera, swap_xy=swap_xy, clock=clock, settings=settings
    )


def _open(
    folder: Path, options: _Options, settings: InputSpec | None, suited: Container[str]
) -> Split:
    # Absolute, because a cluster's workers start in other folders.
    folder = folder.absolute()
    opener = partial(open_recording, **options, settings=settings)
    if caltech.holds(folder):
        split = _without_options(caltech.open_split(folder), options, "N-Caltech101")
    elif not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    elif prophesee.holds(folder):
        split = prophesee.open_split(folder, opener, suited, options["clock"], settings)
    elif rvt.holds(folder):
        split = _without_options(rvt.open_split(folder, suited), options, "RVT's histograms")
    elif class_folders.holds(folder):
        split = class_folders.open_split(
            folder, partial(open_file, in_memory=True, **options), settings
        )
    else:
        raise _no_split(folder)
    if not len(split):
        raise UserError(f"{folder} holds no labelled windows.")
    return replace(split, options=options, reopen=partial(open_split, folder, **options))


def _without_options(split: Split, options: _Options, layout: str) -> Split:
    """Refuse reading options for a layout that fixes all that they could say."""
    for name, value in options.items():
        if value and name != "sensor":
            raise UserError(f"--{name.replace('_', '-')} does not apply to {layout}.")
    # RVT halves 1Mpx, and either size describes it.
    sizes = split.sensor, *([GEN4_SENSOR] if split.sensor == rvt.SENSOR else [])
    if options["sensor"] and parse_sensor(options["sensor"]) not in sizes:
        raise UserError(f"--sensor does not apply to {layout}, whose size is {split.sensor}.")
    return split


def _no_split(folder: Path) -> UserError:
    if splits := ", ".join(map(str, named_splits(folder))):
        return UserError(f"{folder} is a whole data set. Choose one split: {splits}.")
    return UserError(
        f"{folder} holds no labelled recordings: neither NAME_bbox.npy beside a recording such as "
        "NAME_td.dat, nor only a folder of recordings for each class, nor RVT's NAME/labels_v2, "
        "nor a Caltech101 folder."
    )

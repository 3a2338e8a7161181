"""Data sets, recognised by their layout."""

from collections.abc import Container
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro.errors import UserError
from eas_neuro.events.datasets import caltech, prophesee, rvt, unlabelled
from eas_neuro.events.datasets.published import Stated, suited_sets
from eas_neuro.events.datasets.split import Split
from eas_neuro.events.formats import is_recording
from eas_neuro.events.recording import Recording, open_recording
from eas_neuro.events.spec import InputSpec


def open_split(
    folder: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    *,
    camera: str | None = None,
    swap_xy: bool = False,
    settings: InputSpec | None = None,
) -> Split:
    """Open one part of a data set, such as DATA/val. N-Caltech101 needs no such folder.

    The options are `open_recording`'s. `settings` are those of the model that will run on it, and
    also tell a published set from a user's own.
    """
    options = {"sensor": sensor, "time_unit": time_unit, "camera": camera, "swap_xy": swap_xy}
    suited = settings.published_sets if settings else suited_sets({})
    return _open(Path(folder), options, settings, suited)


def open_for_training(folder: Path, stated: Stated, **options: Any) -> Split:
    """Open a split for a model that is yet to be made, of whose settings only some are `stated`."""
    # A sensor's size alone does not make a set 1Mpx, as RVT's histograms do.
    usual = {} if rvt.holds(folder) else {"data_name": "gen1"}
    return _open(folder, options, None, suited_sets({**usual, **stated}))


def has_labels(folder: Path) -> bool:
    """Whether it is laid out as a split with labels. No file is opened."""
    if caltech.holds(folder):
        return True
    return folder.is_dir() and bool(prophesee.label_files(folder) or rvt.holds(folder))


def open_unlabelled(
    path: Path, settings: InputSpec, class_names: tuple[str, ...], **options: Any
) -> Split:
    """Open a recording, or a folder of them, as a split whose windows have no labels."""
    opener = partial(open_recording, **options, settings=settings)
    return unlabelled.open_split(path.absolute(), opener, settings, class_names)


def open_source(
    path: str | PathLike[str],
    sensor: str | tuple[int, int] | None = None,
    time_unit: str | None = None,
    **options: Any,
) -> Recording | Split:
    """Open a recording or a split, with the options of `open_recording`."""
    path = Path(path)
    is_split = caltech.holds(path) or (path.is_dir() and not is_recording(path))
    return (open_split if is_split else open_recording)(path, sensor, time_unit, **options)


def _open(
    folder: Path, options: dict[str, Any], settings: InputSpec | None, suited: Container[str]
) -> Split:
    # Absolute, because a cluster's workers start in other folders.
    folder = folder.absolute()
    if caltech.holds(folder):
        _refuse_options(options, "N-Caltech101")
        split = caltech.open_split(folder)
    elif not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    elif prophesee.holds(folder):
        opener = partial(open_recording, **options, settings=settings)
        split = prophesee.open_split(folder, opener, suited)
    elif rvt.holds(folder):
        _refuse_options(options, "RVT's histograms")
        split = rvt.open_split(folder, suited)
    else:
        raise _no_split(folder)
    if not len(split):
        raise UserError(f"{folder} holds no labelled windows.")
    return replace(split, options=options, reopen=partial(open_split, folder, **options))


def _refuse_options(options: dict[str, Any], layout: str) -> None:
    for name in ("time_unit", "camera", "swap_xy"):
        if options.get(name):
            raise UserError(f"--{name.replace('_', '-')} does not apply to {layout}.")


def _no_split(folder: Path) -> UserError:
    parts = [str(path) for name in ("train", "val", "test") if (path := folder / name).is_dir()]
    if parts:
        return UserError(f"{folder} is a whole data set. Choose one split: {', '.join(parts)}.")
    return UserError(
        f"{folder} holds no labelled recordings: neither NAME_bbox.npy beside a recording such as "
        "NAME_td.dat, nor RVT's NAME/labels_v2, nor a Caltech101 folder."
    )

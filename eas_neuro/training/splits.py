"""Finding a data set's splits, and making sure that held-out windows are not training windows."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha1
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from eas_neuro.display import counted
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Split, find_splits
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets import caltech
from eas_neuro.events.datasets.folders import subfolders, visible
from eas_neuro.events.datasets.split import LabelledRecording
from eas_neuro.events.formats import is_recording
from eas_neuro.events.recording import ClockName

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
# Beside a test split, val only shows progress. A class's files often come scene by scene, so a
# whole tenth could keep a kind of scene from the classifier.
_SHARE_OF_A_CLASS_BESIDE_TEST = 0.02
# Two recordings are one if this many of their first events have the same pixels. Times and
# polarities are left out, since converters change them. A few hot pixels prove nothing.
_COMPARED_EVENTS, _FEWEST_PIXELS = 256, 16


class ReadingOptions(TypedDict, total=False):
    """How to read recordings whose files leave something open. `open_recording` describes each."""

    sensor: str | tuple[int, int] | None
    time_unit: str | None
    camera: str | None
    swap_xy: bool
    clock: ClockName | None


class Splits(NamedTuple):
    """The parts of a data set.

    Attributes:
        train: The windows to learn from.
        val: The windows that are scored during training.
        test: Those of the test folder, if there is one and it was asked for.
        val_is_from_train: Whether there is no val folder, so that the end of train stands for it.
    """

    train: Split
    val: Split
    test: Split | None
    val_is_from_train: bool


def split_folders(data: Path) -> dict[str, Path]:
    """The folders of train, val and test, as far as they exist. Without any, all of it is train."""
    if caltech.holds(data):  # N-Caltech101 has train and val without such folders.
        return {name: data / name for name in ("train", "val")}
    if not data.exists():
        raise UserError(f"There is no file or folder {data}.")
    folders = find_splits(data)
    if folders and "train" not in folders:
        raise UserError(f"{data} has the split {min(folders.values()).name}, but no train split.")
    return folders or {"train": data}


def open_splits(
    data: Path,
    open_split: Callable[[Path], Split],
    spec_for: Callable[[Split], InputSpec],
    for_comparison: bool,
) -> Splits:
    """Open a data set. Without a val split, hold out windows that share no event with the rest.

    Args:
        data: The data set's folder, one split, or one recording.
        open_split: Opens one split.
        spec_for: Gives the input specification of a model for this train split.
        for_comparison: Whether the final score is to be one of unseen windows. The test split is
            then opened too, and both it and val go without the recordings that train has.

    Raises:
        UserError: A split cannot be read, only repeats train, or is too short to divide.
    """
    folders = split_folders(data)
    opened = {k: open_split(x) for k, x in folders.items() if for_comparison or k != "test"}
    _name_unused(data, folders, opened)
    train, spec = opened["train"], spec_for(opened["train"])
    held = {name: split for name, split in opened.items() if name != "train"}
    if "val" in held and not for_comparison:
        return Splits(train, held["val"], None, False)
    marks = [_signature(recording, spec) for recording in train.recordings]
    held = {name: _without(split, set(marks), spec) for name, split in held.items()}
    if "val" in held:
        return Splits(train, held["val"], held.get("test"), False)
    is_brief = "test" in held and train.task == "classification"
    share = _SHARE_OF_A_CLASS_BESIDE_TEST if is_brief else _HELD_OUT_SHARE
    train, val = _hold_out(_distinct(train, marks), spec, share)
    return Splits(train, replace(val, name=f"the end of {val.name}"), held.get("test"), True)


def class_names(*splits: Split) -> tuple[str, ...]:
    """The names of the classes of these splits, of which some may lack the last ones."""
    names = max((split.class_names for split in splits), key=len)
    if any(split.class_names != names[: len(split.class_names)] for split in splits):
        raise UserError(
            "The data set's splits name their classes differently. Give them the same class "
            "folders, or list all classes in one classes.txt."
        )
    return names


def recordings_under(path: Path) -> list[Path]:
    """The recording at this path, or all of those in this folder and its subfolders."""
    if not path.is_dir() or is_recording(path):
        return [path]
    # Tables of text are recordings too, but these are not.
    own = [x for x in visible(path) if is_recording(x) and not _is_note_or_labels(x)]
    inner = (x for x in subfolders(path) if not path.resolve().is_relative_to(x.resolve()))
    return own + [x for folder in inner for x in recordings_under(folder)]


def _is_note_or_labels(path: Path) -> bool:
    return path.name.lower().endswith(("_bbox.npy", "classes.txt", "readme.txt", "license.txt"))


def _name_unused(data: Path, folders: Mapping[str, Path], opened: Mapping[str, Split]) -> None:
    """Say which folders hold recordings that belong to no split, or that their split omits."""
    if caltech.holds(data):
        return
    used = {parent for x in opened.values() for file in x.files for parent in file.parents}
    used |= {path.absolute() for path in folders.values()}
    for folder in dict.fromkeys([data, *(folders[name] for name in opened)]):
        for other in subfolders(folder):
            if other.absolute() not in used and (left := recordings_under(other)):
                log.warning(
                    f"{other} is not used: it holds {counted(len(left), 'recording')}, and is not "
                    "a split. To train on it, move its files into the train folder."
                )


def _signature(recording: LabelledRecording, spec: InputSpec) -> bytes | None:
    """What a recording shares with its copies and conversions, unless too little happens in it."""
    if not len(recording):
        return None
    frame = recording.frame(0, spec)
    if frame.events is None:
        bins = frame.sensor_bins()
        return sha1(bins.tobytes()).digest() if bins.any() else None
    first = frame.events[:_COMPARED_EVENTS]
    pixels = np.sort(first["y"].astype(np.int64) << 16 | first["x"])
    distinct = np.count_nonzero(np.diff(pixels)) + 1
    return sha1(pixels.tobytes()).digest() if distinct >= _FEWEST_PIXELS else None


def _without(split: Split, trained: set[bytes | None], spec: InputSpec) -> Split:
    """A held-out split without the recordings that train has too."""
    known = trained - {None}
    copies = [x for x in split.recordings if _signature(x, spec) in known]
    if len(copies) == len(split.recordings):
        raise UserError(
            f"Every recording of {split.folder} is in train too, so it cannot score the model. "
            "Give it other recordings, or remove it to hold out the end of train."
        )
    return _leaving_out(split, copies, "train has the same events")


def _distinct(split: Split, marks: Sequence[bytes | None]) -> Split:
    """A split with only the longest of the recordings that have the same events."""
    alike: dict[bytes, list[LabelledRecording]] = defaultdict(list)
    for mark, recording in zip(marks, split.recordings, strict=True):
        if mark:
            alike[mark].append(recording)
    copies = [x for group in alike.values() for x in sorted(group, key=len, reverse=True)[1:]]
    return _leaving_out(split, copies, "another of its recordings has the same events")


def _leaving_out(split: Split, copies: Sequence[LabelledRecording], reason: str) -> Split:
    if not copies:
        return split
    more = f" and {len(copies) - 1:,} more" if copies[1:] else ""
    log.info(f"{split.name} goes without {copies[0].name}{more}, since {reason}.")
    left_out = set(map(id, copies))
    kept = [recording for recording in split.recordings if id(recording) not in left_out]
    return replace(split, recordings=kept, reopen=None)


def _hold_out(split: Split, spec: InputSpec, share: float) -> tuple[Split, Split]:
    """Divide a split into its first windows and its last, class by class if it lists them so."""
    train: list[int] = []
    val: list[int] = []
    for run in _runs_of_one_class(split):
        first = kept = run.start + int(len(run) * (1 - share))
        starts = list(accumulate(map(len, split.recordings), initial=0))
        own = max(start for start in starts if start <= first)
        # Earlier windows of the same recording may share events with the first held-out one.
        start = window_start(split.frame(first, spec).time, spec)
        while kept > own and split.frame(kept - 1, spec).time > start:
            kept -= 1
        if kept == run.start:
            raise UserError(
                f"{split.folder} is too short to train on one part and score on another."
            )
        train += range(run.start, kept)
        val += range(first, run.stop)
    return split.subset(train), split.subset(val)


def _runs_of_one_class(split: Split) -> Iterable[range]:
    """The indices of each class's samples, or else all of the split's indices."""
    classes = np.array([getattr(recording, "class_id", -1) for recording in split.recordings])
    if classes[0] < 0:
        return [range(len(split))]
    cuts = [0, *(np.flatnonzero(np.diff(classes)) + 1).tolist(), len(split)]
    return map(range, cuts, cuts[1:])

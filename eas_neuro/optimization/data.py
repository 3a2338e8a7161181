"""The windows that a student learns from and is scored on, with labels or with the teacher's."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.events import CLASSES_FILE, InputSpec, Split
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets import caltech, has_labels, open_split, open_unlabelled
from eas_neuro.optimization import teacher as teaching
from eas_neuro.training.plan import class_names
from eas_neuro.training.process_group import ProcessGroup

log = logging.getLogger(__name__)

_SPLITS = "train", "val", "test"
_MOST_HELD_OUT = 2000
_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Data:
    """`model_labelled` holds the splits whose labels are the teacher's."""

    train: Split
    val: Split
    held_out: Split
    class_names: tuple[str, ...]
    model_labelled: Sequence[Split]
    soft_classes: Callable[[], Mapping[int, NDArray]]

    def has_labels(self, split: Split) -> bool:
        return not any(split is other for other in self.model_labelled)


def open_data(
    path: Path, teacher: Bundle, windows: int, reading: Mapping[str, Any], group: ProcessGroup
) -> Data:
    """`path` is a data set, a folder of recordings, or one. The teacher runs `windows` of it."""
    settings, classes = teacher.input, teacher.task.labels
    splits, labelled = _open_splits(path, settings, classes, reading)
    names = _check_classes([splits[name] for name in labelled], classes, path)
    found: dict[int, tuple[NDArray, NDArray]] = {}
    for name, split in splits.items():
        if name != "train":
            splits[name] = split = split.subset(split.spread(_MOST_HELD_OUT))
        if name not in labelled:
            splits[name], detections = _model_labelled(split, teacher, windows, group)
            found = detections if name == "train" else found

    @cache
    def soft_classes() -> dict[int, NDArray]:
        train = splits["train"]
        pairs = found or teaching.detect(teacher, train, train.spread(windows), group)
        return {index: teaching.soft_classes(*pair, len(classes)) for index, pair in pairs.items()}

    model_labelled = [split for name, split in splits.items() if name not in labelled]
    held_out = splits.get("test", splits["val"])
    return Data(splits["train"], splits["val"], held_out, names, model_labelled, soft_classes)


def _open_splits(
    path: Path, settings: InputSpec, classes: tuple[str, ...], reading: Mapping[str, Any]
) -> tuple[dict[str, Split], list[str]]:
    """Train, val and perhaps test, and the names of those that have labels."""
    # N-Caltech101 has train and val without such folders.
    names = ["train", "val"] if caltech.holds(path) else [x for x in _SPLITS if (path / x).is_dir()]
    folders = {name: path / name for name in ("train", *names)} if names else {"train": path}
    labelled = [name for name, folder in folders.items() if has_labels(folder)]
    splits = {
        name: open_split(x, settings=settings, **reading)
        if name in labelled
        else open_unlabelled(x, settings, classes, **reading)
        for name, x in folders.items()
    }
    if "val" not in splits:
        splits["train"], splits["val"] = _hold_out(splits["train"], settings)
        labelled += ["val"] * ("train" in labelled)
    return splits, labelled


def _hold_out(split: Split, settings: InputSpec) -> tuple[Split, Split]:
    """The first windows and the last. Those between, which would share events, are in neither."""
    first = kept = int(len(split) * (1 - _HELD_OUT_SHARE))
    end = split.frame(first, settings).time
    start = window_start(end, settings) if settings.window else end  # Else each is a recording.
    while kept and start < split.frame(kept - 1, settings).time < end:
        kept -= 1
    if not kept:
        raise UserError(f"{split.folder} is too short to train on one part and score on another.")
    val = replace(split.subset(range(first, len(split))), name=f"the end of {split.name}")
    return split.subset(range(kept)), val


def _check_classes(
    splits: Sequence[Split], classes: tuple[str, ...], path: Path
) -> tuple[str, ...]:
    """The classes' names: the teacher's, or else the data's."""
    named = () if classes == tuple(map(str, range(len(classes)))) else classes
    if not splits:
        return named
    theirs = class_names(*splits)
    numbered = theirs == tuple(map(str, range(len(theirs))))
    if len(theirs) != len(classes):
        raise UserError(
            f"{path} has {len(theirs)} classes, and the teacher has {len(classes)}. "
            f"If some have no labels, name them all in {CLASSES_FILE}. To learn other classes, "
            "use train --model one-chip."
        )
    if numbered or not named:
        return named or (() if numbered else theirs)
    if list(map(str.casefold, theirs)) != list(map(str.casefold, named)):
        raise UserError(
            f"{path} has the classes {','.join(theirs):.200}, and the teacher has "
            f"{','.join(named):.200}. If only the names differ, and not the order, "
            "give the data's with --set class_names=A,B,..."
        )
    return named


def _model_labelled(
    split: Split, teacher: Bundle, windows: int, group: ProcessGroup
) -> tuple[Split, dict[int, tuple[NDArray, NDArray]]]:
    """Up to that many windows with the teacher's labels, and each one's labels and boxes."""
    if group.leads:
        log.info(f"{split.name} has no labels, so the teacher's confident boxes stand for them.")
    indices = split.spread(windows)
    found = teaching.detect(teacher, split, indices, group)
    pairs = [(teaching.as_labels(found[index][1]), found[index][1]) for index in indices]
    if not any(len(labels) for labels, _ in pairs):
        raise UserError(
            f"The teacher finds nothing in {split.name} with a confidence of {defaults.CONFIDENT} "
            "or more. Give recordings of what it detects, or add labels."
        )
    return split.subset(indices, [labels for labels, _ in pairs]), dict(enumerate(pairs))

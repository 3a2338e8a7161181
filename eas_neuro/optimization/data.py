"""The windows that a student learns from and is scored on, with labels or with a teacher's."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events import CLASSES_FILE, InputSpec, Split, open_recording
from eas_neuro.events.datasets import class_folders, has_labels, open_for_training, open_split
from eas_neuro.events.datasets.prophesee import common_sensor, is_label_file
from eas_neuro.events.datasets.published import Identity
from eas_neuro.models import resolve
from eas_neuro.optimization import teacher as teaching
from eas_neuro.optimization.teacher import Found, Teacher
from eas_neuro.training.plan import data_settings
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.splits import ReadingOptions, open_splits, recordings_under

log = logging.getLogger(__name__)

# The most windows that are scored, by the task of their labels. A sample of a class is small.
_MOST_HELD_OUT = {"detection": 2000, "classification": 10_000}
# Without a teacher's bins, a window has one for this many ms. Two still show which way things move.
_BIN_MS, _BINS = 50, (2, 8)
_SURVEYED_SAMPLES = 64
# Samples are crops if half of them are narrower than this share of the widest.
_CROPPED = 0.8
_USUAL_LENGTH_QUANTILE = 0.9


@dataclass(frozen=True)
class StudentData:
    """A data set in which every window has labels: its own, or else a teacher's.

    Attributes:
        train: The windows to learn from.
        val: Those that are scored during training.
        held_out: Those of the final comparison.
        settings: The student's settings that the data and the teacher decide.
        spec: An input specification with the student's window, before its size is chosen.
        model_labelled: The names, of those three, of the splits whose labels are the teacher's.
        held_out_is_from_train: Whether there is neither val nor test, so that the end of train is
            held out.
        found: The teacher's boxes for the training windows, if they have been needed already.
    """

    train: Split
    val: Split
    held_out: Split
    settings: dict[str, Any]
    spec: InputSpec
    model_labelled: frozenset[str]
    held_out_is_from_train: bool
    found: Found | None = None

    def soft_classes(self, teacher: Teacher, most: int, group: ProcessGroup) -> dict[int, NDArray]:
        """The teacher's class probabilities for the labels of up to so many training windows."""
        if (count := self.settings["num_classes"]) == 1 or not teacher.gives_boxes:
            return {}
        found = self.found or teacher.detect(self.train, self.train.spread(most), group)
        return {index: teaching.soft_classes(*pair, count) for index, pair in found.items()}


def open_data(
    path: Path,
    teacher: Teacher | None,
    given: Mapping[str, Any],
    windows: int,
    reading: ReadingOptions,
    group: ProcessGroup,
) -> StudentData:
    """Open the data, and let the teacher label the splits that have no labels.

    Args:
        path: A data set, a folder of recordings, or one recording.
        teacher: The teacher, if there is one.
        given: The user's settings for the student.
        windows: The most windows of a split that the teacher labels.
        reading: How to read the recordings.
        group: The processes, which share the teacher's work.

    Raises:
        UserError: The data cannot be read, has neither labels nor a teacher, or does not suit it.
    """
    inherited, unlabelled = teacher.inherited_settings if teacher else {}, set[Path]()

    def spec_for(split: Split | None = None) -> InputSpec:
        if split and split.task == "classification" and "centred" not in inherited:
            inherited.update(_sample_settings(split))
        task = split.task if split else "detection"
        layers = {"the student": {"architecture": "chain", "task": task, "class_names": ()}}
        timing = {key: value for key, value in given.items() if key in InputSpec.model_fields}
        return resolve({**layers, "--set": timing, "the teacher": inherited})[0].input

    def open_one(folder: Path) -> Split:
        detects = bool(teacher and teacher.gives_boxes)
        if has_labels(folder) and not (detects and _is_only_subfolders(folder)):
            if teacher and teacher.bundle:
                return open_split(folder, **reading, settings=teacher.bundle.input)
            return open_for_training(folder, {}, **reading)
        if not (teacher and detects):
            raise UserError(
                f"{folder} has no labels: neither NAME_bbox.npy beside its recordings, nor a "
                "folder for each class. Without labels, give a detector as the teacher: "
                "optimize CHECKPOINT DATA, or --teacher-boxes FOLDER."
            )
        unlabelled.add(folder.absolute())
        return _open_unlabelled(folder, teacher, spec_for(), reading)

    train, val, test, is_cut = open_splits(path, open_one, spec_for, for_comparison=True)
    splits = {"train": train, "val": val} | ({"held_out": test} if test else {})
    labelled = [split for split in splits.values() if split.folder not in unlabelled]
    settings = inherited | data_settings(*labelled or [train]) | {"sensor": tuple(train.sensor)}
    if teacher:
        settings |= _shared_classes(teacher, labelled, path)
        settings |= {key: inherited[key] for key in inherited.keys() & {"data_name"}}
    if "Tm" not in settings and (window := spec_for(train).window):
        settings["Tm"] = int(np.clip(round(-window / _BIN_MS), *_BINS))
    found, model_labelled = {}, {name for name, x in splits.items() if x.folder in unlabelled}
    for name, split in splits.items():
        if name != "train":
            splits[name] = split = split.subset(split.spread(_MOST_HELD_OUT[split.task]))
        if name in model_labelled:
            assert teacher
            splits[name], found[name] = _model_labelled(split, teacher, windows, group)
    if not test and "val" in model_labelled:
        model_labelled.add("held_out")
    parts = splits["train"], splits["val"], splits.get("held_out", splits["val"])
    is_from_train = is_cut and not test
    return StudentData(
        *parts,
        settings,
        spec_for(train),
        frozenset(model_labelled),
        is_from_train,
        found.get("train"),
    )


def _is_only_subfolders(folder: Path) -> bool:
    """Whether only its subfolders make it look labelled. To a detector they are no classes."""
    return folder.is_dir() and class_folders.holds(folder)


def _open_unlabelled(
    path: Path, teacher: Teacher, spec: InputSpec, reading: ReadingOptions
) -> Split:
    """Open a recording, or all of those in a folder and its subfolders."""
    if labels := next((x for x in path.rglob("[!.]*") if is_label_file(x.name)), None):
        raise UserError(
            f"{labels} is in a subfolder, where labels are not read. Move the recordings and "
            f"their labels into {path}, or into its folders train, val and test."
        )
    if not (files := recordings_under(path.absolute())):
        raise UserError(f"{path} holds neither recordings, nor train and val folders.")
    reader = teacher.bundle.input if teacher.bundle else spec
    recordings = [open_recording(file, **reading, settings=reader) for file in files]
    for recording, file in zip(recordings, files, strict=True):
        recording.name = str(file.relative_to(path.absolute().parent))  # Subfolders repeat names.
    sensor = common_sensor(recordings)
    return Split(
        folder=path.absolute(),
        name=path.resolve().name,
        data_name=spec.data_name,
        identity=Identity(teacher.class_names),
        sensor=sensor,
        sensor_source=recordings[0].sensor_source,
        recordings=[teacher.windows_of(recording, sensor, spec) for recording in recordings],
        options=reading,
    )


def _sample_settings(split: Split) -> dict[str, Any]:
    """For class folders: a window that holds most samples whole, and centring if they are crops."""
    frames = (split.frame(i, InputSpec(window=0)) for i in split.spread(_SURVEYED_SAMPLES))
    samples = [frame.events for frame in frames if frame.events is not None and len(frame.events)]
    if not samples:
        raise UserError(f"The samples in {split.folder} hold no events.")
    length = np.quantile([np.ptp(events["t"]) for events in samples], _USUAL_LENGTH_QUANTILE)
    width = np.median([np.ptp(events["x"]) + 1 for events in samples])
    are_crops = split.sensor_source == "the events" and width < _CROPPED * split.sensor.width
    return {"window": -max(math.ceil(length / 1000), 1), "centred": bool(are_crops)}


def _shared_classes(teacher: Teacher, labelled: Sequence[Split], path: Path) -> dict[str, Any]:
    """The number and the names of the classes, on which the teacher and the labels must agree."""
    ours = teacher.class_names
    named = () if ours == tuple(map(str, range(len(ours)))) else ours
    if not labelled:
        return {"num_classes": len(ours), "class_names": named}
    settings = data_settings(*labelled)
    if teacher.gives_boxes != (settings["task"] == "detection"):
        raise UserError(f"{path} is labelled for {settings['task']}, and the teacher is not.")
    count, theirs = settings["num_classes"], settings.get("class_names", ())
    # Boxes alone cannot show a class that their detector never found.
    if count != len(ours) and (teacher.bundle or named or count < len(ours)):
        raise UserError(
            f"{path} has {count} classes, and the teacher has {len(ours)}. If some have no labels, "
            f"name them all in {CLASSES_FILE}. To learn other classes, leave out the teacher."
        )
    if theirs and named and list(map(str.casefold, theirs)) != list(map(str.casefold, named)):
        raise UserError(
            f"{path} has the classes {','.join(theirs):.200}, and the teacher has "
            f"{','.join(named):.200}. If only the names differ, and not the order, "
            "give the data's with --set class_names=A,B,..."
        )
    return {"num_classes": count, "class_names": named or theirs}


def _model_labelled(
    split: Split, teacher: Teacher, windows: int, group: ProcessGroup
) -> tuple[Split, Found]:
    """Up to that many windows with the teacher's labels, and each one's labels and boxes."""
    if group.leads:
        log.info(f"{split.name} has no labels, so the teacher's confident boxes stand for them.")
    indices = split.spread(windows)
    found = teacher.detect(split, indices, group)
    pairs = [(teaching.as_labels(found[index][1]), found[index][1]) for index in indices]
    if not any(len(labels) for labels, _ in pairs):
        raise UserError(
            f"The teacher finds nothing in {split.name} with a confidence of {defaults.CONFIDENT} "
            "or more. Give recordings of what it detects, or add labels."
        )
    return split.subset(indices, [labels for labels, _ in pairs]), dict(enumerate(pairs))

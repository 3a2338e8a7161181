"""Data sets for classification: SPLIT/CLASS/recording, with one sample in each file."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, trained_sensor
from eas_neuro.events.datasets.classes import CLASSES_FILE, find_classes_file, read_class_names
from eas_neuro.events.datasets.folders import named_splits, natural_order, subfolders, visible
from eas_neuro.events.datasets.prophesee import is_label_file
from eas_neuro.events.datasets.published import Identity
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats import is_recording, is_recording_name
from eas_neuro.events.formats.reader import reading
from eas_neuro.events.formats.ros import is_ros2_bag
from eas_neuro.events.frame import Frame
from eas_neuro.events.notices import each_kind_once, muted
from eas_neuro.events.recording import Recording
from eas_neuro.events.spec import InputSpec
from eas_neuro.limits import MAX_CLASSES

log = logging.getLogger(__name__)

# How many files are read to learn whether a split fits the model's sensor, and how many must fit.
_SURVEYED_FILES, _FITTING_SHARE = 64, 0.75
# Text that people keep beside recordings, whose ending is a recording's too.
_NOTES = re.compile(r"(read_?me|licen[sc]e|classes|notes)\b.*\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class _Shared:
    """What all of a split's samples are read with. `sensor` is for those that give no size."""

    open: Callable[[Path], Recording]
    sensor: Sensor
    sensor_source: str
    said: set[str] = field(default_factory=set)

    def sensor_for(self, settings: InputSpec) -> Sensor:
        """A model's own sensor outranks the events' extent, so that all splits get one scale."""
        trained = trained_sensor(settings) if self.sensor_source == "the events" else None
        return trained if trained and _covers(trained, self.sensor) else self.sensor


class ClassSample(LabelledRecording):
    """One file of a class folder. It has one frame, and is not opened until that is asked for."""

    def __init__(self, folder: Path, name: str, class_id: int, shared: _Shared) -> None:
        self.name, self.class_id, self.sensor = name, class_id, shared.sensor
        self._folder, self._shared = folder, shared

    @property
    def files(self) -> list[Path]:  # type: ignore[override]
        path = self._folder / self.name
        return sorted(path.iterdir()) if path.is_dir() else [path]

    def __len__(self) -> int:
        return 1

    def frame(self, index: int, settings: InputSpec) -> Frame:
        shared, path = self._shared, self._folder / self.name
        with each_kind_once(shared.said):
            recording = shared.open(path)
            recording.name = str(path)
            recording.assume_sensor(shared.sensor_for(settings), shared.sensor_source)
            return recording.sample(settings, self.class_id)


def holds(folder: Path) -> bool:
    """Whether a folder's recordings are all in subfolders that are not splits. None is opened."""
    classes = subfolders(folder)
    if not classes or len(named_splits(folder)) > min(len(classes) - 1, 1):
        return False  # One class among others may be called "train".
    tables = (".txt", ".csv", ".tsv")
    if any(is_recording(path) and path.suffix.lower() not in tables for path in visible(folder)):
        return False
    for path in classes:
        names = os.listdir(path)  # noqa: PTH208 - it may hold many thousands
        if any(map(is_label_file, names)):
            return False
        if any(map(_is_sample, names)) or any(map(is_ros2_bag, visible(path))):
            return True
    return False


def open_split(
    folder: Path, open_recording: Callable[[Path], Recording], settings: InputSpec | None
) -> Split:
    """List the samples. Their sensor is settled now, from as few of the files as that takes."""
    found = {path.name: _list_class(path) for path in subfolders(folder)}
    identity = _identify(folder, list(found))
    empty = [name for name, samples in found.items() if not samples]
    if empty and len(empty) < len(found) and not identity.index_files:
        raise UserError(
            f"{folder / empty[0]} is empty, and every folder in a split is a class. Remove it, or "
            f"list all classes in order in {CLASSES_FILE}."
        )
    labelled = [
        (name, identity.class_names.index(class_name))
        for class_name, names in found.items()
        for name in names
    ]
    # Alone, a crop's last columns can look like outliers, which they are not on the whole sensor.
    with muted():
        names = [name for name, _ in labelled]
        trained = trained_sensor(settings) if settings else None
        sensor, source = _find_sensor(folder, names, open_recording, trained)
    shared = _Shared(open_recording, sensor, source)
    return Split(
        folder=folder,
        name=folder.resolve().name,
        data_name="gen1",
        identity=identity,
        sensor=sensor,
        sensor_source=source,
        recordings=[ClassSample(folder, name, class_id, shared) for name, class_id in labelled],
        task="classification",
    )


def _is_sample(name: str) -> bool:
    return is_recording_name(name) and not name.startswith(".") and not _NOTES.fullmatch(name)


def _list_class(folder: Path) -> list[str]:
    """A class's samples in natural order, by their paths within the split."""
    samples: list[str] = []
    others: list[str] = []
    for name, is_sample in _walk(folder, folder.name):
        (samples if is_sample else others).append(name)
    if others and not samples:
        raise UserError(
            f"{folder} holds no recordings, only files such as {Path(others[0]).name}. Every "
            "folder in a split is a class, so move it away if it is none."
        )
    if others:
        log.info(f"Left out, as no recordings: {others[0]}, of {len(others):,} in that folder.")
    return sorted(samples, key=natural_order)


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, bool]]:
    """Every visible file under a folder, and whether it is a sample. A ROS 2 bag is one file."""
    with reading(folder), os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        name = f"{prefix}/{entry.name}"
        if not entry.is_dir():
            yield name, _is_sample(entry.name)
        elif is_recording(folder / entry.name):
            yield name, True
        elif not folder.resolve().is_relative_to(Path(entry).resolve()):  # Else a link loops.
            yield from _walk(folder / entry.name, name)


def _identify(folder: Path, folders: Sequence[str]) -> Identity:
    """The classes are the folders, unless a list gives their order and any that are missing."""
    if len(folders) > MAX_CLASSES:
        raise UserError(f"{folder} has {len(folders):,} classes, and the limit is {MAX_CLASSES:,}.")
    if not (classes_file := find_classes_file(folder)):
        return Identity(tuple(folders))
    names = read_class_names(classes_file)
    if unlisted := [name for name in folders if name not in names]:
        raise UserError(
            f"{folder / unlisted[0]} is a class folder that {classes_file} does not name. List "
            "every folder's name there, or remove that file."
        )
    return Identity(names, index_files=(classes_file,))


def _find_sensor(
    folder: Path,
    names: Sequence[str],
    open_recording: Callable[[Path], Recording],
    trained: Sensor | None,
) -> tuple[Sensor, str]:
    """The size from the files or the user, else the model's if it fits, else the events' extent."""
    if not names:
        raise UserError(f"The class folders in {folder} hold no recordings.")

    def opened(some: Sequence[str]) -> Iterator[Recording]:
        for name in some:
            recording = open_recording(folder / name)
            recording.name = str(folder / name)
            yield recording

    def extent(recordings: Iterable[Recording]) -> Sensor:
        widths, heights = zip(*(each.quick_sensor() for each in recordings), strict=True)
        return Sensor(max(widths), max(heights))

    surveyed = list(opened(names[:: -(-len(names) // _SURVEYED_FILES)]))
    for recording in surveyed:
        if recording.stated_sensor:
            return recording.stated_sensor, recording.sensor_source
    # A few files that overflow the model's sensor must not rescale all the others.
    if trained and fmean(_covers(trained, extent([x])) for x in surveyed) >= _FITTING_SHARE:
        return trained, "the model"
    return extent(opened(names)), "the events"


def _covers(sensor: Sensor, other: Sensor) -> bool:
    return other.width <= sensor.width and other.height <= sensor.height

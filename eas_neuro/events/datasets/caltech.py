"""N-Caltech101: a folder of short recordings for each class, with one box in each."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import BOX, CALTECH_SENSOR
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets.checking import check_boxes
from eas_neuro.events.datasets.classes import read_text
from eas_neuro.events.datasets.published import CALTECH, Identity
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats.reader import reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.recording import open_recording
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.timeline import between

SENSOR = CALTECH_SENSOR
_EVENTS, _LABELS, _BACKGROUND = "Caltech101", "Caltech101_annotations", "BACKGROUND_Google"
_PARTS = ("train", "val", "test")
_TRAINING_SHARE = 0.8
# Lists hold the paths of the machine that wrote them, so only the class and the name count.
_LISTED = re.compile(r"([^/\\\s\"',;]+)[/\\]+(image_[^/\\\s]*?\.bin)")


class CaltechRecording(LabelledRecording):
    """One recording, with one frame and one box."""

    sensor = SENSOR

    def __init__(self, root: Path, path: Path, class_id: int) -> None:
        self.name = f"{path.parent.name}/{path.stem}"
        annotation = root / _LABELS / path.parent.name / path.name.replace("image", "annotation")
        if not annotation.is_file():
            raise UserError(f"{path} has no label file {annotation}.")
        self.files = [path, annotation]
        with reading(annotation):
            self.labels = _read_label(annotation, class_id)

    def __len__(self) -> int:
        return 1

    def frame(self, index: int, settings: InputSpec) -> Frame:
        """The one frame. Like the authors', it has the events strictly between its ends."""
        recording = open_recording(self.files[0], SENSOR)
        recording.name = str(self.files[0])
        events, labels = np.concatenate(list(recording.chunks())), self.labels.copy()
        labels["t"] = end = recording.statistics.last
        inside = between(events, window_start(end, settings) + 1, end)
        return Frame(end, SENSOR, settings, inside, labels)


def holds(folder: Path) -> bool:
    """Whether this is the data set's folder, or a part of it such as FOLDER/val."""
    return _locate(folder) is not None


def open_split(folder: Path) -> Split:
    """Open the part that the data set's lists name, or else a fixed share of each class."""
    root, part = _locate(folder) or (folder, "val")
    classes = {
        path.name: sorted(path.glob("image_*.bin"))
        for path in sorted((root / _EVENTS).iterdir())
        if path.is_dir() and path.name != _BACKGROUND and not path.name.startswith(".")
    }
    known = CALTECH.class_names
    names = (*(name for name in known if name in classes), *sorted(classes.keys() - set(known)))
    lists = [path for name in _PARTS if (path := root / f"{name}.txt").is_file()]
    paths = _listed(root, part, classes) if lists else _divided(root, part, classes)
    recordings = [CaltechRecording(root, path, names.index(path.parent.name)) for path in paths]
    check_boxes({each.files[1]: each.labels for each in recordings}, SENSOR, published=True)
    return Split(
        folder=root,
        name=f"{root.resolve().name}/{part}",
        data_name=CALTECH.data_name,
        identity=Identity(names, CALTECH, index_files=tuple(lists)),
        sensor=SENSOR,
        sensor_source="the data set",
        recordings=recordings,
        improvised=not lists,
    )


def _locate(path: Path) -> tuple[Path, str] | None:
    if (path / _EVENTS).is_dir():
        return path, "val"
    if path.name.removesuffix(".txt") in _PARTS and (path.parent / _EVENTS).is_dir():
        return path.parent, path.stem
    return None


def _listed(root: Path, part: str, classes: dict[str, list[Path]]) -> list[Path]:
    paths, listing = [], root / f"{part}.txt"
    present = {path for members in classes.values() for path in members}
    with reading(listing):
        for number, line in enumerate(read_text(listing).splitlines(), 1):
            if not line.strip() or _BACKGROUND in line:
                continue
            match = _LISTED.search(line)
            if not match or (path := root / _EVENTS / match[1] / match[2]) not in present:
                raise UserError(f"Line {number} names no recording in {root / _EVENTS}: {line:.80}")
            paths.append(path)
    return list(dict.fromkeys(paths))


def _divided(root: Path, part: str, classes: dict[str, list[Path]]) -> list[Path]:
    if part == "test":
        raise UserError(f"N-Caltech101 has no test part. Use {root / 'val'}.")
    paths = []
    for members in classes.values():
        cut = math.ceil(len(members) * _TRAINING_SHARE)
        paths += members[:cut] if part == "train" else members[cut:]
    return paths


def _read_label(path: Path, class_id: int) -> NDArray:
    """Read a box. The file has the number of rows, 2, that of corners, and each one's x and y."""
    values = np.fromfile(path, "<i2")
    if len(values) < 2 or values[0] != 2 or not 2 <= values[1] <= len(values) // 2 - 1:
        raise UserError("It is cut short, or is not an N-Caltech101 annotation.")
    corners = values[2 : 2 + 2 * int(values[1])].reshape(-1, 2).astype(np.float32)
    return np.array([(0, *corners.min(axis=0), *np.ptp(corners, axis=0), class_id, 0, 1)], BOX)

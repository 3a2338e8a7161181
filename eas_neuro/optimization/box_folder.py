"""A folder of another detector's boxes as the teacher, so that the detector need not run here."""

import hashlib
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Recording, Sensor, Split
from eas_neuro.events.datasets.checking import check_boxes, check_times
from eas_neuro.events.datasets.classes import CLASSES_FILE, read_class_names
from eas_neuro.events.datasets.labels import to_labels
from eas_neuro.events.datasets.prophesee import PropheseeRecording
from eas_neuro.events.datasets.split import LabelledRecording
from eas_neuro.events.formats.npy import load_array
from eas_neuro.events.formats.reader import reading
from eas_neuro.optimization.teacher import Found, Teacher
from eas_neuro.training.process_group import ProcessGroup

_ENDING = "_bbox.npy"
# A label takes the boxes of the nearest time, up to half of the usual 50 ms between windows.
_FARTHEST_US = 25_000


class BoxFolder(Teacher):
    """The files NAME_bbox.npy in a folder or its subfolders, in Prophesee's format.

    Args:
        folder: Where they are. Each recording's file is found by its name.
        data: The data set, whose classes.txt names the classes unless the folder has its own.

    Raises:
        UserError: There is no such file, or one is damaged or has no confidences from 0 to 1.
    """

    def __init__(self, folder: Path, data: Path) -> None:
        self._folder, self._boxes = folder, cache(_read)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._owners: dict[Path, Path] = {}
        digest, classes = hashlib.sha256(), 1
        for path in sorted(folder.rglob(f"[!.]*{_ENDING}")):
            self._by_name[path.name.removesuffix(_ENDING)].append(path.absolute())
            boxes = self._boxes(path.absolute())
            classes = max(classes, int(boxes["class_id"].max(initial=0)) + 1)
            digest.update(repr((path.name, boxes.tolist())).encode())
        if not self._by_name:
            raise UserError(
                f"{folder} holds no boxes. Give a folder with a file NAME{_ENDING} for each "
                "recording, as `evaluate -o FOLDER` writes them."
            )
        self.fingerprint, self.class_names = digest.hexdigest(), tuple(map(str, range(classes)))
        if listed := next(filter(Path.is_file, (x / CLASSES_FILE for x in (folder, data))), None):
            self.class_names = read_class_names(listed)
            if classes > len(self.class_names):
                raise UserError(
                    f"{folder} has boxes of class {classes - 1}, and {listed} names only "
                    f"{len(self.class_names)} classes. Leave the others out of the boxes."
                )

    def windows_of(
        self, recording: Recording, sensor: Sensor, spec: InputSpec
    ) -> LabelledRecording:
        """A window ends at each time that has a box, whatever its confidence."""
        recording.check(spec)
        source = Path(recording.name)
        if not (path := self._find(source, recording.files[0])):
            raise UserError(f"{self._folder} has no {_stem(source)}{_ENDING}, for {source}.")
        boxes = check_boxes({path: self._boxes(path)}, sensor, published=False)
        boxes = check_times(boxes, {path: recording.span}, published=False)
        windows = PropheseeRecording(recording, sensor, path, boxes[path])
        windows.name = recording.name
        return windows

    def detect(self, split: Split, indices: Sequence[int], group: ProcessGroup) -> Found:
        starts, found = list(accumulate(map(len, split.recordings), initial=0)), Found()
        # Only a frame's time and labels are needed, so its window is as short as can be.
        spec = InputSpec(window=-1, Tm=1, data_name=split.data_name)  # type: ignore[arg-type]
        for index in indices:
            recording = split.recordings[bisect_right(starts, index) - 1]
            if path := self._find(Path(recording.name), recording.files[0]):
                frame = split.frame(index, spec)
                assert frame.labels is not None
                found[index] = frame.labels, _nearest(self._boxes(path), frame.time)
        return found

    def _find(self, name: Path, file: Path) -> Path | None:
        """Find a recording's boxes. Of several files, take the one whose folders match best."""

        def shared(path: Path) -> int:
            pairs = zip(path.parent.parts[::-1], file.parent.parts[::-1], strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        if not (paths := self._by_name.get(_stem(name)) or self._by_name.get(name.name)):
            return None
        best = max(paths, key=shared)
        is_tied = sum(shared(path) == shared(best) for path in paths) > 1
        if is_tied or self._owners.setdefault(best, file) != file:
            raise UserError(
                f"It is unclear whether {best} belongs to {file}, since the name occurs twice. "
                "Put the boxes in subfolders that are named like those of the recordings."
            )
        return best


def _stem(recording: Path) -> str:
    """A recording's name without its ending, and without Prophesee's _td."""
    match = re.fullmatch(r"(.*)_td(\.\w+)*", recording.name, re.IGNORECASE)
    return match[1] if match else recording.stem


def _read(path: Path) -> NDArray:
    """A file's boxes in order of time, and the most confident of each time first."""
    with reading(path):
        boxes = to_labels(load_array(path))
        confidences = boxes["class_confidence"]
        if not ((confidences >= 0) & (confidences <= 1)).all():
            raise UserError("Its class_confidence must be from 0 to 1.")
    return boxes[np.lexsort((-confidences, boxes["t"]))]


def _nearest(boxes: NDArray, time: int) -> NDArray:
    """The boxes of the time that is nearest to this one, if it is near enough."""
    times = boxes["t"]
    around = times[max((at := int(np.searchsorted(times, time))) - 1, 0) : at + 1]
    nearest = min(around.tolist(), key=lambda t: abs(t - time), default=time)
    found = boxes[times == nearest] if abs(nearest - time) <= _FARTHEST_US else boxes[:0].copy()
    found["t"] = time
    return found

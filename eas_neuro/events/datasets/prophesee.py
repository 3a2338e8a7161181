"""The layout of Gen1 and of raw 1Mpx: NAME_td.dat beside NAME_bbox.npy."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import GEN1_SENSOR, GEN4_SENSOR, Sensor
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets.classes import CLASS_NAMES, find_classes_file, read_class_names
from eas_neuro.events.datasets.labels import crop, outside, to_labels, with_area
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats.npy import load_array
from eas_neuro.events.formats.reader import reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.recording import Recording, open_recording
from eas_neuro.settings import Settings

log = logging.getLogger(__name__)

_EVENTS, _LABELS = "_td.dat", "_bbox.npy"
# The authors leave these out of Gen1, since the size filters leave them no labels.
_SKIPPED = (
    "17-04-06_09-57-37_6344500000_6404500000",
    "17-04-13_19-17-27_976500000_1036500000",
    "17-04-06_15-14-36_1159500000_1219500000",
    "17-04-11_15-13-23_122500000_182500000",
)
_GEN4_LABELLED_CLASSES = 7
_EARLIER_WINDOWS = 2


class PropheseeRecording(LabelledRecording):
    def __init__(self, recording: Recording, sensor: Sensor, path: Path, labels: NDArray) -> None:
        self.name = recording.name[: -len(_EVENTS)]
        self.recording, self.sensor, self.files = recording, sensor, [*recording.files, path]
        self._labels = labels[np.argsort(labels["t"], kind="stable")]
        self._times, starts = np.unique(self._labels["t"], return_index=True)
        self._bounds = np.append(starts, len(labels))

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int, settings: Settings) -> Frame:
        time = end = int(self._times[index])
        # Like the authors, look further back when nothing moved. Histograms keep their places.
        for _ in range(1 + (_EARLIER_WINDOWS if settings.window and settings.Tl == 1 else 0)):
            start = window_start(end, settings)
            events = self.recording.between(start, end, self.sensor)
            if len(events):
                break
            end = start
        labels = self._labels[self._bounds[index] : self._bounds[index + 1]]
        return Frame(time, self.sensor, settings, events, labels)

    def frames(self, settings: Settings, every_ms: float | None = None) -> Iterator[Frame]:
        self.recording.check(settings)
        return super().frames(settings)


def holds(folder: Path) -> bool:
    return any(_ending(folder, _EVENTS)) or any(_ending(folder, _LABELS))


def open_split(folder: Path, given: Sensor | None) -> Split:
    event_paths, label_paths = _pairs(folder)
    recordings = [open_recording(path, given) for path in event_paths]
    sensor = _common_sensor(recordings)
    labels = {}
    for path in label_paths:
        with reading(path):
            labels[path] = to_labels(load_array(path))
    if not any(map(len, labels.values())):
        raise UserError(f"The label files in {folder} are all empty.")
    highest = max(labels, key=lambda path: labels[path]["class_id"].max(initial=0))
    count = int(labels[highest]["class_id"].max(initial=0)) + 1

    classes_file = find_classes_file(folder)
    names = read_class_names(classes_file) if classes_file else None
    data_name, paper_set = "gen1", None
    if sensor == GEN1_SENSOR and count <= 2 and names in (None, CLASS_NAMES["gen1"]):
        paper_set, names = "Gen1", CLASS_NAMES["gen1"]
    elif sensor == GEN4_SENSOR and count <= _GEN4_LABELLED_CLASSES and names is None:
        data_name, paper_set, names = "gen4", "1Mpx", CLASS_NAMES["gen4"]
        labels = _as_in_the_paper(labels)
    elif names and count > len(names):
        raise UserError(f"{highest} has class {count - 1}, but {classes_file} names {len(names)}.")
    _check_inside(labels, sensor, paper_set)
    return Split(
        name=folder.resolve().name,
        data_name=data_name,
        paper_set=paper_set,
        class_names=names or tuple(map(str, range(count))),
        sensor=sensor,
        sensor_source=recordings[0].sensor_source,
        recordings=[
            PropheseeRecording(recording, sensor, path, labels[path])
            for recording, path in zip(recordings, label_paths, strict=True)
        ],
        index_files=[classes_file] if classes_file else [],
    )


def _ending(folder: Path, ending: str) -> dict[str, Path]:
    """Files by what precedes the ending. Hidden ones, such as macOS leaves, do not count."""
    return {
        path.name[: -len(ending)]: path
        for path in folder.iterdir()
        if path.name.lower().endswith(ending) and not path.name.startswith(".")
    }


def _pairs(folder: Path) -> tuple[list[Path], list[Path]]:
    events, labels = _ending(folder, _EVENTS), _ending(folder, _LABELS)
    names = sorted((events.keys() | labels.keys()) - set(_SKIPPED))
    if skipped := sorted(events.keys() & set(_SKIPPED)):
        log.info(f"Left out, as in the paper: {', '.join(skipped)}.")
    for name in names:
        if name not in labels:
            raise UserError(f"{events[name]} has no label file {name}{_LABELS} beside it.")
        if name not in events:
            raise UserError(f"{labels[name]} has no recording {name}{_EVENTS} beside it.")
    if not names:
        raise UserError(f"{folder} holds no other recordings.")
    return [events[name] for name in names], [labels[name] for name in names]


def _common_sensor(recordings: list[Recording]) -> Sensor:
    stated = {each.stated_sensor: each.name for each in recordings if each.stated_sensor}
    if len(stated) > 1:
        sizes = ", ".join(f"{name} is {sensor}" for sensor, name in stated.items())
        raise UserError(f"The recordings of a split must share one sensor, but {sizes}.")
    if stated:
        return next(iter(stated))
    widths, heights = zip(*(each.sensor for each in recordings), strict=True)
    return Sensor(max(widths), max(heights))


def _as_in_the_paper(labels: dict[Path, NDArray]) -> dict[Path, NDArray]:
    """Keep 1Mpx's first three classes, and the part of each label that is on the sensor."""
    kept = {
        path: with_area(crop(boxes[boxes["class_id"] < len(CLASS_NAMES["gen4"])], GEN4_SENSOR))
        for path, boxes in labels.items()
    }
    if dropped := sum(map(len, labels.values())) - sum(map(len, kept.values())):
        log.info(
            f"Taken as 1Mpx: {dropped:,} labels are left out, for a class above 2 or for being off "
            "the sensor. If it is another data set, name its classes in classes.txt."
        )
    return kept


def _check_inside(labels: dict[Path, NDArray], sensor: Sensor, paper_set: str | None) -> None:
    strays = {path: outside(boxes, sensor) for path, boxes in labels.items()}
    count = sum(map(len, strays.values()))
    if not count:
        return
    # Gen1 as published has a few, and the paper's scores include them.
    if paper_set and 100 * count < sum(map(len, labels.values())):
        log.info(f"{count:,} labels lie outside the sensor, and are kept as in the paper.")
        return
    path = next(path for path, boxes in strays.items() if len(boxes))
    label = strays[path][0]
    raise UserError(
        f"{path}: the label at x = {label['x']:g}, y = {label['y']:g}, t = {label['t']} is outside "
        f"the {sensor} sensor."
    )

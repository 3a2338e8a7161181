"""The layout of Gen1 and of raw 1Mpx: NAME_bbox.npy beside NAME_td.dat, or any other format."""

import logging
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import GEN1_SENSOR, GEN4_SENSOR, Sensor
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets.checking import Labels, check_boxes, check_times
from eas_neuro.events.datasets.classes import CLASSES_FILE
from eas_neuro.events.datasets.clocks import choose_clock
from eas_neuro.events.datasets.folders import visible
from eas_neuro.events.datasets.labels import crop, to_labels, with_area
from eas_neuro.events.datasets.published import GEN1, GEN4, identify
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats import is_recording
from eas_neuro.events.formats.npy import load_array
from eas_neuro.events.formats.reader import reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.recording import ClockName, Recording
from eas_neuro.events.spec import InputSpec

log = logging.getLogger(__name__)

_LABELS = "_bbox.npy"
# Converters add their own ending, as in RVT's NAME_td.dat.h5.
_EVENTS = re.compile(r"(.*)_td(\.\w+)*", re.IGNORECASE)
# The authors leave these out of Gen1, since the size filters leave them no labels.
_SKIPPED = (
    "17-04-06_09-57-37_6344500000_6404500000",
    "17-04-13_19-17-27_976500000_1036500000",
    "17-04-06_15-14-36_1159500000_1219500000",
    "17-04-11_15-13-23_122500000_182500000",
)
_EARLIER_WINDOWS = 2


class PropheseeRecording(LabelledRecording):
    """A recording of events, with boxes at some times."""

    def __init__(self, recording: Recording, sensor: Sensor, path: Path, labels: NDArray) -> None:
        self.name = path.name[: -len(_LABELS)]
        self.recording, self.sensor, self.files = recording, sensor, [*recording.files, path]
        self._labels = labels[np.argsort(labels["t"], kind="stable")]
        self._times, starts = np.unique(self._labels["t"], return_index=True)
        self._bounds = np.append(starts, len(labels))

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int, settings: InputSpec) -> Frame:
        return self._frame(index, settings, {})

    def frames(self, settings: InputSpec) -> Iterator[Frame]:
        # After this first pass, a window has all its events however far out of order they are.
        self.recording.check(settings)
        kept: dict[int, NDArray] = {}
        return (self._frame(index, settings, kept) for index in range(len(self)))

    def _frame(self, index: int, settings: InputSpec, kept: dict[int, NDArray]) -> Frame:
        time = end = int(self._times[index])
        # Like the authors, look further back when nothing moved. Histograms keep their places.
        for _ in range(1 + (_EARLIER_WINDOWS if settings.window and settings.Tl == 1 else 0)):
            start = window_start(end, settings)
            events = self.recording.between(start, end, self.sensor, kept)
            if len(events):
                break
            end = start
        labels = self._labels[self._bounds[index] : self._bounds[index + 1]]
        return Frame(time, self.sensor, settings, events, labels)


def holds(folder: Path) -> bool:
    """Whether a folder has label files or recordings that are named as in this layout."""
    return bool(label_files(folder) or event_files(folder))


def is_label_file(name: str) -> bool:
    """Whether a file is named like NAME_bbox.npy."""
    return name.lower().endswith(_LABELS)


def label_files(folder: Path) -> dict[str, Path]:
    """The label files, by their recordings' names."""
    paths = (path for path in visible(folder) if is_label_file(path.name))
    return {path.name[: -len(_LABELS)]: path for path in paths}


def event_files(folder: Path) -> dict[str, Path]:
    """The recordings, by name: each NAME_td.*, and each NAME.* that has a label file.

    Where a recording lies beside its conversions, Prophesee's DAT is taken.
    """
    labelled, found = label_files(folder), dict[str, list[Path]]()
    for path in visible(folder):
        if (match := _EVENTS.fullmatch(path.name)) and is_recording(path):
            found.setdefault(match[1], []).append(path)
    unpaired = labelled.keys() - found.keys()
    for path in visible(folder):
        if path.stem in unpaired and is_recording(path):
            found.setdefault(path.stem, []).append(path)
    for name, paths in found.items():
        paths[:] = [path for path in paths if path.suffix.lower() == ".dat"] or paths
        if len(paths) > 1:
            raise UserError(f"{paths[0]} and {paths[1].name} are both {name}'s events. Keep one.")
    return {name: path for name, (path,) in found.items()}


def open_split(
    folder: Path,
    open_recording: Callable[..., Recording],
    suited: Container[str],
    clock: ClockName | None,
    settings: InputSpec | None,
) -> Split:
    """Pair the recordings with their labels, and check those. A `clock` of None is inferred."""
    pairs = _pairs(folder)
    recordings = {labels: open_recording(events) for events, labels in pairs}
    sensor = common_sensor(list(recordings.values()))
    labels: Labels = {path: _read_labels(path) for path in recordings}
    same_size = {GEN1_SENSOR: GEN1, GEN4_SENSOR: GEN4}.get(sensor)
    identity = identify(folder, same_size, labels, suited)
    if identity.published is GEN4:
        labels = _as_in_the_paper(labels)
    labels = check_boxes(labels, sensor, bool(identity.published))
    if not clock and choose_clock(labels, recordings, settings) == "metavision":
        log.info(f"The labels in {folder.name} fit only Metavision's clock, so that is used.")
        recordings = {path: open_recording(events, clock="metavision") for events, path in pairs}
    spans = {path: recording.span for path, recording in recordings.items()}
    labels = check_times(labels, spans, bool(identity.published))
    return Split(
        folder=folder,
        name=folder.resolve().name,
        data_name=identity.published.data_name if identity.published else "gen1",
        identity=identity,
        sensor=sensor,
        sensor_source=next(iter(recordings.values())).sensor_source,
        recordings=[
            PropheseeRecording(recording, sensor, path, labels[path])
            for path, recording in recordings.items()
        ],
    )


def _pairs(folder: Path) -> list[tuple[Path, Path]]:
    events, labels = event_files(folder), label_files(folder)
    names = sorted((events.keys() | labels.keys()) - set(_SKIPPED))
    if skipped := sorted(events.keys() & set(_SKIPPED)):
        log.info(f"Left out, as in the paper: {', '.join(skipped)}.")
    for name in names:
        if name not in labels:
            raise UserError(f"{events[name]} has no label file {name}{_LABELS} beside it.")
        if name not in events:
            raise UserError(
                f"{labels[name]} has no recording beside it: {name}_td.dat, or {name}_td with "
                "another format's ending."
            )
    if not names:
        raise UserError(f"{folder} holds no other recordings.")
    return [(events[name], labels[name]) for name in names]


def _read_labels(path: Path) -> NDArray:
    with reading(path):
        return to_labels(load_array(path))


def common_sensor(recordings: list[Recording]) -> Sensor:
    """The one size that some recordings state, or else the smallest that holds them all."""
    stated = {each.stated_sensor: each.name for each in recordings if each.stated_sensor}
    if len(stated) > 1:
        sizes = ", ".join(f"{name} is {sensor}" for sensor, name in stated.items())
        raise UserError(f"The recordings of a split must share one sensor, but {sizes}.")
    if stated:
        return next(iter(stated))
    widths, heights = zip(*(each.sensor for each in recordings), strict=True)
    return Sensor(max(widths), max(heights))


def _as_in_the_paper(labels: Labels) -> Labels:
    """Keep 1Mpx's first three classes, and the part of each label that is on the sensor."""
    scored = {
        path: with_area(crop(boxes[boxes["class_id"] < len(GEN4.class_names)], GEN4_SENSOR))
        for path, boxes in labels.items()
    }
    if dropped := sum(map(len, labels.values())) - sum(map(len, scored.values())):
        log.info(
            f"Taken as 1Mpx: {dropped:,} labels are left out, for a class above 2 or for being off "
            f"the sensor. If it is another data set, name its classes in {CLASSES_FILE}."
        )
    return scored

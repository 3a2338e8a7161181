"""1Mpx as RVT prepares it: histograms of 50 ms at half resolution, in place of events."""

from collections.abc import Container
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import GEN4_SENSOR, Sensor
from eas_neuro.events.binning import HISTOGRAM_US
from eas_neuro.events.datasets.checking import check_boxes
from eas_neuro.events.datasets.labels import crop, to_labels, with_area
from eas_neuro.events.datasets.published import GEN4, identify
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats.hdf5 import open_hdf5
from eas_neuro.events.formats.npy import load_array
from eas_neuro.events.formats.reader import decoding, reading
from eas_neuro.events.frame import Frame
from eas_neuro.events.spec import InputSpec

SENSOR = Sensor(640, 360)
_LABELS = "labels_v2"
_LABEL_FILE = f"{_LABELS}/labels.npz"
_HISTOGRAMS = f"event_representations_v2/stacked_histogram_dt={HISTOGRAM_US // 1000}_nbins=10"
# Polarity, then ten steps of time.
_SHAPE = (20, SENSOR.height, SENSOR.width)


class RvtRecording(LabelledRecording):
    """A recording whose frames read stored histograms, since it has no events."""

    sensor = SENSOR

    def __init__(self, folder: Path, labels: NDArray, classes: int) -> None:
        self.name, self._labels, self._classes = folder.name, labels, classes
        self._histograms = folder / _HISTOGRAMS / "event_representations_ds2_nearest.h5"
        label_file = folder / _LABEL_FILE
        time_file = folder / _LABELS / "timestamps_us.npy"
        index_file = folder / _HISTOGRAMS / "objframe_idx_2_repr_idx.npy"
        self.files = [self._histograms, label_file, time_file, index_file]
        starts = _load_indices(label_file, "objframe_idx_2_label_idx")
        self._bounds = np.append(starts, len(self._labels))
        self._times, self._newest = _load_indices(time_file), _load_indices(index_file)
        one_each = len(starts) == len(self._times) == len(self._newest)
        if not one_each or (np.diff(self._bounds) < 0).any():
            raise UserError(f"{folder}: its label times, labels and indices do not line up.")
        if (np.diff(self._times) <= 0).any():
            raise UserError(f"{time_file}: its times must rise, in microseconds.")

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int, settings: InputSpec) -> Frame:
        if settings.aggregation != "micro_sum":
            raise UserError(
                f"{settings.aggregation} needs events, and {self.name} holds RVT's histograms. "
                "Use the raw 1Mpx files."
            )
        labels = self._labels[self._bounds[index] : self._bounds[index + 1]]
        labels = labels[labels["class_id"] < self._classes]
        labels["t"] = time = int(self._times[index])
        for field in "xywh":
            labels[field] /= 2
        read_bins = partial(self._read_bins, int(self._newest[index]), settings.Tm)
        return Frame(time, SENSOR, settings, None, with_area(crop(labels, SENSOR)), read_bins)

    def _read_bins(self, newest: int, count: int) -> NDArray:
        bins = np.zeros((count, 2, *_SHAPE[1:]), np.float32)
        with reading(self._histograms), decoding("HDF5"), open_hdf5(self._histograms) as file:
            stored = file["data"]
            if stored.shape[1:] != _SHAPE or newest >= len(stored):
                raise UserError(f"Its data is {stored.shape}, short of {(newest + 1, *_SHAPE)}.")
            for age in range(min(count, newest + 1)):
                bins[-1 - age] = stored[newest - age].reshape(2, -1, *_SHAPE[1:]).sum(axis=1)
        return bins


def holds(folder: Path) -> bool:
    """Whether a folder has recordings in RVT's layout."""
    return any(folder.glob(f"*/{_LABELS}"))


def open_split(folder: Path, suited: Container[str]) -> Split:
    """Open every recording's labels and indices. The histograms are read when they are needed."""
    folders = [path for path in sorted(folder.glob("[!.]*")) if path.is_dir()]
    labels = {path / _LABEL_FILE: _read_labels(path / _LABEL_FILE) for path in folders}
    identity = identify(folder, GEN4, labels, suited)
    # An index ties each label to its histogram, so only its box can be off. Cropping drops those.
    check_boxes(labels, GEN4_SENSOR, published=False)
    classes = len(identity.class_names)
    return Split(
        folder=folder,
        name=folder.resolve().name,
        data_name=GEN4.data_name,
        identity=identity,
        sensor=SENSOR,
        sensor_source="the data set",
        recordings=[RvtRecording(path, labels[path / _LABEL_FILE], classes) for path in folders],
    )


def _read_labels(path: Path) -> NDArray:
    with reading(path):
        return to_labels(load_array(path, "labels"))


def _load_indices(path: Path, name: str = "") -> NDArray:
    with reading(path):
        values = load_array(path, name)
        if values.ndim != 1 or values.dtype.kind not in "iu" or (values < 0).any():
            raise UserError(f"{name or 'It'} must be a list of whole numbers, none negative.")
    return values.astype(np.int64)

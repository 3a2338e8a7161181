"""1Mpx as RVT prepares it: histograms of 50 ms at half resolution, in place of events."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.binning import HISTOGRAM_US
from eas_neuro.events.datasets.classes import CLASS_NAMES
from eas_neuro.events.datasets.labels import crop, to_labels, with_area
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats.hdf5 import open_hdf5
from eas_neuro.events.formats.npy import load_array
from eas_neuro.events.formats.reader import decoding, reading
from eas_neuro.events.frame import Frame
from eas_neuro.settings import Settings

SENSOR = Sensor(640, 360)
_LABELS = "labels_v2"
_HISTOGRAMS = f"event_representations_v2/stacked_histogram_dt={HISTOGRAM_US // 1000}_nbins=10"
# Polarity, then ten steps of time.
_SHAPE = (20, SENSOR.height, SENSOR.width)


class RvtRecording(LabelledRecording):
    sensor = SENSOR

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self._histograms = folder / _HISTOGRAMS / "event_representations_ds2_nearest.h5"
        label_file = folder / _LABELS / "labels.npz"
        time_file = folder / _LABELS / "timestamps_us.npy"
        index_file = folder / _HISTOGRAMS / "objframe_idx_2_repr_idx.npy"
        self.files = [self._histograms, label_file, time_file, index_file]
        with reading(label_file):
            self._labels = to_labels(load_array(label_file, "labels"))
        starts = _load_indices(label_file, "objframe_idx_2_label_idx")
        self._bounds = np.append(starts, len(self._labels))
        self._times, self._newest = _load_indices(time_file), _load_indices(index_file)
        one_each = len(starts) == len(self._times) == len(self._newest)
        if not one_each or (np.diff(self._bounds) < 0).any():
            raise UserError(f"{folder}: its label times, labels and indices do not line up.")

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int, settings: Settings) -> Frame:
        if settings.aggregation != "micro_sum":
            raise UserError(
                f"{settings.aggregation} needs events, and {self.name} holds RVT's histograms. "
                "Use the raw 1Mpx files."
            )
        labels = self._labels[self._bounds[index] : self._bounds[index + 1]]
        labels = labels[labels["class_id"] < len(CLASS_NAMES["gen4"])]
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
    return any(folder.glob(f"*/{_LABELS}"))


def open_split(folder: Path) -> Split:
    folders = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    recordings = [RvtRecording(path) for path in folders if path.is_dir()]
    name = folder.resolve().name
    return Split(name, "gen4", "1Mpx", CLASS_NAMES["gen4"], SENSOR, "the data set", recordings)


def _load_indices(path: Path, name: str = "") -> NDArray:
    with reading(path):
        values = load_array(path, name)
        if values.ndim != 1 or values.dtype.kind not in "iu" or (values < 0).any():
            raise UserError(f"{name or 'It'} must be a list of whole numbers, none negative.")
    return values.astype(np.int64)

"""A model's predictions on labelled windows, as evaluation keeps them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class WindowResult(NamedTuple):
    recording: str
    time: int
    labels: NDArray
    predictions: NDArray


@dataclass(frozen=True)
class RecordingResults:
    """A recording's windows in three arrays, since an array for each would outweigh its records."""

    recording: str
    times: NDArray
    labels: NDArray
    predictions: NDArray

    @classmethod
    def gather(cls, windows: Iterable[WindowResult]) -> "RecordingResults":
        names, times, labels, predictions = zip(*windows, strict=True)
        return cls(names[0], np.array(times), _joined(labels), _joined(predictions))

    def __iter__(self) -> Iterator[WindowResult]:
        labels, predictions = (self._by_window(x) for x in (self.labels, self.predictions))
        for window in zip(self.times.tolist(), labels, predictions, strict=True):
            yield WindowResult(self.recording, *window)

    def _by_window(self, records: NDArray) -> list[NDArray]:
        if len(self.times) == 1:
            return [records]
        return np.split(records, np.searchsorted(records["t"], self.times[1:]))


def _joined(arrays: tuple[NDArray, ...]) -> NDArray:
    # Joining records costs NumPy more than a small network takes, and a sample has one window.
    return np.concatenate(arrays) if arrays[1:] else arrays[0]

"""Running a model at the label times of some recordings."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import LabelledRecording
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.models import Model


class Window(NamedTuple):
    recording: str
    time: int
    labels: NDArray
    boxes: NDArray


@dataclass(frozen=True)
class Detections:
    """A recording's windows in three arrays, since an array for each would outweigh its boxes."""

    recording: str
    times: NDArray
    labels: NDArray
    boxes: NDArray

    @classmethod
    def gather(cls, windows: Iterable[Window]) -> "Detections":
        names, times, labels, boxes = zip(*windows, strict=True)
        return cls(names[0], np.array(times), np.concatenate(labels), np.concatenate(boxes))

    def __iter__(self) -> Iterator[Window]:
        labels, boxes = (
            np.split(each, np.searchsorted(each["t"], self.times[1:]))
            for each in (self.labels, self.boxes)
        )
        for window in zip(self.times.tolist(), labels, boxes, strict=True):
            yield Window(self.recording, *window)


def detect(
    model: Model, backend: str, recordings: Sequence[LabelledRecording], threads: int | None
) -> Generator[Window, None, None]:
    names = (recording.name for recording in recordings for _ in range(len(recording)))
    frames = (frame for recording in recordings for frame in recording.frames(model.settings))
    with Detector(model, backend, threads=threads) as detector:
        for name, result in zip(names, detector.process(frames), strict=True):
            assert result.frame.labels is not None
            yield Window(name, result.frame.time, result.frame.labels, result.boxes)

"""Running a model at the label times of some recordings."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from eas_neuro.events import LabelledRecording
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.models import Model


class Window(NamedTuple):
    recording: str
    time: int
    labels: NDArray
    boxes: NDArray


def detect(
    model: Model, backend: str, recordings: Sequence[LabelledRecording], threads: int | None
) -> Generator[Window, None, None]:
    names = (recording.name for recording in recordings for _ in range(len(recording)))
    frames = (frame for recording in recordings for frame in recording.frames(model.settings))
    with Detector(model, backend, threads=threads) as detector:
        for name, result in zip(names, detector.process(frames), strict=True):
            assert result.frame.labels is not None
            yield Window(name, result.frame.time, result.frame.labels, result.boxes)

"""Running a model at the label times of some recordings."""

from collections.abc import Generator, Sequence

from eas_neuro.bundle import Model
from eas_neuro.events import LabelledRecording
from eas_neuro.runtime.detector import Detector
from eas_neuro.tasks.results import WindowResult


def predict(
    model: Model, backend: str, recordings: Sequence[LabelledRecording], threads: int | None
) -> Generator[WindowResult, None, None]:
    """Give every window of these recordings, in order."""
    names = (recording.name for recording in recordings for _ in range(len(recording)))
    frames = (frame for recording in recordings for frame in recording.frames(model.input))
    with Detector(model, backend, threads=threads) as detector:
        for name, result in zip(names, detector.process(frames), strict=True):
            assert result.frame.labels is not None
            yield WindowResult(name, result.frame.time, result.frame.labels, result.predictions)

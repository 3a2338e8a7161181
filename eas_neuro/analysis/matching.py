"""Two models' predictions for one window, sorted by whether the other model has them too."""

from collections import Counter
from dataclasses import dataclass

from numpy.typing import NDArray

from eas_neuro.events import Frame
from eas_neuro.tasks import Task

OUTCOMES = ("lost", "gained", "same")


@dataclass(frozen=True, eq=False)
class Matched:
    """One window of a comparison.

    Attributes:
        frame: The window.
        predictions: Those that only A has (`lost`), only B has (`gained`), or both (`same`).
        correct: With labels, how many of them only A found, only B found, or both.
    """

    frame: Frame
    predictions: dict[str, NDArray]
    correct: Counter[str] | None

    @property
    def weight(self) -> float:
        """How much the models differ here: the total confidence of the unpaired predictions."""
        unpaired = (self.predictions[outcome] for outcome in ("lost", "gained"))
        return float(sum(each["class_confidence"].sum() for each in unpaired))


def match_window(task: Task, frame: Frame, a: NDArray, b: NDArray) -> Matched:
    ours, theirs = task.pair(a, b)
    predictions = {"lost": a[~ours], "gained": b[~theirs], "same": a[ours]}
    if frame.labels is None:
        return Matched(frame, predictions, None)
    by_a, by_b = (task.pair(frame.labels, found)[0] for found in (a, b))
    counts = (int(each.sum()) for each in (by_a & ~by_b, by_b & ~by_a, by_a & by_b))
    return Matched(frame, predictions, Counter(dict(zip(OUTCOMES, counts, strict=True))))

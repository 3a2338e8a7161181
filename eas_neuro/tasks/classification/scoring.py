"""Accuracy, and the confusion matrix."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.display import Table, counted
from eas_neuro.tasks.base import Metrics, Scored

# A wider matrix fits no screen, so the commonest confusions stand for it.
_WIDEST_MATRIX, _LISTED_CONFUSIONS = 12, 12
_NEAR_CHANCE = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationMetrics(Metrics):
    """`confusion[i, j]` counts the samples of class i that the model gave the class j."""

    class_names: Sequence[str]
    confusion: NDArray

    metric = "accuracy"

    @property
    def samples(self) -> int:
        return int(self.confusion.sum())

    @property
    def scored_windows(self) -> int:  # type: ignore[override]
        return self.samples

    @property
    def accuracy(self) -> float:
        """The share of the samples that got their own class."""
        return int(self.confusion.trace()) / self.samples

    @property
    def chance(self) -> float:
        """The accuracy of always answering with the commonest class."""
        return int(self.confusion.sum(1).max()) / self.samples

    @property
    def value(self) -> float:
        return self.accuracy

    @property
    def is_useless(self) -> bool:
        return self.chance < 1 and self.accuracy < min(self.chance + _NEAR_CHANCE, 1)

    @property
    def note(self) -> str:
        return (
            f"That is {self.confusion.trace():,} of {counted(self.samples, 'sample')}. Always "
            f"answering with the commonest class would score {self.chance:.3f}."
        )

    def summary(self) -> str:
        return f"Accuracy {self.accuracy:.3f}\n{self.note}"

    def tables(self) -> list[Table]:
        names, confusion = self.class_names, self.confusion
        if len(names) > _WIDEST_MATRIX:
            wrong = confusion - np.diag(confusion.diagonal())
            worst = np.argsort(-wrong, axis=None, kind="stable")[:_LISTED_CONFUSIONS]
            pairs = zip(*np.unravel_index(worst, wrong.shape), strict=True)
            listed = [(names[i], names[j], f"{wrong[i, j]:,}") for i, j in pairs if wrong[i, j]]
            return [Table(("Class", "Taken for", "Samples"), listed, 2, "Commonest confusions")]
        rows = [
            (name, *(f"{count:,}" for count in row), f"{row[index] / row.sum():.3f}")
            for index, (name, row) in enumerate(zip(names, confusion, strict=True))
            if row.any()
        ]
        title = "Confusion matrix, with a column for each predicted class"
        return [Table(("Class", *names, "Recall"), rows, title=title)]

    def as_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "samples": self.samples,
            "class_names": list(self.class_names),
            "confusion": self.confusion.tolist(),
        }


def score_classes(windows: Iterable[Scored], class_names: Sequence[str]) -> ClassificationMetrics:
    """Score pairs of a label and a prediction, each of which is one `CLASS` record."""
    confusion = np.zeros((len(class_names),) * 2, np.int64)
    for label, prediction in windows:
        confusion[label["class_id"][0], prediction["class_id"][0]] += 1
    return ClassificationMetrics(tuple(class_names), confusion)

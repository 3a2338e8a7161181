"""The classification task."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.display import Table, counted
from eas_neuro.errors import UserError
from eas_neuro.events import CLASS, Frame, InputSpec, Recording, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.graph import TensorType
from eas_neuro.tasks.base import RunSummary, Scored, WriteEvaluation
from eas_neuro.tasks.classes import TaskWithClasses, renumbered_windows
from eas_neuro.tasks.classification.sample_table import sample_table_writer
from eas_neuro.tasks.classification.scoring import ClassificationMetrics, score_classes

if TYPE_CHECKING:
    from torch import Tensor


class Classification(TaskWithClasses):
    """The network has one output for each class. The greatest, summed over time, is the class.

    A prediction is one `CLASS` record. Its `class_confidence` is the softmax of those sums, which
    is a probability only if the network was trained so. Of equal sums, the first class wins.
    """

    gives = "classes"
    record = CLASS
    adjustable = ("class_names",)

    @classmethod
    def implied_settings(cls, outputs: Sequence[TensorType]) -> dict[str, Any]:
        return {"num_classes": outputs[0].size}

    def check_outputs(self, outputs: Sequence[TensorType]) -> None:
        # Later outputs of that size are such as the membranes that snnTorch gives after the spikes.
        if {y.size for y in outputs} != {self.num_classes}:
            sizes = " and ".join(f"{y.size:,}" for y in outputs)
            raise UserError(
                f"A classifier of {self.counted_classes} has one output with a value for each, and "
                f"this network gives {sizes}."
            )

    def describe(self) -> str:
        return f"tells {self.counted_classes} apart"

    def frames(
        self, source: Recording | Split | Tensors, spec: InputSpec, every_ms: float
    ) -> tuple[Iterator[Frame], int]:
        """A recording of about one window's length is a sample, as in a class folder."""
        if isinstance(source, Recording) and (sample := source.only_sample(spec)):
            return iter([sample]), 1
        return super().frames(source, spec, every_ms)

    def decode(
        self, outputs: Sequence[NDArray], types: Sequence[TensorType], frame: Frame
    ) -> NDArray:
        sums = outputs[0].sum(0, np.float64).transpose(2, 0, 1).ravel()
        best = sums.argmax()
        return np.array([(frame.time, best, 1 / np.exp(sums - sums[best]).sum())], CLASS)

    def run_summary(self) -> RunSummary:
        return _ClassCounts(self.labels)

    def pair(self, a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
        same = a["class_id"] == b["class_id"]
        return same, same

    def match_classes(self, split: Split) -> tuple[Sequence[str], NDArray]:
        if split.task != "classification":
            raise UserError(
                f"{split.name} is labelled with boxes, and this model is a classifier. Give class "
                "folders, as SPLIT/CLASS/recording."
            )
        found = len(split.class_names)
        if self._matches_by_number(split) and found < self.num_classes:
            raise UserError(
                f"{split.name} has {found} class folders, and the model {self.counted_classes}, so "
                "their order does not tell which is which. Name the model's classes in the order "
                "of its outputs, with --set class_names=A,B,..."
            )
        return super().match_classes(split)

    def _matches_by_number(self, split: Split) -> bool:
        return not self.class_names  # A folder's name is a name, even if it is a number.

    def check_split(self, split: Split, protocol: str | None = None) -> None:
        if protocol:
            raise UserError("--protocol chooses how boxes are scored, and this is a classifier.")
        super().check_split(split)

    def evaluation_writer(
        self, split: Split, output: Path | None, labels: Path | None, protected: Sequence[Path]
    ) -> WriteEvaluation:
        if labels:
            raise UserError("--coco-labels writes boxes, and this is a classifier.")
        return sample_table_writer(output, split.class_names, protected)

    def score(
        self, windows: Iterable[Scored], split: Split, protocol: str | None = None
    ) -> ClassificationMetrics:
        names, class_ids = self.match_classes(split)
        return score_classes(renumbered_windows(windows, class_ids), names)

    def loss(self, outputs: Sequence["Tensor"], targets: "Tensor", finishing: bool) -> "Tensor":
        from eas_neuro.tasks.classification.loss import classification_loss  # It imports torch.

        return classification_loss(outputs[0], targets)


class _ClassCounts(RunSummary):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self._labels, self._counts = labels, Counter[str]()

    def add(self, predictions: NDArray) -> None:
        super().add(predictions)
        self._counts[self._labels[predictions["class_id"][0]]] += 1

    def sentence(self, source: str) -> str:
        ((name, count),) = self._counts.most_common(1)
        if self.windows == 1:
            return f"The class of {source} is {name}."
        windows = counted(self.windows, "window")
        return f"The commonest class in {source} is {name}, in {count:,} of {windows}."

    def tables(self) -> list[Table]:
        rows = [(name, f"{count:,}") for name, count in self._counts.most_common()]
        return [Table(("Class", "Windows"), rows)] if rows[1:] else []

    def as_json(self) -> dict[str, Any]:
        return {"classes": dict(self._counts.most_common())}

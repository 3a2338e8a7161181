"""The detection task, for YOLOX's rows and for any network that comes with its own decoder."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from pydantic import Field

from eas_neuro.defaults import CONFIDENT
from eas_neuro.display import Table, counted
from eas_neuro.errors import UserError
from eas_neuro.events import BOX, Frame, InputSpec, Split, letterbox_scale
from eas_neuro.graph import TensorType
from eas_neuro.tasks.base import RunSummary, Scored, WriteEvaluation
from eas_neuro.tasks.classes import TaskWithClasses, renumbered_windows
from eas_neuro.tasks.detection.benchmark_files import benchmark_writer
from eas_neuro.tasks.detection.decoding import to_boxes
from eas_neuro.tasks.detection.pairing import paired
from eas_neuro.tasks.detection.scoring import DetectionMetrics, choose_protocol, score
from eas_neuro.tasks.detection.user_boxes import as_boxes

if TYPE_CHECKING:
    from torch import Tensor

Decode = Callable[[Any], Any]
"""A user's function from a network's output for one window to its boxes.

It is given what the source network returns for a batch of one, as NumPy arrays: one array, or a
tuple of them. It returns a row for each box: left, top, right and bottom in the network's input
pixels, then the score and the class. It does its own thresholding and non-maximum suppression.
"""


class Detection(TaskWithClasses):
    """The network gives YOLOX's rows, and a prediction is a `BOX` record.

    A row is a box's centre and size in input pixels, its objectness, and each class's probability.

    Attributes:
        test_conf: The lowest score that is kept.
        nmsthre: The IoU above which non-maximum suppression drops the worse of two boxes.
    """

    gives = "boxes"
    record = BOX
    adjustable = ("test_conf", "nmsthre", "class_names")

    test_conf: float = Field(default=0.01, ge=0, le=1)
    nmsthre: float = Field(default=0.65, ge=0, le=1)

    @property
    def min_score(self) -> float | None:
        return self.test_conf

    @classmethod
    def implied_settings(cls, outputs: Sequence[TensorType]) -> dict[str, Any]:
        return {"num_classes": max(outputs[0].channels - 5, 1)}

    def check_outputs(self, outputs: Sequence[TensorType]) -> None:
        if [(y.axes, y.channels) for y in outputs] != [("WC", 5 + self.num_classes)]:
            raise UserError(
                f"A detector of {self.counted_classes} gives YOLOX's rows, as [N, anchors, "
                f"{5 + self.num_classes}]. For any other output, give a decode function."
            )

    def check_input(self, spec: InputSpec) -> None:
        if spec.centred:
            raise UserError("centred moves the events, so a detector's boxes would be misplaced.")

    def describe(self) -> str:
        return f"detects {self.counted_classes}"

    def decode(
        self, outputs: Sequence[NDArray], types: Sequence[TensorType], frame: Frame
    ) -> NDArray:
        scale = letterbox_scale(frame.sensor, frame.settings)
        return to_boxes(outputs[0][0, 0], frame.time, scale, self.test_conf, self.nmsthre)

    def run_summary(self) -> RunSummary:
        return _BoxCounts(self.labels)

    def confident(self, predictions: NDArray, min_score: float) -> NDArray:
        return predictions[predictions["class_confidence"] >= min_score]

    def pair(self, a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
        return paired(a, b)

    def counted(self, count: int, min_score: float | None = None) -> str:
        scoring = "" if min_score is None else f" scoring {min_score:g} or more"
        return counted(count, "detection") + scoring

    def match_classes(self, split: Split) -> tuple[Sequence[str], NDArray]:
        if split.task != "detection":
            raise UserError(
                f"{split.name} has class folders, and this model is a detector. Give recordings "
                "with boxes, as NAME_td.dat beside NAME_bbox.npy."
            )
        return super().match_classes(split)

    def check_split(self, split: Split, protocol: str | None = None) -> None:
        choose_protocol(protocol, split)
        super().check_split(split)

    def evaluation_writer(
        self, split: Split, output: Path | None, labels: Path | None, protected: Sequence[Path]
    ) -> WriteEvaluation:
        return benchmark_writer(split, self.match_classes(split)[1], output, labels, protected)

    def score(
        self, windows: Iterable[Scored], split: Split, protocol: str | None = None
    ) -> DetectionMetrics:
        rules, (names, class_ids) = choose_protocol(protocol, split), self.match_classes(split)
        return score(renumbered_windows(windows, class_ids), names, rules)

    def loss(self, outputs: Sequence["Tensor"], targets: "Tensor", finishing: bool) -> "Tensor":
        from eas_neuro.tasks.detection.loss import detection_loss  # It imports torch.

        raw, anchors = outputs
        return detection_loss(raw, anchors, targets, finishing)


class DecodedDetection(Detection):
    """Detection by a user's own `Decode` function. A bundle cannot store one."""

    function: Decode = Field(exclude=True)

    @property
    def min_score(self) -> float | None:
        return None

    def check_outputs(self, outputs: Sequence[TensorType]) -> None:
        """The function may take any outputs."""

    def decode(
        self, outputs: Sequence[NDArray], types: Sequence[TensorType], frame: Frame
    ) -> NDArray:
        arrays = tuple(kind.to_source(y[None]) for y, kind in zip(outputs, types, strict=True))
        found = self.function(arrays if arrays[1:] else arrays[0])
        scale = letterbox_scale(frame.sensor, frame.settings)
        return as_boxes(found, frame.time, scale, self.num_classes)


class _BoxCounts(RunSummary):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self._labels, self._found, self._confident = labels, Counter[int](), Counter[int]()

    def add(self, predictions: NDArray) -> None:
        super().add(predictions)
        classes = predictions["class_id"]
        self._found.update(classes.tolist())
        self._confident.update(classes[predictions["class_confidence"] >= CONFIDENT].tolist())

    def sentence(self, source: str) -> str:
        return (
            f"{counted(self._confident.total(), 'detection')} scoring {CONFIDENT} or more, of "
            f"{self._found.total():,} in all, in {counted(self.windows, 'window')} of {source}."
        )

    def tables(self) -> list[Table]:
        rows = [
            (self._labels[class_id], f"{self._confident[class_id]:,}", f"{count:,}")
            for class_id, count in sorted(self._found.items())
        ]
        return [Table(("Class", f"Scoring {CONFIDENT} or more", "All"), rows)]

    def as_json(self) -> dict[str, Any]:
        return {"boxes": self._found.total()}

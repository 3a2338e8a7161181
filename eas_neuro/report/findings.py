"""What the report knows about each model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import NDArray

from eas_neuro.bundle import Model
from eas_neuro.energy.profile import Profile
from eas_neuro.errors import UserError
from eas_neuro.evaluation.evaluating import refuse_overlap
from eas_neuro.events import Split
from eas_neuro.report.charts import Role
from eas_neuro.report.observing import Observations
from eas_neuro.report.picture import confident
from eas_neuro.runtime.inputs import Data
from eas_neuro.targets.loihi2.fit import Fit
from eas_neuro.tasks.detection import DetectionMetrics
from eas_neuro.tasks.detection.matching import paired


@dataclass(frozen=True)
class Accuracy:
    """A model's boxes in each window, and their `scores`, or else why it is `unscored`."""

    boxes: list[NDArray]
    class_names: Sequence[str]
    scores: DetectionMetrics | None = None
    unscored: str = ""

    def against(self, other: "Accuracy") -> Counter[str]:
        """How many of the other's confident detections are `lost` or the `same`, and `gained`."""
        counts: Counter[str] = Counter()
        for theirs, ours in zip(other.boxes, self.boxes, strict=True):
            a, b = paired(confident(theirs), confident(ours))
            counts.update(lost=int((~a).sum()), same=int(a.sum()), gained=int((~b).sum()))
        return counts


def accuracy(
    model: Model, source: Data, windows: Iterable[tuple[NDArray | None, NDArray]]
) -> Accuracy:
    """Scored as `evaluate` scores. What it would refuse leaves the rest of a report standing."""
    windows, names = list(windows), model.task.labels
    boxes = [found for _, found in windows]
    if not model.task.labels:
        return Accuracy(boxes, names, unscored="It gives arrays, not boxes.")
    if not isinstance(source, Split):
        return Accuracy(boxes, names, unscored="These events have no labels. A split gives mAP.")
    split = source.for_model(model.input)
    try:
        refuse_overlap(model, split)
        scores = model.task.score(((x, found) for x, found in windows if x is not None), split)
        return Accuracy(boxes, model.task.match_classes(split)[0], scores)
    except UserError as error:
        return Accuracy(boxes, names, unscored=str(error).replace(str(split.folder), split.name))


@dataclass(frozen=True)
class Findings:
    """Commands name it by `path`, and its source by `checkpoint`. `in_float` is that source's."""

    name: str
    path: str
    checkpoint: str
    role: Role
    model: Model
    fit: Fit
    seen: Observations
    accuracy: Accuracy
    in_float: Accuracy | None

    @property
    def profile(self) -> Profile:
        return self.seen.profile

    @property
    def is_checkpoint(self) -> bool:
        return not self.model.quantized

    @cached_property
    def refusals(self) -> list[str]:
        """Why no board can run it, a sentence for each."""
        return self.fit.problems + self.fit.overflows

    @cached_property
    def quantization_errors(self) -> dict[str, float]:
        costs = self.model.graph.costs()
        return {x.name: x.quantization_error for x in costs if x.quantization_error is not None}

    @cached_property
    def dead_layers(self) -> list[str]:
        """Those that could fire, and never did."""
        firing = {cost.name for cost in self.model.graph.costs() if cost.fires}
        return [x.name for x in self.profile.layers if x.name in firing and x.firing_rate == 0]

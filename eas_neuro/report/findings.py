"""What the report knows about each model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import NDArray

from eas_neuro.bundle import Model
from eas_neuro.defaults import CONFIDENT
from eas_neuro.energy.profile import Profile
from eas_neuro.errors import UserError
from eas_neuro.evaluation.evaluating import refuse_overlap
from eas_neuro.events import Split
from eas_neuro.report.charts import Role
from eas_neuro.report.observing import Observations
from eas_neuro.runtime.inputs import Data
from eas_neuro.targets.loihi2.fit import Fit
from eas_neuro.targets.loihi2.formats import ODD_WEIGHTS
from eas_neuro.tasks import Metrics, Task
from eas_neuro.tasks.classes import class_numbers, renumbered


@dataclass(frozen=True)
class Accuracy:
    """A model's predictions for each window, and their scores.

    Attributes:
        task: The model's task.
        predictions: An array for each window.
        class_names: The names to show for the model's classes.
        scores: The metrics, if the windows could be scored.
        unscored: Otherwise, the reason.
    """

    task: Task
    predictions: list[NDArray]
    class_names: Sequence[str]
    scores: Metrics | None = None
    unscored: str = ""

    def against(self, other: "Accuracy") -> Counter[str]:
        """Count the confident predictions that this model `lost`, `gained` or has the `same`."""
        counts: Counter[str] = Counter()
        numbers = class_numbers(self.class_names, other.class_names)
        for theirs, ours in zip(other.predictions, self.predictions, strict=True):
            pair = theirs, renumbered(ours, numbers) if numbers.min() >= 0 else ours
            a, b = self.task.pair(*(self.task.confident(each, CONFIDENT) for each in pair))
            counts.update(lost=int((~a).sum()), same=int(a.sum()), gained=int((~b).sum()))
        return counts


def accuracy(
    model: Model, source: Data, windows: Iterable[tuple[NDArray | None, NDArray]]
) -> Accuracy:
    """Score as `evaluate` does. What it would refuse leaves the rest of a report standing."""
    windows, task = list(windows), model.task
    found = task, [predictions for _, predictions in windows]
    if not task.labels:
        return Accuracy(*found, (), unscored=f"It gives {task.gives}, not boxes or classes.")
    if not isinstance(source, Split):
        unscored = "These events have no labels. A labelled split gives a score."
        return Accuracy(*found, task.labels, unscored=unscored)
    split = source.for_model(model.input)
    try:
        refuse_overlap(model, split)
        scores = task.score(((x, y) for x, y in windows if x is not None), split)
        return Accuracy(*found, task.match_classes(split)[0], scores)
    except UserError as error:
        unscored = str(error).replace(str(split.folder), split.name)
        return Accuracy(*found, task.labels, unscored=unscored)


@dataclass(frozen=True)
class Findings:
    """Everything that was measured of one model.

    Attributes:
        name: What the page calls it.
        path: What commands call it.
        checkpoint: What commands call its source.
        in_float: The accuracy of that source, if the user gave it.
    """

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
        """The reasons why no board can run it, a sentence for each."""
        return self.fit.problems + self.fit.overflows

    @property
    def needs_export(self) -> bool:
        """Whether an earlier release quantized it in a way that the chip's fields cannot hold."""
        fit = self.fit
        too_large = any(ODD_WEIGHTS not in problem for problem in fit.problems)
        return bool(self.refusals) and not too_large and fit.chips <= fit.board.chips

    @cached_property
    def quantization_errors(self) -> dict[str, float]:
        costs = self.model.graph.costs()
        return {x.name: x.quantization_error for x in costs if x.quantization_error is not None}

    @cached_property
    def dead_layers(self) -> list[str]:
        """The layers that have spiking neurons, none of which fired."""
        firing = {cost.name for cost in self.model.graph.costs() if cost.fires}
        return [x.name for x in self.profile.layers if x.name in firing and x.firing_rate == 0]

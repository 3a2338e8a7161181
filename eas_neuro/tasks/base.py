"""The interface that every task implements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from eas_neuro.display import Displayed, Table, counted
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, InputSpec, Recording, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.graph import TensorType
from eas_neuro.settings import SettingGroup
from eas_neuro.tasks.files import record_writer
from eas_neuro.tasks.results import RecordingResults

if TYPE_CHECKING:
    from torch import Tensor

Write = Callable[[NDArray], object]
Scored = tuple[NDArray, NDArray]
"""A window's labels, and the predictions that were made for it."""


class Metrics(Displayed):
    """A task's scores on labelled windows.

    Attributes:
        metric: The name of the headline score, such as "mAP".
        scored_windows: How many windows counted.
    """

    metric: ClassVar[str]
    scored_windows: int

    @property
    def value(self) -> float:
        """The headline score, from 0 to 1. Higher is better."""
        raise NotImplementedError

    @property
    def is_useless(self) -> bool:
        """Whether the model does hardly better than one that learned nothing."""
        raise NotImplementedError

    @property
    def note(self) -> str:
        """A sentence that goes beside the headline score."""
        return f"That is on {counted(self.scored_windows, 'window')}."

    def as_json(self) -> dict[str, Any]:
        """The keys that `evaluate --json` prints."""
        raise NotImplementedError


WriteEvaluation = Callable[[Sequence[RecordingResults], Any], None]
"""Is given each recording's results, and the task's `Metrics` of them."""


class RunSummary:
    """Adds up what a model predicts over a recording, for `run` to print."""

    def __init__(self) -> None:
        self.windows = 0

    def add(self, predictions: NDArray) -> None:
        """Count one window's predictions."""
        self.windows += 1

    def sentence(self, source: str) -> str:
        """The answer. `source` is the name of the events."""
        return f"Ran {counted(self.windows, 'window')} of {source}."

    def tables(self) -> list[Table]:
        return []

    def as_json(self) -> dict[str, Any]:
        """The keys that `run --json` prints, besides those that every task has."""
        return {}


class Task(SettingGroup):
    """What a network's output means. Its fields are settings, which `--set` and bundles carry.

    A subclass needs `gives`, `record` and `decode`. That is enough to export a network with
    `--set task=NAME`, to run it, and to write its predictions to a file. `score` and `loss` add
    evaluation and training.

    Attributes:
        gives: What the predictions are, as a plural noun, such as "boxes".
        record: The NumPy type of one prediction. Its first field is `t`, as int64.
        adjustable: The settings that may change after export, since no graph depends on them.
    """

    gives: ClassVar[str]
    record: ClassVar[np.dtype]
    adjustable: ClassVar[tuple[str, ...]] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each class, if the task has classes."""
        return ()

    @property
    def min_score(self) -> float | None:
        """The score under which `decode` ignores a row of the output, so that it can be skipped."""
        return None

    @classmethod
    def implied_settings(cls, outputs: Sequence[TensorType]) -> dict[str, Any]:
        """The settings that an imported network's outputs determine, such as `num_classes`."""
        return {}

    def check_outputs(self, outputs: Sequence[TensorType]) -> None:
        """Raise a `UserError` if a network with these outputs cannot serve this task."""

    def check_input(self, spec: InputSpec) -> None:
        """Raise a `UserError` if this task's predictions would be wrong under the specification."""

    def describe(self) -> str:
        """What the network does, as words that follow "It"."""
        return f"gives {self.gives}"

    def frames(
        self, source: Recording | Split | Tensors, spec: InputSpec, every_ms: float
    ) -> tuple[Iterator[Frame], int]:
        """Cut the events into the windows that this task runs on. Give them, and their number."""
        return source.frames(spec, every_ms), source.frame_count(spec, every_ms)

    def no_predictions(self) -> NDArray:
        """An empty array of the records that `decode` gives."""
        return np.empty(0, self.record)

    def decode(
        self, outputs: Sequence[NDArray], types: Sequence[TensorType], frame: Frame
    ) -> NDArray:
        """Turn the network's outputs for one window into predictions.

        Args:
            outputs: Each output, as float32 [steps, rows, columns, channels].
            types: Each output's type, whose `to_source` gives the source network's own axes.
            frame: The window. It has the `time` at which it ends, and the `sensor`.

        Returns:
            An array of any number of `record`s, whose field `t` is `frame.time`.
        """
        raise NotImplementedError

    def writer(self, path: Path, windows: int) -> AbstractContextManager[Write]:
        """Open a file for the predictions of so many windows. It appears once it is whole.

        Returns:
            A context manager that gives a function, to call with each window's predictions.

        Raises:
            UserError: The task cannot write a file with this ending.
        """
        return record_writer(path, self.labels, self.record)

    def run_summary(self) -> RunSummary:
        """Start adding up the predictions of one recording."""
        return RunSummary()

    def confident(self, predictions: NDArray, min_score: float) -> NDArray:
        """The predictions that are worth showing and comparing."""
        return predictions

    def pair(self, a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
        """Pair the records of one window that say the same, and give a mask of each array's.

        `compare` needs it, with a `score` and the fields of `TaskWithClasses`.
        """
        raise UserError(f"Networks that give {self.gives} cannot be compared.")

    def counted(self, count: int, min_score: float | None = None) -> str:
        """So many predictions in words. With `min_score`, they are those that `confident` keeps."""
        return counted(count, "prediction")

    def require_score(self) -> None:
        """Raise a `UserError` that gives the way forward, unless the task has a `score`."""
        if type(self).score is Task.score:
            raise UserError(
                f"A network that gives {self.gives} has no classes to score, compare or draw."
            )

    def match_classes(self, split: Split) -> tuple[Sequence[str], NDArray]:
        """Give names for the model's classes, and the model's number for each class of the split.

        Raises:
            UserError: The split has a class that the model lacks, or labels of another task.
        """
        return (), np.arange(0)

    def check_split(self, split: Split, protocol: str | None = None) -> None:
        """Raise a `UserError`, before any window is run, if `score` would refuse this split."""
        self.require_score()

    def score(
        self, windows: Iterable[Scored], split: Split, protocol: str | None = None
    ) -> Metrics:
        """Compare predictions with labels.

        Args:
            windows: Each window's labels, as the split has them, and its predictions.
            split: The data set's split that the windows come from.
            protocol: The name of the rules to score by, if the task has several.

        Raises:
            UserError: The split's labels do not suit this task, or none is left to score.
        """
        raise NotImplementedError

    def evaluation_writer(
        self, split: Split, output: Path | None, labels: Path | None, protected: Sequence[Path]
    ) -> WriteEvaluation:
        """Check the files that `evaluate` is to write, before it runs, and give their writer.

        Args:
            split: The split that will be scored.
            output: Where the predictions go, if anywhere.
            labels: Where the labels go in COCO's format, if anywhere.
            protected: The inputs, which no output may replace.
        """
        if output or labels:
            raise UserError(f"evaluate writes no file for a network that gives {self.gives}.")
        return lambda results, metrics: None

    def loss(self, outputs: Sequence["Tensor"], targets: "Tensor", finishing: bool) -> "Tensor":
        """The training loss of a batch.

        Args:
            outputs: What the float network's `predictions` gives.
            targets: The batch's labels.
            finishing: Whether to add the terms that belong to the last phase of training.
        """
        raise UserError(f"A network that gives {self.gives} cannot be trained here.")

"""The predictions that one model has and another lacks, and the layers at which the two part."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from eas_neuro import defaults
from eas_neuro.analysis.matching import OUTCOMES, Matched, match_window
from eas_neuro.api.verification import Disagreement
from eas_neuro.backends import backend_traits
from eas_neuro.bundle import Model
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import UserError
from eas_neuro.events import BOX, Split
from eas_neuro.report.figures import save_figure
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.inputs import Events, Track, open_data, shared_frames, untracked
from eas_neuro.runtime.models import ModelOrPath, open_model, shared_classes, with_task_for
from eas_neuro.tasks import Metrics, Task
from eas_neuro.tasks.base import Scored
from eas_neuro.tasks.classes import renumbered
from eas_neuro.tasks.detection import Decode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# COCO's, by a box's area in the sensor's pixels.
SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}
WORST_WINDOWS, FIRST_LAYERS = 4, 5


@dataclass(eq=False, repr=False)
class Comparison(Displayed):
    """Where two models differ on the same windows.

    A prediction is `lost` if only A has it, `gained` if only B has it, and else the `same`. Every
    counter has those three keys.

    Attributes:
        by_class: The predictions of each class.
        by_size: A detector's boxes of each of COCO's sizes.
        correct: With labels, how many of them each model found.
        scores: With labels, each model's metrics, as `evaluate` gives them.
        layers: How B's spikes differ from A's, where both have a layer of one name and shape.
        worst: The windows that differ most.
    """

    task: Task
    names: tuple[str, str]
    class_names: tuple[str, ...]
    min_score: float
    windows: int = 0
    by_class: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_size: dict[str, Counter[str]] = field(default_factory=lambda: {s: Counter() for s in SIZES})
    correct: Counter[str] | None = None
    scores: list[Metrics] = field(default_factory=list)
    layers: dict[str, Disagreement] = field(default_factory=dict)
    worst: list[Matched] = field(default_factory=list)

    @property
    def lost(self) -> int:
        return self._total("lost")

    @property
    def gained(self) -> int:
        return self._total("gained")

    @property
    def same(self) -> int:
        return self._total("same")

    @property
    def first_layers(self) -> dict[str, Disagreement]:
        return dict([pair for pair in self.layers.items() if pair[1].wrong][:FIRST_LAYERS])

    def add(self, window: Matched) -> None:
        for outcome in OUTCOMES:
            found = window.predictions[outcome]
            for class_id in found["class_id"].tolist():
                self.by_class[self.class_names[class_id]][outcome] += 1
            if self._has_boxes:
                for size in np.searchsorted(list(SIZES.values()), found["w"] * found["h"], "right"):
                    self.by_size[list(SIZES)[size]][outcome] += 1
        if window.correct is not None:
            self.correct = (self.correct or Counter()) + window.correct
        if window.weight:
            self.worst = heapq.nlargest(WORST_WINDOWS, [*self.worst, window], lambda w: w.weight)
        self.windows += 1

    def summary(self) -> str:
        return "\n".join(self._sentences())

    def tables(self) -> list[Table]:
        # A confusion matrix is a classifier's answer, while a detector's AP by class is a detail.
        return [*self._differences(), *([] if self._has_boxes else self._score_tables())]

    def details(self) -> list[Table]:
        return self._score_tables() if self._has_boxes else []

    @property
    def _has_boxes(self) -> bool:
        return self.task.record == BOX

    def _differences(self) -> list[Table]:
        def table(heading: str, counts: dict[str, Counter[str]]) -> Table:
            rows = [(k, *(f"{n[each]:,}" for each in OUTCOMES)) for k, n in counts.items() if n]
            return Table((heading, *map(str.capitalize, OUTCOMES)), rows)

        if not self.lost + self.gained + len(self.first_layers):
            return []
        classes = {name: self.by_class[name] for name in self.class_names if name in self.by_class}
        layers = [(short_name(n), f"{x.spikes:,}", x.share) for n, x in self.first_layers.items()]
        parting = Table(
            ("First layers that differ", f"Spikes of {self.names[0]}", "Differing"), layers
        )
        return [table("Class", classes), table("Size", self.by_size), parting]

    def _score_tables(self) -> list[Table]:
        return [
            table._replace(title=f"{name}: {table.title}")
            for name, scores in zip(self.names, self.scores, strict=False)
            for table in scores.tables()
        ]

    def figure(self) -> "Figure":
        """Draw the windows in which the predictions differ most."""
        from eas_neuro.analysis.figures import differences_figure

        return differences_figure(self.worst, self.names, self.class_names)

    def save(self, path: str | PathLike[str]) -> None:
        """Write that figure, as .png, .svg or .pdf."""
        save_figure(self.figure(), Path(path))

    def _total(self, outcome: str) -> int:
        return sum(counts[outcome] for counts in self.by_class.values())

    def _sentences(self) -> Iterator[str]:
        (a, b), where = self.names, f"in {counted(self.windows, 'window')}"
        ours = self.task.counted(self.lost + self.same, self.min_score)
        if not self.lost + self.gained + self.same:
            yield f"Both models have {ours}, {where}, so this shows nothing about them."
        elif not self.lost + self.gained:
            yield f"{a} and {b} have the same {ours}, {where}."
        else:
            yield f"{b} loses {self.lost:,} of {a}'s {ours}, and gains {self.gained:,}, {where}."
            if (correct := self.correct) is not None:
                yield (
                    f"Of the {correct['lost'] + correct['same']:,} labels that {a} finds, {b} "
                    f"misses {correct['lost']:,}. It finds {counted(correct['gained'], 'other')}."
                )
        if self.scores:
            first, second = self.scores
            yield f"{a} scores {first.metric} {first.value:.3f}, and {b} {second.value:.3f}."
        yield self._parting()

    def _parting(self) -> str:
        if not self.layers:
            return "They have no spiking layer of the same name and shape to compare."
        if first := next(iter(self.first_layers), None):
            return f"Their spikes first differ in {short_name(first)}."
        spikes = sum(layer.spikes for layer in self.layers.values())
        return f"All {spikes:,} spikes agree, in the {len(self.layers)} layers that they share."


def compare(
    a: ModelOrPath,
    b: ModelOrPath,
    events: Events = None,
    backend: str = "cpu",
    *,
    decode: Decode | tuple[Decode | None, Decode | None] | None = None,
    min_score: float = defaults.CONFIDENT,
    every: float = defaults.EVERY_MS,
    threads: int | None = None,
    track: Track = untracked,
) -> Comparison:
    """Run two detectors, or two classifiers, on the same events, and find where they differ.

    Two boxes are the same if they have one class and an IoU of 0.5 or more.

    Args:
        a: A bundle, or the path of a bundle or of a checkpoint, which runs in float.
        b: The model to compare with it. It may differ in everything but its classes.
        events: A recording, a split or an array. By default, the sample that `a` carries.
        backend: Where the bundles run.
        decode: For imported detectors, a function from their output to boxes, as for `Detector`.
            A pair gives each model its own. A model that has boxes of its own needs none.
        min_score: The lowest score of a box that counts.
        every: The milliseconds between windows.
        threads: How many CPU threads to use.
        track: Wraps the windows, given their number, to show progress.

    Returns:
        The counts, the first layers that differ, and the worst windows.

    Raises:
        UserError: The models have different tasks or classes, or cannot run on these events.
    """
    if not 0 <= min_score <= 1:
        raise UserError(f"The lowest score must be from 0 to 1, not {min_score}.")
    opened = open_model(a), open_model(b)
    if backend_traits(backend).is_board and all(model.quantized for model in opened):
        raise UserError("A board runs one model at a time. --backend cpu gives the same spikes.")
    data = open_data(opened[0], events)
    first, second = models = _with_tasks(opened, data, decode)
    task, shared = first.task, _shared_layers(first, second)
    class_names, as_first = shared_classes(first, second, data)
    result = Comparison(task, display_names(a, b), tuple(class_names), min_score)
    class_ids = task.match_classes(data)[1] if isinstance(data, Split) else None
    scored: tuple[list[Scored], list[Scored]] = [], []
    detectors = (
        Detector(model, backend if model.quantized else "cpu", threads=threads, watch=shared)
        for model in models
    )
    (frames, others), count = shared_frames(models, data, every)
    with next(detectors) as ours, next(detectors) as theirs:
        for x, y in track(zip(ours.process(frames), theirs.process(others), strict=True), count):
            frame = x.frame
            if frame.labels is not None and class_ids is not None:
                for windows, each in zip(scored, (x, y), strict=True):
                    windows.append((frame.labels, each.predictions))
                frame = replace(frame, labels=renumbered(frame.labels, class_ids))
            found = x.predictions, renumbered(y.predictions, as_first)
            confident = (task.confident(each, min_score) for each in found)
            result.add(match_window(task, frame, *confident))
            for name in shared:
                before = result.layers.get(name, Disagreement())
                result.layers[name] = before.plus(x.values[name], y.values[name])
    if isinstance(data, Split):
        with suppress(UserError):  # The protocol may leave no label, and the rest still stands.
            result.scores = [
                x.task.score(each, data) for x, each in zip(models, scored, strict=True)
            ]
    return result


def _with_tasks(
    models: tuple[Model, Model],
    data: object,
    decode: Decode | tuple[Decode | None, Decode | None] | None,
) -> list[Model]:
    """Give each model its task. A single decode function serves any model that has none."""
    if not isinstance(decode, tuple):
        a, b = (None if model.task.labels else decode for model in models)
        decode = (a, b) if a or b else (decode, decode)
    classes = max((model.task.labels for model in models), key=len)
    return [
        with_task_for(x, data, each, x.task.labels or classes if each else ())
        for x, each in zip(models, decode, strict=True)
    ]


def display_names(*models: ModelOrPath) -> tuple[str, str]:
    """What to call two models: their files' names if those differ, and else A and B."""
    a, b = (Path(each).name if isinstance(each, str | PathLike) else "" for each in models)
    return (a, b) if a and b and a != b else ("A", "B")


def _shared_layers(a: Model, b: Model) -> list[str]:
    ours, theirs = (
        {node.fires: graph.edges[node.fires].shape for node in graph.nodes if node.fires}
        for graph in (a.running_graph, b.running_graph)
    )
    return [name for name, shape in ours.items() if theirs.get(name) == shape]

"""The detections that one model has and another lacks, and the layers at which the two part."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.api.verification import Disagreement
from eas_neuro.bundle import Model
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.report.figures import save_figure
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.models import open_model, shared_classes
from eas_neuro.tasks.classes import renumbered
from eas_neuro.tasks.detection.matching import OUTCOMES, Matched, match_window

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# COCO's, by a box's area in the sensor's pixels.
SIZES = {"small": 32**2, "medium": 96**2, "large": np.inf}
WORST_WINDOWS, FIRST_LAYERS = 4, 5


@dataclass(eq=False, repr=False)
class Comparison(Displayed):
    """A detection is `lost` if only A has it, `gained` if only B has, and else the `same`.

    The counters are by those three words. With labels, `correct` counts the labels found in the
    same way. `layers` holds how B's spikes differ from A's, where both
    have a layer of one name and shape. `worst` has the windows that differ most.
    """

    names: tuple[str, str]
    class_names: tuple[str, ...]
    min_score: float
    windows: int = 0
    by_class: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_size: dict[str, Counter[str]] = field(default_factory=lambda: {s: Counter() for s in SIZES})
    correct: Counter[str] | None = None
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
            boxes = window.boxes[outcome]
            sizes = np.searchsorted(list(SIZES.values()), boxes["w"] * boxes["h"], "right")
            for class_id, size in zip(boxes["class_id"].tolist(), sizes.tolist(), strict=True):
                self.by_class[self.class_names[class_id]][outcome] += 1
                self.by_size[list(SIZES)[size]][outcome] += 1
        if window.correct is not None:
            self.correct = (self.correct or Counter()) + window.correct
        if window.weight:
            self.worst = heapq.nlargest(WORST_WINDOWS, [*self.worst, window], lambda w: w.weight)
        self.windows += 1

    def summary(self) -> str:
        (a, b), windows = self.names, counted(self.windows, "window")
        scope = f"scoring {self.min_score:g} or more, in {windows}"
        if not self.lost + self.gained + self.same:
            lines = [f"Neither model has a detection {scope}, so this shows nothing about them."]
        elif not self.lost + self.gained:
            lines = [f"{a} and {b} have the same {counted(self.same, 'detection')} {scope}."]
        else:
            lines = [
                f"{b} loses {self.lost:,} of {a}'s {counted(self.lost + self.same, 'detection')} "
                f"and gains {self.gained:,}, {scope}."
            ]
            if (correct := self.correct) is not None:
                lines.append(
                    f"Of the {correct['lost'] + correct['same']:,} labels that {a} finds, {b} "
                    f"misses {correct['lost']:,}. It finds {counted(correct['gained'], 'other')}."
                )
        return "\n".join([*lines, self._parting()])

    def tables(self) -> list[Table]:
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

    def figure(self) -> "Figure":
        """The windows in which the detections differ most."""
        from eas_neuro.analysis.figures import differences_figure

        return differences_figure(self.worst, self.names, self.class_names)

    def save(self, path: str | PathLike[str]) -> None:
        """That figure, as .png, .svg or .pdf."""
        save_figure(self.figure(), Path(path))

    def _total(self, outcome: str) -> int:
        return sum(counts[outcome] for counts in self.by_size.values())

    def _parting(self) -> str:
        if not self.layers:
            return "They have no spiking layer of the same name and shape to compare."
        if first := next(iter(self.first_layers), None):
            return f"Their spikes first differ in {short_name(first)}."
        spikes = sum(layer.spikes for layer in self.layers.values())
        return f"All {spikes:,} spikes agree, in the {len(self.layers)} layers that they share."


def compare(
    a: Model | str | PathLike[str],
    b: Model | str | PathLike[str],
    events: Events = None,
    backend: str = "cpu",
    *,
    min_score: float = defaults.CONFIDENT,
    every: float = defaults.EVERY_MS,
    threads: int | None = None,
    track: Track = untracked,
) -> Comparison:
    """Run two detectors, bundles or checkpoints, on the same events: by default, A's sample.

    Detections that score `min_score` or more are paired where they have one class and an IoU of
    0.5 or more. `backend` is for bundles.
    """
    if not 0 <= min_score <= 1:
        raise UserError(f"The lowest score must be from 0 to 1, not {min_score}.")
    first, second = models = open_model(a), open_model(b)
    if backend == "loihi" and all(model.quantized for model in models):
        raise UserError("A board runs one model at a time. --backend cpu gives the same spikes.")
    result = Comparison(display_names(a, b), shared_classes(first, second), min_score)
    data, shared = open_data(first, events), _shared_layers(first, second)
    class_ids = first.task.match_classes(data)[1] if isinstance(data, Split) else None
    detectors = (
        Detector(model, backend if model.quantized else "cpu", threads=threads, watch=shared)
        for model in models
    )
    with next(detectors) as ours, next(detectors) as theirs:
        runs = (each.process(data.frames(each.model.input, every)) for each in (ours, theirs))
        for x, y in track(zip(*runs, strict=True), data.frame_count(first.input, every)):
            frame = x.frame
            if frame.labels is not None and class_ids is not None:
                frame = replace(frame, labels=renumbered(frame.labels, class_ids))
            result.add(match_window(frame, *(_scoring(r.boxes, min_score) for r in (x, y))))
            for name in shared:
                before = result.layers.get(name, Disagreement())
                result.layers[name] = before.plus(x.values[name], y.values[name])
    return result


def _scoring(boxes: NDArray, min_score: float) -> NDArray:
    return boxes[boxes["class_confidence"] >= min_score]


def display_names(*models: Model | str | PathLike[str]) -> tuple[str, str]:
    """Their files' names, where those tell them apart."""
    a, b = (Path(each).name if isinstance(each, str | PathLike) else "" for each in models)
    return (a, b) if a and b and a != b else ("A", "B")


def _shared_layers(a: Model, b: Model) -> list[str]:
    ours, theirs = (
        {node.fires: graph.edges[node.fires].shape for node in graph.nodes if node.fires}
        for graph in (a.running_graph, b.running_graph)
    )
    return [name for name, shape in ours.items() if theirs.get(name) == shape]

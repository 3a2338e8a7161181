"""From a model and a split to scores."""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby, islice
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro import assumptions
from eas_neuro.display import Displayed, Table
from eas_neuro.errors import UserError
from eas_neuro.evaluation.cache import ResultCache
from eas_neuro.evaluation.cluster import detect_on_cluster
from eas_neuro.evaluation.processes import detect_in_processes
from eas_neuro.evaluation.windows import Detections, Window, detect
from eas_neuro.events import LabelledRecording, Split, open_split
from eas_neuro.limits import MAX_THREADS
from eas_neuro.runtime.inputs import Track, untracked
from eas_neuro.runtime.models import Model, open_model, require_boxes
from eas_neuro.settings import Settings
from eas_neuro.tasks.detection import Protocol, Scores, choose_protocol, score

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """A split's scores, with the boxes behind them. `reused` windows came from the cache.

    `class_ids` holds the model's number for each of the split's classes.
    """

    protocol: Protocol
    scores: Scores
    reused: int
    split: Split
    detections: list[Detections]
    class_ids: NDArray

    @property
    def windows(self) -> int:
        return len(self.split)

    @property
    def map(self) -> float:
        return self.scores.map

    @property
    def map50(self) -> float:
        return self.scores.map50

    @property
    def scored(self) -> Iterator[Window]:
        """The windows that the protocol leaves, with the labels and boxes that it leaves."""
        for window in _windows(self.detections, self.class_ids):
            for labels, boxes in self.protocol.apply([(window.labels, window.boxes)]):
                yield window._replace(labels=labels, boxes=boxes)

    def summary(self) -> str:
        scores = self.scores
        return (
            f"mAP {scores.map:.3f}, mAP50 {scores.map50:.3f}, mAP75 {scores.map75:.3f}\n"
            f"Protocol: {self.protocol}, on {scores.scored_windows:,} of {self.windows:,} windows."
        )

    def tables(self) -> list[Table]:
        return [self.scores.table()]


def evaluate(
    model: Model | str | PathLike[str],
    events: Split | str | PathLike[str],
    backend: str = "cpu",
    protocol: str | None = None,
    *,
    threads: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    keep: Path | None = None,
    allow_overlap: bool = False,
    track: Track = untracked,
) -> Evaluation:
    """Run a window at each label time of a split, and score the boxes.

    `protocol` is "coco" or "prophesee"; by default the paper's for its data sets, else "coco".
    `workers` processes, or the Dask cluster at `scheduler`, give the result that one process does.
    With `keep`, finished recordings are stored in that folder and are not run again.
    `allow_overlap` scores the authors' checkpoints on a split that they may have been trained on.
    """
    _check_sharing(backend, workers, scheduler)
    require_boxes(model := open_model(model))
    if isinstance(events, str | PathLike):
        events = open_split(events, settings=model.settings)
    if not isinstance(events, Split):
        raise UserError("evaluate needs labels. Give a split, which is a folder such as gen1/test.")
    split = events.for_model(model.settings)
    if not allow_overlap:
        refuse_overlap(model, split)
    rules = choose_protocol(protocol, split)
    names, class_ids = match_classes(model.settings, split)
    if split.paper_set and split.data_name != model.settings.data_name:
        log.warning(
            f"This is {split.paper_set}, but the model's data_name is {model.settings.data_name}. "
            f"If it was trained on this set, give --set data_name={split.data_name}."
        )

    cache = ResultCache(keep, model, backend, split) if keep else None
    recordings = [recording for recording in split.recordings if len(recording)]
    done = {r.name: found for r in recordings if cache and (found := cache.load(r.name))}
    reused = sum(len(each.times) for each in done.values())
    if waiting := [recording for recording in recordings if recording.name not in done]:
        lengths = {recording.name: len(recording) for recording in waiting}
        with closing(_start(model, backend, waiting, threads, workers, scheduler)) as running:
            tracked = track(running, len(split) - reused)
            for name, group in groupby(tracked, lambda window: window.recording):
                # Counted, so that saving need not wait for the next recording's first window.
                done[name] = Detections.gather(islice(group, lengths[name]))
                if cache:
                    cache.save(done[name])
    if cache:
        cache.prune()

    detections = [done[recording.name] for recording in recordings]
    scores = score(((w.labels, w.boxes) for w in _windows(detections, class_ids)), names, rules)
    if cause := assumptions.explain_score(model, scores.map50):
        log.warning(cause)
    return Evaluation(rules, scores, reused, split, detections, class_ids)


def refuse_overlap(model: Model, split: Split) -> None:
    if split.may_overlap(model.sources):
        raise UserError(
            f"{split.folder} has no val.txt, and the authors' code splits N-Caltech101 at random. "
            f"So this model was probably trained on most of {split.name}. Copy its run's train.txt "
            "and val.txt there, or give --allow-overlap for a score that is too high."
        )


def _check_sharing(backend: str, workers: int, scheduler: str | None) -> None:
    if not 1 <= workers <= MAX_THREADS:
        raise UserError(f"--workers must be from 1 to {MAX_THREADS}, not {workers}.")
    if scheduler and workers > 1:
        raise UserError("Give --workers or --scheduler, not both.")
    if scheduler and backend == "cuda":
        raise UserError("--scheduler runs on CPUs. --workers spreads over this machine's GPUs.")
    if scheduler and backend != "cpu":
        raise UserError("Lava cannot start its processes in Dask's. --backend cpu gives the same.")
    if workers > 1 and backend == "loihi":
        raise UserError("One process at a time can use the chip. Leave out --workers.")


def _start(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    workers: int,
    scheduler: str | None,
) -> Generator[Window, None, None]:
    """Windows, with those of each recording together and in order."""
    if scheduler:
        return detect_on_cluster(model, backend, recordings, threads, scheduler)
    if workers > 1:
        return detect_in_processes(model, backend, recordings, threads, workers)
    return detect(model, backend, recordings, threads)


def match_classes(settings: Settings, split: Split) -> tuple[Sequence[str], NDArray]:
    """Names for the model's classes, and the model's number for each class of the split."""
    ours, theirs = settings.labels, split.class_names
    if len(theirs) > len(ours):
        raise UserError(f"{split.name} has {len(theirs)} classes, and the model {len(ours)}.")
    if _unnamed(theirs):
        return ours, np.arange(len(theirs))
    if _unnamed(ours):
        return theirs if len(theirs) == len(ours) else ours, np.arange(len(theirs))
    numbers = {name.casefold(): number for number, name in enumerate(ours)}
    if missing := [name for name in theirs if name.casefold() not in numbers]:
        raise UserError(
            f"{split.name} has the class '{missing[0]}', and the model's are "
            f"{', '.join(ours):.200}. If only the names differ, give --set class_names=A,B,..."
        )
    return ours, np.array([numbers[name.casefold()] for name in theirs])


def _unnamed(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


def _windows(detections: Iterable[Detections], class_ids: NDArray) -> Iterator[Window]:
    """Every window, with its labels under the model's class numbers."""
    for each in detections:
        yield from replace(each, labels=renumbered(each.labels, class_ids))


def renumbered(labels: NDArray, class_ids: NDArray) -> NDArray:
    labels = labels.copy()
    labels["class_id"] = class_ids[labels["class_id"]]
    return labels

"""From a model and a split to scores."""

import json
import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro import assumptions
from eas_neuro.detection import Protocol, Scores, choose_protocol, score
from eas_neuro.detection.scoring import coco_data_set, coco_results
from eas_neuro.errors import UserError
from eas_neuro.evaluation.cluster import detect_on_cluster
from eas_neuro.evaluation.kept import KeptResults
from eas_neuro.evaluation.processes import detect_in_processes
from eas_neuro.evaluation.windows import Window, detect
from eas_neuro.events import LabelledRecording, Split, open_split
from eas_neuro.files import replacing
from eas_neuro.limits import MAX_THREADS
from eas_neuro.runtime.models import Model, open_model
from eas_neuro.settings import Settings

log = logging.getLogger(__name__)

# Wraps the windows still to run, given how many they are.
Progress = Callable[[Iterable[Window], int], Iterable[Window]]


@dataclass(frozen=True)
class Evaluation:
    """`windows` were run, or `reused` from an earlier run. The protocol then left `scored`."""

    protocol: Protocol
    scores: Scores
    windows: int
    reused: int
    scored: list[Window]

    @property
    def map(self) -> float:
        return self.scores.map

    @property
    def map50(self) -> float:
        return self.scores.map50

    def write_coco_results(self, path: Path) -> None:
        _write_json(list(coco_results(window.boxes for window in self.scored)), path)

    def write_coco_labels(self, path: Path) -> None:
        """The annotations that the results' image and category numbers refer to."""
        data_set = coco_data_set([w.labels for w in self.scored], list(self.scores.classes))
        for image, window in zip(data_set["images"], self.scored, strict=True):
            image |= {"file_name": window.recording, "t": window.time}
        _write_json(data_set, path)


def evaluate(
    model: Model | str | PathLike[str],
    split: Split | str | PathLike[str],
    backend: str = "cpu",
    protocol: str | None = None,
    *,
    threads: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    keep: Path | None = None,
    progress: Progress = lambda windows, total: windows,
) -> Evaluation:
    """Run a window at each label time, and score the boxes.

    `protocol` is "coco" or "prophesee"; by default the paper's for its data sets, else "coco".
    `workers` processes, or the Dask cluster at `scheduler`, give the result that one process does.
    With `keep`, finished recordings are stored in that folder and are not run again.
    """
    _check_sharing(backend, workers, scheduler)
    model = open_model(model)
    split = split if isinstance(split, Split) else open_split(split)
    rules = choose_protocol(protocol, split)
    names, numbers = _match_classes(model.settings, split)
    if split.paper_set and split.data_name != model.settings.data_name:
        log.warning(
            f"This is {split.paper_set}, but the model's data_name is {model.settings.data_name}. "
            f"If it was trained on this set, give --set data_name={split.data_name}."
        )

    kept = KeptResults(keep, model, backend, split) if keep else None
    recordings = [recording for recording in split.recordings if len(recording)]
    done = {r.name: windows for r in recordings if kept and (windows := kept.load(r.name))}
    reused = sum(map(len, done.values()))
    if waiting := [recording for recording in recordings if recording.name not in done]:
        lengths = {recording.name: len(recording) for recording in waiting}
        with closing(_start(model, backend, waiting, threads, workers, scheduler)) as running:
            tracked = progress(running, len(split) - reused)
            for name, group in groupby(tracked, lambda window: window.recording):
                # Counted, so that saving need not wait for the next recording's first window.
                done[name] = list(islice(group, lengths[name]))
                if kept:
                    kept.save(done[name])

    scored = []
    for window in (window for recording in recordings for window in done[recording.name]):
        renumbered = window.labels.copy()
        renumbered["class_id"] = numbers[window.labels["class_id"]]
        for labels, boxes in rules.apply([(renumbered, window.boxes)]):
            scored.append(window._replace(labels=labels, boxes=boxes))
    scores = score(((window.labels, window.boxes) for window in scored), names, rules)
    if cause := assumptions.explain_score(model, scores.map50):
        log.warning(cause)
    return Evaluation(rules, scores, len(split), reused, scored)


def _check_sharing(backend: str, workers: int, scheduler: str | None) -> None:
    if not 1 <= workers <= MAX_THREADS:
        raise UserError(f"--workers must be from 1 to {MAX_THREADS}, not {workers}.")
    if scheduler and workers > 1:
        raise UserError("Give --workers or --scheduler, not both.")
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


def _match_classes(settings: Settings, split: Split) -> tuple[Sequence[str], NDArray]:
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


def _write_json(value: object, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value))

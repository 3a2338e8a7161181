"""From a model and a split to scores."""

import logging
import pickle
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro.backends import backend_traits
from eas_neuro.bundle import Model, assumptions
from eas_neuro.display import Displayed, Table
from eas_neuro.errors import UserError
from eas_neuro.evaluation.cache import ResultCache
from eas_neuro.evaluation.cluster import predict_on_cluster
from eas_neuro.evaluation.processes import predict_in_processes
from eas_neuro.evaluation.windows import predict
from eas_neuro.events import LabelledRecording, Split, open_split
from eas_neuro.limits import MAX_THREADS
from eas_neuro.runtime.inputs import Track, untracked
from eas_neuro.runtime.models import ModelOrPath, open_model, with_task_for
from eas_neuro.tasks import Metrics
from eas_neuro.tasks.detection import Decode
from eas_neuro.tasks.results import RecordingResults, WindowResult

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """A model's scores on a split.

    The task's scores are attributes too: `map`, `map50` and `map75` for a detector, and
    `accuracy`, `samples` and `confusion` for a classifier.

    Attributes:
        scores: The task's metrics.
        reused: How many windows came from the cache.
        split: The split.
        results: Each recording's labels and predictions.
    """

    scores: Metrics
    reused: int
    split: Split
    results: list[RecordingResults]

    @property
    def windows(self) -> int:
        return len(self.split)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "scores"), name)

    def summary(self) -> str:
        return self.scores.summary()

    def tables(self) -> list[Table]:
        return self.scores.tables()


def evaluate(
    model: ModelOrPath,
    events: Split | str | PathLike[str],
    backend: str = "cpu",
    protocol: str | None = None,
    *,
    decode: Decode | None = None,
    class_names: Sequence[str] = (),
    threads: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    keep: Path | None = None,
    allow_overlap: bool = False,
    track: Track = untracked,
) -> Evaluation:
    """Score a detector or a classifier on labelled recordings.

    Args:
        model: A bundle, or the path of a bundle or of a checkpoint. An imported network with an
            output for each class folder is taken as a classifier.
        events: A data set's split, or its folder.
        backend: Where the model runs.
        protocol: How boxes are scored: "coco" or "prophesee". By default it is the paper's for
            its data sets, and else "coco".
        decode: For an imported detector, a function from its output to boxes, as for `Detector`.
        class_names: The names of the model's classes, or of `decode`'s, in the order of their
            numbers. By default an imported network's classes are the split's, in its order.
        threads: How many CPU threads each process uses.
        workers: How many processes share the work. They give the result that one process does.
        scheduler: The address of a Dask cluster that shares the work instead.
        keep: A folder in which a detector's finished recordings are stored, and not run again.
        allow_overlap: Whether to score the authors' checkpoints on a split that they may have
            been trained on.
        track: Wraps the windows, given their number, to show progress.

    Returns:
        The scores, with the predictions behind them.

    Raises:
        UserError: The split cannot be read, or its labels do not suit the model.
    """
    _check_sharing(backend, workers, scheduler)
    model = open_model(model)
    if isinstance(events, str | PathLike):
        events = open_split(events, settings=model.input)
    if not isinstance(events, Split):
        raise UserError("evaluate needs labels. Give a split, which is a folder such as gen1/test.")
    split = events.for_model(model.input)
    model = with_task_for(model, split, decode, class_names)
    model.task.check_split(split, protocol)
    if not allow_overlap:
        refuse_overlap(model, split)
    if (
        split.paper_set
        and "data_name" in model.sources
        and split.data_name != model.input.data_name
    ):
        log.warning(
            f"This is {split.paper_set}, but the model's data_name is {model.input.data_name}. "
            f"If it was trained on this set, give --set data_name={split.data_name}."
        )
    if decode and (scheduler or workers > 1):
        _check_sendable(decode)

    # A function has no fingerprint, and a classifier's sample takes less time to run than to store.
    cached = keep and not decode and split.task == "detection"
    cache = ResultCache(keep, model, backend, split) if keep and cached else None
    recordings = [recording for recording in split.recordings if len(recording)]
    done = {r.name: found for r in recordings if cache and (found := cache.load(r.name))}
    reused = sum(len(each.times) for each in done.values())
    if waiting := [recording for recording in recordings if recording.name not in done]:
        lengths = {recording.name: len(recording) for recording in waiting}
        with closing(_start(model, backend, waiting, threads, workers, scheduler)) as running:
            tracked = track(running, len(split) - reused)
            for name, group in groupby(tracked, lambda window: window.recording):
                # Counted, so that saving need not wait for the next recording's first window.
                done[name] = RecordingResults.gather(islice(group, lengths[name]))
                if cache:
                    cache.save(done[name])
    if cache:
        cache.prune()

    results = [done[recording.name] for recording in recordings]
    pairs = ((window.labels, window.predictions) for each in results for window in each)
    scores = model.task.score(pairs, split, protocol)
    if cause := assumptions.explain_score(model, scores):
        log.warning(cause)
    return Evaluation(scores, reused, split, results)


def refuse_overlap(model: Model, split: Split) -> None:
    """Refuse to score a model on windows that it was probably trained on."""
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
    traits = backend_traits(backend)
    if scheduler and traits.is_gpu:
        raise UserError("--scheduler runs on CPUs. --workers spreads over this machine's GPUs.")
    if scheduler and not traits.runs_in_dask:
        raise UserError("Lava cannot start its processes in Dask's. --backend cpu gives the same.")
    if workers > 1 and traits.is_board:
        raise UserError("One process at a time can use the chip. Leave out --workers.")


def _start(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    workers: int,
    scheduler: str | None,
) -> Generator[WindowResult, None, None]:
    """Windows, with those of each recording together and in order."""
    if scheduler:
        return predict_on_cluster(model, backend, recordings, threads, scheduler)
    if workers > 1:
        return predict_in_processes(model, backend, recordings, threads, workers)
    return predict(model, backend, recordings, threads)


def _check_sendable(decode: Decode) -> None:
    try:
        pickle.dumps(decode)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(
            "Other processes must import the decode function, so define it at the top level of a "
            f"module, or use one worker: {error}"
        ) from error

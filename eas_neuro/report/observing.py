"""The one pass over the windows that gathers everything in the page."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import tee

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.api.profiling import Profiler, distinct
from eas_neuro.arithmetic import ONE
from eas_neuro.backends import backend_traits
from eas_neuro.bundle import Model
from eas_neuro.energy.profile import Profile
from eas_neuro.events import Frame, letterbox_scale
from eas_neuro.report.sampling import SamplerStatistics
from eas_neuro.runtime.detector import Detector, Result
from eas_neuro.runtime.inputs import Data

SNAPSHOTS = 6


@dataclass(frozen=True)
class Snapshot:
    """One window. Its maps are in the network's input pixels, summed over bins and channels."""

    index: int
    frame: Frame
    predictions: NDArray
    counts: NDArray
    sampled: NDArray | None
    firings: NDArray | None


@dataclass(frozen=True)
class Observations:
    """What one pass of a model over the windows showed.

    `windows` has each window's labels and predictions, if they were asked for.
    """

    profile: Profile
    snapshots: list[Snapshot]
    sampler: SamplerStatistics | None
    windows: list[tuple[NDArray | None, NDArray]]


def observe(
    model: Model,
    frames: Iterable[Frame],
    count: int,
    backend: str,
    energy_model: str,
    threads: int | None,
    every_ms: float = defaults.EVERY_MS,
    keep_predictions: bool = False,
    source: Data | None = None,
) -> Observations:
    """Run a model over the frames, and gather its profile, some snapshots and its predictions.

    Snapshots are evenly spaced among the `count` frames, except that silence is passed over.
    """
    profiler, sampler = Profiler(model, energy_model), model.graph.sampler
    watch = [*profiler.watch, *((sampler.name, sampler.spikes_name) if sampler else ())]
    statistics = SamplerStatistics(model.graph.input.edge.steps)
    marks = [(2 * index + 1) * count // (2 * SNAPSHOTS) for index in range(SNAPSHOTS)]
    snapshots: list[Snapshot] = []
    windows: list[tuple[NDArray | None, NDArray]] = []

    def recorded(results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            if keep_predictions:
                windows.append((result.frame.labels, result.predictions))
            yield result

    seen = 0
    with ExitStack() as stack:

        def run(name: str, frames: Iterable[Frame], watch: Iterable[str] = ()) -> Iterator[Result]:
            detector = stack.enter_context(Detector(model, name, threads=threads, watch=watch))
            return detector.process(frames)

        if backend_traits(backend).is_board:
            # A readout for every layer may not fit, so the board gives boxes and cpu counts spikes.
            frames, again = tee(frames)
            pairs = zip(run(backend, frames), run("cpu", again, watch), strict=True)
            results: Iterable[Result] = (replace(x, values=y.values) for x, y in pairs)
        else:
            results = run(backend, frames, watch)
        for result, alike in distinct(recorded(results)):
            profiler.add(result, alike)
            if sampler:
                statistics.add(result.values[sampler.spikes_name], alike)
            index, seen = seen, seen + alike
            due = marks and seen > marks[0] and not result.frame.silent
            if due or (seen == count and not snapshots):
                snapshots.append(_snapshot(index, result, model))
                marks = [mark for mark in marks if mark >= seen]
    return Observations(
        profiler.profile(every_ms, source), snapshots, statistics if sampler else None, windows
    )


def _snapshot(index: int, result: Result, model: Model) -> Snapshot:
    frame, sampler = result.frame, model.graph.sampler
    scale = letterbox_scale(frame.sensor, model.input)
    width, height = (max(int(side * scale), 1) for side in frame.sensor)

    def summed(value: NDArray) -> NDArray:
        return np.abs(value[:, :height, :width], dtype=np.float32).sum((0, 3))

    return Snapshot(
        index,
        frame,
        result.predictions,
        counts=summed(frame.bins().transpose(0, 2, 3, 1)),
        sampled=summed(result.values[sampler.name]) / ONE if sampler else None,
        firings=summed(result.values[sampler.spikes_name]) if sampler else None,
    )

"""The one pass over the windows that gathers everything in the page."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from eas_neuro.arithmetic import ONE
from eas_neuro.events import Frame, letterbox_scale
from eas_neuro.report.picture import confident, draw
from eas_neuro.report.sampling import SamplerTally
from eas_neuro.runtime.detector import Detector, Result
from eas_neuro.runtime.models import Model
from eas_neuro.runtime.profiling import Profile, Profiler, distinct

SNAPSHOTS = 6


@dataclass(frozen=True)
class Snapshot:
    """One window. Its maps are in the network's input pixels, summed over bins and channels."""

    time: int
    picture: Image.Image
    confident: NDArray
    counts: NDArray
    sampled: NDArray | None
    firings: NDArray | None


@dataclass(frozen=True)
class Observations:
    profile: Profile
    snapshots: list[Snapshot]
    sampler: SamplerTally | None


def observe(
    model: Model,
    frames: Iterable[Frame],
    count: int,
    backend: str,
    prices: str,
    threads: int | None,
) -> Observations:
    """Snapshots are evenly spaced among the `count` frames, except that silence is passed over."""
    profiler, sampler = Profiler(model, prices), model.graph.sampler
    watch = [*profiler.watch, *((sampler.name, sampler.spikes_name) if sampler else ())]
    tally = SamplerTally(model.graph.input.edge.steps)
    marks = [(2 * index + 1) * count // (2 * SNAPSHOTS) for index in range(SNAPSHOTS)]
    snapshots: list[Snapshot] = []
    seen = 0
    with Detector(model, backend, threads=threads, watch=watch) as detector:
        for result, windows in distinct(detector.process(frames)):
            profiler.add(result, windows)
            if sampler:
                tally.add(result.values[sampler.spikes_name], windows)
            seen += windows
            due = marks and seen > marks[0] and not result.frame.silent
            if due or (seen == count and not snapshots):
                snapshots.append(_snapshot(result, model))
                marks = [mark for mark in marks if mark >= seen]
    return Observations(profiler.profile(), snapshots, tally if sampler else None)


def _snapshot(result: Result, model: Model) -> Snapshot:
    frame, sampler = result.frame, model.graph.sampler
    scale = letterbox_scale(frame.sensor, model.settings)
    width, height = (max(int(side * scale), 1) for side in frame.sensor)

    def summed(value: NDArray) -> NDArray:
        return np.abs(value[:, :height, :width], dtype=np.float32).sum((0, 3))

    return Snapshot(
        frame.time,
        draw(result, model.settings.labels),
        confident(result.boxes),
        counts=summed(frame.bins().transpose(0, 2, 3, 1)),
        sampled=summed(result.values[sampler.name]) / ONE if sampler else None,
        firings=summed(result.values[sampler.spikes_name]) if sampler else None,
    )

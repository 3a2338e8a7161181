"""The input that travels in a bundle, for commands that are given none."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events import EVENT, InputSpec, Recording, Sensor, Split
from eas_neuro.events.datasets.prophesee import PropheseeRecording
from eas_neuro.events.tensors import Tensors

SAMPLE_US = 1_000_000
SAMPLE_EVENTS = 2_000_000
# Events a pixel a second: a moderately busy scene.
OUTLINE_RATE, NOISE_RATE = 1.5, 0.1
OUTLINES = 6
RANDOM_WINDOWS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """A short recording that a bundle carries."""

    name: str
    events: NDArray
    sensor: Sensor
    synthetic: bool

    def recording(self) -> Recording:
        return Recording.from_events(self.name, self.events, self.sensor, time_unit="us")

    def __repr__(self) -> str:
        kind = "synthetic" if self.synthetic else "recorded"
        return f"{self.name}: {len(self.events):,} {kind} events"


@dataclass(frozen=True)
class RandomSample:
    """The random spikes that stand in for a recording in an imported network's bundle.

    Windows of [steps, C, H, W], in which each input spikes with probability `rate`.
    """

    shape: tuple[int, ...]
    rate: float
    name = "random spikes"
    synthetic = True

    def recording(self) -> Tensors:
        draws = np.random.default_rng(0).random((RANDOM_WINDOWS, *self.shape), np.float32)
        return Tensors(self.name, draws < self.rate)

    def __str__(self) -> str:
        return f"{self.name}, at {self.rate:.1%} of its inputs"


def recorded_sample(data: Recording | Split, settings: InputSpec) -> Sample:
    """Make a sample of the start of a user's data.

    The start of a user's data. People pass bundles on, so it goes in only when they ask.
    """
    if isinstance(data, Recording):
        return _recorded(data)
    first = data.recordings[0]
    if isinstance(first, PropheseeRecording):
        return replace(_recorded(first.recording), sensor=data.sensor)
    frame = data.frame(0, settings)
    if frame.events is None or frame.silent:
        raise UserError(f"{first.name} begins with no events that --keep-sample could store.")
    return _recorded(Recording.from_events(first.name, frame.events, data.sensor, time_unit="us"))


def _recorded(recording: Recording) -> Sample:
    """The recording's first second, or less where that has too many events."""
    events: NDArray = np.empty(0, EVENT)
    for chunk in recording.chunks():
        events = np.concatenate([events, chunk])
        early = events["t"] < events["t"][:1] + SAMPLE_US
        events = events[early][:SAMPLE_EVENTS]
        if not early.all() or len(events) == SAMPLE_EVENTS:
            break
    return Sample(f"the start of {recording.name}", events, recording.sensor, synthetic=False)


def synthetic_sample(settings: InputSpec) -> Sample:
    """Make a sample of rings drifting over noise, which resembles no real scene."""
    rng = np.random.default_rng(0)
    height, width = settings.input_size
    # Small, as the letterbox enlarges it without changing the counts in a pixel.
    sensor = Sensor(*(max(side * min(width, 160) // width, 1) for side in (width, height)))
    size, pixels = np.array(sensor), sensor.width * sensor.height
    count, noise = round(OUTLINE_RATE * pixels), round(NOISE_RATE * pixels)

    seconds, ring = np.sort(rng.random(count + noise)), rng.integers(OUTLINES, size=count + noise)
    start, end = rng.uniform(0.2, 0.8, (2, OUTLINES, 2)) * size
    radius = rng.uniform(0.05, 0.15, (OUTLINES, 1)) * size.min()
    angle = rng.uniform(0, 2 * np.pi, count + noise)
    outward, velocity = np.stack([np.cos(angle), np.sin(angle)], 1), (end - start)[ring] / 2
    places = start[ring] + velocity * seconds[:, None] + radius[ring] * outward
    places[rng.choice(len(places), noise, replace=False)] = rng.random((noise, 2)) * size

    events = np.empty(len(places), EVENT)
    events["t"], events["p"] = seconds * SAMPLE_US, (outward * velocity).sum(1) > 0
    events["x"], events["y"] = places.clip(0, size - 1).T
    return Sample("rings over noise", events, sensor, synthetic=True)

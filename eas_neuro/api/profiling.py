"""Operations and estimated energy, from the spikes that a model fires on real windows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, chain, groupby, islice
from operator import itemgetter
from os import PathLike
from typing import Any

from pydantic import BaseModel

from eas_neuro import defaults, presets
from eas_neuro.bundle import Model
from eas_neuro.compiler import compile_graph
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.models import load_energy_models
from eas_neuro.energy.profile import Profile
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Split
from eas_neuro.models import ModelConfig, resolve
from eas_neuro.models.float_graph import float_graph
from eas_neuro.runtime.detector import Detector, Result
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.models import open_model
from eas_neuro.targets.loihi2.fit import fit
from eas_neuro.targets.loihi2.timing import Timing, timing

# The paper's energy table has a spiking head. Its other settings are the defaults.
_TABLE_SETTINGS = {"use_spike": "full_spike_v2"}
_CHIP_ENERGY_MODEL = "loihi"


class Profiler:
    """Give `watch` to a Detector, and each of its results to `add`."""

    def __init__(self, model: Model, energy_model: str = defaults.ENERGY_MODEL) -> None:
        self._chosen, energy_models = load_energy_models(energy_model)
        layers = model.costs()
        self._accumulator = EnergyAccumulator(model.graph, layers, energy_models)
        self.watch = self._accumulator.watch
        self._graph, self._costs = model.graph, layers
        self._gaps: Counter[float] = Counter()
        self._last: tuple[int, int] | None = None

    def add(self, result: Result, windows: int = 1) -> None:
        self._accumulator.add(result.values, result.frame.time, windows)
        if self._last and (gap := result.frame.time - self._last[0]) > 0:
            self._gaps[round(gap / self._last[1] / 1000, 3)] += self._last[1]
        self._last = result.frame.time, windows

    def profile(self, every: float | None = None) -> Profile:
        """Windows come `every` so many milliseconds: by default, the commonest gap between them."""
        if not self._accumulator.windows:
            raise UserError("There is no window to profile.")
        summary, neurobench = (
            _summary(self._accumulator, self._chosen),
            self._accumulator.neurobench,
        )
        every = every or max(self._gaps, key=self._gaps.__getitem__, default=defaults.EVERY_MS)
        return replace(summary, neurobench=neurobench.metrics(), chip=self._timing(summary, every))

    def _timing(self, summary: Profile, every: float) -> Timing | None:
        if not (needs := fit(self._graph)).populations:
            return None
        operations: dict[str, float] = defaultdict(float)
        for cost, row in zip(self._costs, summary.layers, strict=True):
            for kind in ("chip_weight_ops", "chip_support_ops"):
                operations[cost.node] += row.counts[kind].mean
        chosen = summary.estimate
        estimate = chosen if chosen.prices.chip else summary.estimates[_CHIP_ENERGY_MODEL]
        return timing(needs, operations, estimate.chip_mj or 0, every)


def profile(
    model: Model | str | PathLike[str],
    events: Events | Iterable[Frame] = None,
    backend: str = "cpu",
    *,
    prices: str = defaults.ENERGY_MODEL,
    every: float | None = None,
    threads: int | None = None,
    track: Track = untracked,
) -> Profile:
    """Count a window's operations on the events, and estimate its energy and the chip's time.

    `events` are by default the model's sample, and may also be frames. `prices` is a packaged
    energy model's name, or the path of a TOML file. `every` is the milliseconds between windows:
    by default 50, or what the frames' own times say.
    """
    model, data = open_model(model), None
    profiler, measured = Profiler(model, prices), None
    if isinstance(events, Events):
        data, period = open_data(model, events), defaults.EVERY_MS if every is None else every
        count = data.frame_count(model.input, period)
        frames = track(data.frames(model.input, period), count)
    else:
        frames = events
    if backend == "loihi":
        # Reading every layer would double the board's load, so cpu counts the same spikes.
        frames = iter(frames)
        first = list(islice(frames, defaults.REPLAYED_WINDOWS))
        with Detector(model, backend, threads=threads) as detector:
            list(detector.process(first))
            measured = detector.backend.measured()
        backend, frames = "cpu", chain(first, frames)
    with Detector(model, backend, threads=threads, watch=profiler.watch) as detector:
        for result, windows in distinct(detector.process(frames)):
            profiler.add(result, windows)
    found = profiler.profile(every)
    if isinstance(data, Split):
        recordings = data.for_model(model.input).recordings
        ends = zip(recordings, accumulate(map(len, recordings)), strict=True)
        worst = next(each.name for each, end in ends if found.estimate.worst_window < end)
        found = replace(found, worst_recording=worst)
    return replace(found, measured=measured, synthetic=events is None and model.sample.synthetic)


def distinct(results: Iterable[Result]) -> Iterator[tuple[Result, int]]:
    """Each result, and how many windows it stands for. Those of one silence share their values."""
    for alike in map(itemgetter(1), groupby(results, lambda result: id(result.values))):
        yield next(alike), 1 + sum(1 for _ in alike)


def silent_profile(config: ModelConfig, prices: str = defaults.ENERGY_MODEL) -> Profile:
    """What the architecture alone decides: the work of a window in which nothing fires."""
    (graph, host), (chosen, energy_models) = (
        compile_graph(float_graph(config)),
        load_energy_models(prices),
    )
    accumulator = EnergyAccumulator(graph, graph.costs() + host.costs(), energy_models)
    accumulator.add_silence()
    return replace(_summary(accumulator, chosen), windows=0)


class _Size(BaseModel):
    width: float
    depth: float


def table_settings(preset: str, overrides: Mapping[str, Any]) -> ModelConfig:
    """A model preset's width and depth, at the settings of the paper's energy table."""
    size = presets.load("models", preset, _Size, "model preset").model_dump()
    return resolve({"--set": overrides, preset: size, "the paper": _TABLE_SETTINGS})[0]


def _summary(accumulator: EnergyAccumulator, chosen: str) -> Profile:
    *rows, total = accumulator.rows()
    layers, stages = rows[: -len(accumulator.stages)], rows[-len(accumulator.stages) :]
    return Profile(accumulator.windows, chosen, layers, stages, total, accumulator.estimates())

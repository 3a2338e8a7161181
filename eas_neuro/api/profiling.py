"""`eas_neuro.profile`: a network's operations and estimated energy on real input."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, chain, groupby, islice
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from eas_neuro import defaults, presets
from eas_neuro.backends import backend_traits
from eas_neuro.bundle import Model
from eas_neuro.compiler import compile_graph
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.models import load_energy_models, without_chips
from eas_neuro.energy.profile import Profile
from eas_neuro.energy.verdict import Latency
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.models import ModelConfig, resolve
from eas_neuro.models.float_graph import float_graph
from eas_neuro.runtime.detector import Detector, Result
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.models import open_model
from eas_neuro.targets.loihi2.fit import fit
from eas_neuro.targets.loihi2.timing import Timing, timing

if TYPE_CHECKING:
    from torch import Tensor, nn

# The paper's energy table has a spiking head. Its other settings are the defaults.
_TABLE_SETTINGS = {"use_spike": "full_spike_v2"}
_CHIP_ENERGY_MODEL = "loihi"


class Profiler:
    """Builds a model's profile. Pass `watch` to a Detector, and each of its results to `add`.

    Args:
        model: A bundle or a float model.
        energy_model: The chosen energy model's name, or the path of its TOML file.
        chip: Whether to estimate Loihi 2's energy and time, for which the graph is mapped to it.
    """

    def __init__(
        self, model: Model, energy_model: str = defaults.ENERGY_MODEL, chip: bool = True
    ) -> None:
        self._chosen, energy_models = load_energy_models(energy_model)
        if not (chip or energy_models[self._chosen].chip):
            energy_models = without_chips(energy_models)
        self._model, self._costs = model, model.costs()
        self._accumulator = EnergyAccumulator(model.graph, self._costs, energy_models)
        self.watch = self._accumulator.watch
        self._gaps: Counter[float] = Counter()
        self._last: tuple[int, int] | None = None

    def add(self, result: Result, windows: int = 1) -> None:
        """Count one result, which stands for `windows` identical windows in a row."""
        self._accumulator.add(result.values, result.frame.time, windows)
        if self._last and (gap := result.frame.time - self._last[0]) > 0:
            self._gaps[round(gap / self._last[1] / 1000, 3)] += self._last[1]
        self._last = result.frame.time, windows

    def profile(self, every: float | None = None, source: object = None) -> Profile:
        """The profile of the windows so far.

        Args:
            every: The milliseconds between windows. By default it is their commonest gap.
            source: Where the windows came from. Arrays and a classifier's samples have no period.

        Raises:
            UserError: No window was added.
        """
        if not self._accumulator.windows:
            raise UserError("There is no window to profile.")
        summary = _summary(self._accumulator, self._chosen)
        every = every or max(self._gaps, key=self._gaps.__getitem__, default=defaults.EVERY_MS)
        chip = self._timing(summary, every) if _CHIP_ENERGY_MODEL in summary.estimates else None
        on_events = self._model.takes_events and not isinstance(source, Tensors)
        window_ms = -self._model.input.window if on_events else 0
        separate = isinstance(source, Split) and source.task == "classification"
        latency = Latency(
            window_ms or None,
            every if window_ms and not separate else None,
            chip.latency_ms if chip else None,
        )
        neurobench = self._accumulator.neurobench.metrics()
        return replace(summary, neurobench=neurobench, chip=chip, latency=latency)

    def _timing(self, summary: Profile, every: float) -> Timing | None:
        if not (needs := fit(self._model.graph)).populations:
            return None
        operations: dict[str, float] = defaultdict(float)
        for cost, row in zip(self._costs, summary.layers, strict=True):
            for kind in ("chip_weight_ops", "chip_support_ops"):
                operations[cost.node] += row.counts[kind].mean
        chosen = summary.estimate
        estimate = chosen if chosen.prices.chip else summary.estimates[_CHIP_ENERGY_MODEL]
        return timing(needs, operations, estimate.chip_mj or 0, every)


def profile(
    model: "Model | str | PathLike[str] | nn.Module",
    events: "Events | Iterable[Frame] | Tensor | Iterable[Any]" = None,
    backend: str = "cpu",
    *,
    prices: str = defaults.ENERGY_MODEL,
    every: float | None = None,
    threads: int | None = None,
    track: Track = untracked,
    chip: bool = True,
    batch_axis: int | None = None,
    T: int | None = None,
) -> Profile:
    """Count a network's operations, and estimate its energy beside that of its ANN baseline.

    A bundle or a checkpoint is profiled per window of events. Any PyTorch module is profiled per
    sample, as it runs, with no conversion, and is left unchanged.

    Args:
        model: A bundle, the path of a bundle or a checkpoint, or a `torch.nn.Module`.
        events: For a bundle or a checkpoint: a path, an opened source, an array or an iterable of
            frames, and by default the model's own sample. For a module: a tensor, or an iterable
            of the batches that it takes, such as a `DataLoader`.
        backend: What runs a bundle or a checkpoint.
        prices: The energy model: a packaged one's name, or the path of a TOML file.
        every: The milliseconds between windows. By default it is 50, or the frames' own period.
        threads: The CPU threads for a bundle or a checkpoint.
        track: Wraps the frames, given their number, to show progress.
        chip: Whether to estimate Loihi 2's energy and time too. A module never has them.
        batch_axis: The batch axis of a module's input. By default the input is read as
            [T, N, C, H, W], [T, N, C], [N, C, H, W] or [N, C].
        T: The number of time steps that a module runs, where the shapes do not show it. A module
            that takes one step in each call is called so many times on a static input.

    Returns:
        The counts and energies by layer, by stage and in total, under every energy model.

    Raises:
        UserError: The model, the input or the energy model cannot be used, an option does not
            apply to this kind of model, or a module needs `T` or `batch_axis`.
    """
    # Whoever holds a module has imported torch, which a bundle does not need.
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        from eas_neuro.frontends.pytorch.profiling import profile_module

        if backend != "cpu" or every is not None or threads is not None:
            raise UserError(
                "A module runs in PyTorch on its own device, so it takes no backend, every or "
                "threads. Export it to profile it with those."
            )
        return profile_module(model, events, energy_model=prices, batch_axis=batch_axis, steps=T)
    if batch_axis is not None or T is not None:
        raise UserError("batch_axis and T are for a PyTorch module. This model records its own.")
    opened = open_model(model)  # type: ignore[arg-type]
    profiler = Profiler(opened, prices, chip)
    data = None
    if isinstance(events, Events):
        data, period = open_data(opened, events), defaults.EVERY_MS if every is None else every
        frames = track(*opened.task.frames(data, opened.input, period))
    else:
        frames = events
    measured = _run(opened, frames, profiler, backend, threads)
    found = profiler.profile(every, data)
    if isinstance(data, Split):
        recordings = data.for_model(opened.input).recordings
        ends = zip(recordings, accumulate(map(len, recordings)), strict=True)
        worst = next(each.name for each, end in ends if found.estimate.worst_window < end)
        found = replace(found, worst_recording=worst)
    return replace(found, measured=measured, synthetic=events is None and opened.sample.synthetic)


def _run(
    model: Model, frames: Iterable[Frame], profiler: Profiler, backend: str, threads: int | None
) -> Any:
    """Give the profiler every window. Returns a real chip's own measurement, or None."""
    measured = None
    if backend_traits(backend).is_board:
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
    return measured


def distinct(results: Iterable[Result]) -> Iterator[tuple[Result, int]]:
    """Give each result with the number of windows that it stands for.

    The windows of one silence share their values, and so need to be counted only once.
    """
    for alike in map(itemgetter(1), groupby(results, lambda result: id(result.values))):
        yield next(alike), 1 + sum(1 for _ in alike)


def silent_profile(config: ModelConfig, energy_model: str = defaults.ENERGY_MODEL) -> Profile:
    """Profile an architecture without weights, as one window in which nothing fires."""
    chosen, energy_models = load_energy_models(energy_model)
    graph, host = compile_graph(float_graph(config))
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
    return Profile(accumulator.windows, chosen, *accumulator.sections(), accumulator.estimates())

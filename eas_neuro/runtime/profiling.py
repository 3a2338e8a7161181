"""Operations and estimated energy, from the spikes that a model fires on real windows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from os import PathLike
from typing import Any

from pydantic import BaseModel

from eas_neuro import defaults, presets
from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.quantization import connections
from eas_neuro.energy.ledger import Estimate, Ledger, Row
from eas_neuro.energy.prices import every_set
from eas_neuro.errors import UserError
from eas_neuro.events import Frame
from eas_neuro.frontends.eas_snn.graph import float_graph
from eas_neuro.graph import Cost
from eas_neuro.runtime.detector import Detector, Result
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.runtime.models import Model, open_model
from eas_neuro.settings import Settings, resolve

# The paper's energy table has a spiking head. Its other settings are the defaults.
_TABLE_SETTINGS = {"use_spike": "full_spike_v2"}


@dataclass(frozen=True)
class Profile:
    """Figures for one window. `prices` names the estimate that the energies below come from.

    `measured` is the backend's own measurement, which only a real chip gives.
    """

    windows: int
    prices: str
    layers: list[Row]
    stages: list[Row]
    total: Row
    estimates: dict[str, Estimate]
    neurobench: dict[str, Any] | None = None
    measured: Any = None

    @property
    def energy_mj(self) -> float:
        return self.estimates[self.prices].energy_mj.mean

    @property
    def ann_energy_mj(self) -> float:
        return self.estimates[self.prices].ann_energy_mj

    @property
    def firing_rate(self) -> float | None:
        return self.total.firing_rate


class Profiler:
    """Give `watch` to a Detector, and each of its results to `add`."""

    def __init__(self, model: Model, prices: str = defaults.PRICES) -> None:
        self._prices, price_sets = every_set(prices)
        layers = model.graph.costs() + model.host.costs()
        if isinstance(model, FloatModel):
            layers = _with_float_weights(layers, model)
        self._ledger = Ledger(model.graph, layers, price_sets)
        self.watch = self._ledger.watch

    def add(self, result: Result, windows: int = 1) -> None:
        self._ledger.add(result.values, result.frame.time, windows)

    def profile(self) -> Profile:
        if not self._ledger.windows:
            raise UserError("There is no window to profile.")
        neurobench = self._ledger.neurobench.metrics()
        return replace(_summary(self._ledger, self._prices), neurobench=neurobench)


def profile(
    model: Model | str | PathLike[str],
    frames: Iterable[Frame],
    backend: str = "cpu",
    *,
    prices: str = defaults.PRICES,
    threads: int | None = None,
) -> Profile:
    """Run the frames. `prices` is a packaged set's name, or the path of a TOML file."""
    model = open_model(model)
    profiler = Profiler(model, prices)
    with Detector(model, backend, threads=threads, watch=profiler.watch) as detector:
        for result, windows in distinct(detector.process(frames)):
            profiler.add(result, windows)
    return replace(profiler.profile(), measured=getattr(detector.backend, "measured", None))


def distinct(results: Iterable[Result]) -> Iterator[tuple[Result, int]]:
    """Each result, and how many windows it stands for. Those of one silence share their values."""
    for alike in map(itemgetter(1), groupby(results, lambda result: id(result.values))):
        yield next(alike), 1 + sum(1 for _ in alike)


def silent_profile(settings: Settings, prices: str = defaults.PRICES) -> Profile:
    """What the architecture alone decides: the work of a window in which nothing fires."""
    (graph, host), (chosen, price_sets) = compile_graph(float_graph(settings)), every_set(prices)
    ledger = Ledger(graph, graph.costs() + host.costs(), price_sets)
    ledger.add_silence()
    return replace(_summary(ledger, chosen), windows=0)


class _Size(BaseModel):
    width: float
    depth: float


def table_settings(preset: str, overrides: Mapping[str, Any]) -> Settings:
    """A model preset's width and depth, at the settings of the paper's energy table."""
    size = presets.load("models", preset, _Size, "model preset").model_dump()
    return resolve({"--set": overrides, preset: size, "the paper": _TABLE_SETTINGS})[0]


def _summary(ledger: Ledger, prices: str) -> Profile:
    *rows, total = ledger.rows()
    layers, stages = rows[: -len(ledger.stages)], rows[-len(ledger.stages) :]
    return Profile(ledger.windows, prices, layers, stages, total, ledger.estimates())


def _with_float_weights(layers: list[Cost], model: FloatModel) -> list[Cost]:
    """Quantization makes zeros that the checkpoint does not have, and NeuroBench counts zeros."""
    graph = model.float_graph

    def in_float(layer: Cost) -> Cost:
        if not (layer.fan_out and layer.fires):
            return layer
        ((_, conv),) = connections(graph, graph[layer.node])
        return replace(layer, fan_out=replace(layer.fan_out, weights=conv.weights))

    return list(map(in_float, layers))

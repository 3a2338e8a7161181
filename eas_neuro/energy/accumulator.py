"""Counts over many windows, and their estimated energy under each energy model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy import counts
from eas_neuro.energy.activity import Meter
from eas_neuro.energy.chip_counts import CHIP_QUANTITIES, ChipCounts
from eas_neuro.energy.models import MJ_PER_PJ, EnergyModel
from eas_neuro.energy.neurobench import NeuroBench
from eas_neuro.graph import STAGES, Cost, Graph

COLUMNS = (*counts.QUANTITIES, *CHIP_QUANTITIES)
_HOST_COLUMNS = len(counts.QUANTITIES)


@dataclass(frozen=True)
class Figure:
    """A quantity's mean for a window, its standard deviation, and its greatest value."""

    mean: float
    std: float
    worst: float


@dataclass(frozen=True)
class Row:
    """A layer, a stage or the total. Energies are keyed by energy model. `place` is the device."""

    name: str
    stage: str
    place: str
    counts: dict[str, Figure]
    energy_mj: dict[str, Figure]
    ann_counts: dict[str, float]
    ann_energy_mj: dict[str, float]

    @property
    def firing_rate(self) -> float | None:
        """Spikes for each neuron and step, if there are neurons."""
        updates = self.counts["updates"].mean
        return self.counts["spikes"].mean / updates if updates else None


@dataclass(frozen=True)
class Estimate:
    """The whole network under one energy model, which is `prices`.

    `silent_mj` is spent even if nothing fires. At `break_even_rate`, with every layer's spikes
    scaled alike, the network costs as much as the ANN baseline. It is 0 if a silent network costs
    more, may pass 1, and is None if spikes cost nothing. `chip_mj` and `host_mj` share the mean
    between them, if the energy model has a chip.
    """

    prices: EnergyModel
    energy_mj: Figure
    ann_energy_mj: float
    silent_mj: float
    break_even_rate: float | None
    chip_mj: float | None
    host_mj: float | None
    worst_window: int
    worst_time: int

    @property
    def ratio(self) -> float:
        """Over the ANN baseline's energy. Below 1, the spiking network takes less."""
        return self.energy_mj.mean / self.ann_energy_mj

    @property
    def saving(self) -> float:
        """The inverse of `ratio`, as the paper gives it."""
        return self.ann_energy_mj / self.energy_mj.mean


class EnergyAccumulator:
    """Takes each window's `watch` values, and keeps only running sums."""

    def __init__(
        self, graph: Graph, layers: Sequence[Cost], models: Mapping[str, EnergyModel]
    ) -> None:
        self._layers, self._models = layers, models
        self.stages = list(dict.fromkeys([*STAGES, *(layer.stage for layer in layers)]))
        self._chip = ChipCounts(graph, layers)
        self._meter = Meter(
            graph,
            [*(layer.fan_out for layer in layers if layer.fan_out), *self._chip.fan_outs],
            [*(layer.fires for layer in layers if layer.fires), *self._chip.values],
        )
        self.watch = self._meter.watch
        self.neurobench = NeuroBench(layers)
        self._fixed = np.hstack([counts.fixed_counts(layers), self._chip.fixed])
        self._mj = np.array([self._rates(each) for each in models.values()]) * MJ_PER_PJ
        in_stage = [[layer.stage == stage for layer in layers] for stage in self.stages]
        self._groups = np.vstack([in_stage, np.ones(len(layers))])
        self._ann = self._with_groups(counts.ann_counts(layers))
        self._ann_mj = self._ann @ np.array([p.host_pj for p in models.values()]).T * MJ_PER_PJ

        self.windows = 0
        shape = (len(self._ann), len(COLUMNS) + len(models))
        self._mean, self._squares, self._worst = np.zeros((3, *shape))
        self._worst_at = np.zeros((len(models), 2), np.int64)

    def add(self, values: Mapping[str, NDArray], time: int, windows: int = 1) -> None:
        """Count so many windows alike, of which the first ends at `time`."""
        activity = self._meter.measure(values)
        self.neurobench.add(activity, windows)
        driven = counts.driven_counts(self._layers, activity)
        chip_driven = self._chip.driven(driven[:, counts.AC], activity)
        self._record(self._fixed + np.hstack([driven, chip_driven]), time, windows)

    def add_silence(self) -> None:
        """Count a window in which nothing fires, which needs no weights and no events."""
        self._record(self._fixed, time=0, windows=1)

    def rows(self) -> list[Row]:
        """Each layer, each stage, and then the total."""
        devices = np.where(self._chip.on_chip, "chip", "host").tolist()
        labels: list[tuple[str, str, str]] = [
            *((x.name, x.stage, device) for x, device in zip(self._layers, devices, strict=True)),
            *((stage, stage, "") for stage in self.stages),
            ("total", "", ""),
        ]
        table = np.dstack([self._mean, np.sqrt(self._squares / self.windows), self._worst])
        rows = []
        for index, label in enumerate(labels):
            figures = [Figure(*cell) for cell in table[index].tolist()]
            rows.append(
                Row(
                    *label,
                    dict(zip(COLUMNS, figures[: len(COLUMNS)], strict=True)),
                    dict(zip(self._models, figures[len(COLUMNS) :], strict=True)),
                    dict(zip(counts.QUANTITIES, self._ann[index].tolist(), strict=True)),
                    dict(zip(self._models, self._ann_mj[index].tolist(), strict=True)),
                )
            )
        return rows

    def estimates(self) -> dict[str, Estimate]:
        total, estimates = self.rows()[-1], {}
        mean = self._mean[: len(self._layers), : len(COLUMNS)]
        for index, (name, model) in enumerate(self._models.items()):
            ann, silent = total.ann_energy_mj[name], float((self._fixed * self._mj[index]).sum())
            driven = float(((mean - self._fixed) * self._mj[index]).sum())
            break_even = None if silent < ann else 0.0
            if silent < ann and driven > 0 and total.firing_rate:
                break_even = total.firing_rate * (ann - silent) / driven
            chip = host = None
            if model.chip:
                by_column = (mean * self._mj[index]).sum(0)
                host, chip = (float(x.sum()) for x in np.split(by_column, [_HOST_COLUMNS]))
            worst = self._worst_at[index].tolist()
            estimates[name] = Estimate(
                model, total.energy_mj[name], ann, silent, break_even, chip, host, *worst
            )
        return estimates

    def _rates(self, model: EnergyModel) -> NDArray:
        """Picojoules for each layer and column."""
        rates = np.zeros_like(self._fixed)
        rates[:, :_HOST_COLUMNS] = model.host_pj
        if model.chip:
            rates[self._chip.on_chip] = 0
            rates[:, _HOST_COLUMNS:] = [energy.pj for _, energy in model.chip]
        return rates

    def _with_groups(self, by_layer: NDArray) -> NDArray:
        return np.vstack([by_layer, self._groups @ by_layer])

    def _record(self, window: NDArray, time: int, windows: int) -> None:
        table = self._with_groups(np.hstack([window, (window * self._mj).sum(2).T]))
        self._worst_at[(table > self._worst)[-1, len(COLUMNS) :]] = self.windows, time
        np.maximum(self._worst, table, out=self._worst)
        # Welford's update, which keeps a constant's deviation at exactly zero.
        self.windows += windows
        deviation = table - self._mean
        self._mean += deviation * (windows / self.windows)
        self._squares += windows * deviation * (table - self._mean)

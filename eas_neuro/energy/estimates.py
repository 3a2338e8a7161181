"""Statistics of operation counts over many windows, and their energy under each energy model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy.counts import QUANTITIES
from eas_neuro.energy.models import MJ_PER_PJ, EnergyModel

_HOST_COLUMNS = len(QUANTITIES)


@dataclass(frozen=True)
class Statistic:
    """A quantity's mean per window, its standard deviation, and its greatest value."""

    mean: float
    std: float
    worst: float


class RowLabel(NamedTuple):
    """What names a row of a profile. `EnergyRow` describes the fields."""

    name: str
    stage: str
    place: str = ""
    operation: str = ""
    reason: str = ""


@dataclass(frozen=True)
class EnergyRow:
    """The counts and the estimated energy of one layer, one stage or the whole network.

    Attributes:
        name: The layer's or the stage's name, or "total".
        stage: The stage that it belongs to.
        place: "chip" or "host" for a layer that was mapped to a chip, and otherwise empty.
        operation: For a layer of a PyTorch module, "AC", "MAC" or "neurons".
        reason: Why that layer counts as it does.
        counts: `ac`, `mac`, `updates`, `spikes` and `bytes`, and a chip's counts if it was mapped.
        energy_mj: The energy under each energy model.
        ann_counts: The ANN baseline's counts.
        ann_energy_mj: The ANN baseline's energy under each energy model.
    """

    name: str
    stage: str
    place: str
    operation: str
    reason: str
    counts: dict[str, Statistic]
    energy_mj: dict[str, Statistic]
    ann_counts: dict[str, float]
    ann_energy_mj: dict[str, float]

    @property
    def firing_rate(self) -> float | None:
        """Spikes per neuron and step, or None if there are no neurons."""
        updates = self.counts["updates"].mean
        return self.counts["spikes"].mean / updates if updates else None


@dataclass(frozen=True)
class Estimate:
    """The whole network's energy per window under one energy model.

    Attributes:
        prices: The energy model, under the name that the JSON gives it.
        energy_mj: The spiking network's energy.
        ann_energy_mj: The ANN baseline's energy.
        silent_mj: The energy that is spent even if nothing fires.
        break_even_rate: The firing rate at which the network takes as much as the ANN baseline,
            with every layer's spikes scaled alike. It is 0 if a silent network already takes
            more, may pass 1, and is None if spikes cost nothing.
        chip_mj: The chip's share of the mean, if the energy model describes a chip.
        host_mj: The rest of the mean, in the same case.
        worst_window: The index of the window that takes the most energy.
        worst_time: The time at which that window ends, in microseconds.
    """

    prices: EnergyModel
    energy_mj: Statistic
    ann_energy_mj: float
    silent_mj: float
    break_even_rate: float | None
    chip_mj: float | None
    host_mj: float | None
    worst_window: int
    worst_time: int

    @property
    def ratio(self) -> float:
        """The energy over the ANN baseline's. Below 1, the spiking network takes less."""
        return self.energy_mj.mean / self.ann_energy_mj

    @property
    def saving(self) -> float:
        """The inverse of `ratio`, as the paper gives it."""
        return self.ann_energy_mj / self.energy_mj.mean


class RunningEstimates:
    """Turns each window's counts into rows and estimates, in memory that does not grow.

    Args:
        labels: One for each layer.
        fixed: The mean work that is done even if nothing fires, as [layers, columns].
        ann: The ANN baseline's counts, as [layers, QUANTITIES].
        models: The energy models, by name.
        stages: Stages to list first, in this order, even if they hold no layer.
        chip_columns: The names of any columns that follow `QUANTITIES` and hold a chip's counts.
    """

    def __init__(
        self,
        labels: Sequence[RowLabel],
        fixed: NDArray,
        ann: NDArray,
        models: Mapping[str, EnergyModel],
        stages: Sequence[str] = (),
        chip_columns: Sequence[str] = (),
    ) -> None:
        self._labels, self._fixed, self._models = labels, fixed, models
        self._columns = (*QUANTITIES, *chip_columns)
        self.stages = list(dict.fromkeys([*stages, *(label.stage for label in labels)]))
        self._mj = np.array([self._picojoules(each) for each in models.values()]) * MJ_PER_PJ
        in_stage = [[label.stage == stage for label in labels] for stage in self.stages]
        self._groups = np.vstack([in_stage, np.ones(len(labels))])
        self._ann = self._with_groups(ann)
        self._ann_mj = self._ann @ np.array([p.host_pj for p in models.values()]).T * MJ_PER_PJ

        self.windows = 0
        shape = (len(self._ann), len(self._columns) + len(models))
        self._mean, self._squares, self._worst = np.zeros((3, *shape))
        self._worst_at = np.zeros((len(models), 2), np.int64)

    def record(self, counts: NDArray, windows: int = 1, time: int = 0) -> None:
        """Take in `windows` windows that each have these counts. The first ends at `time`."""
        table = self._with_groups(np.hstack([counts, (counts * self._mj).sum(2).T]))
        self._worst_at[(table > self._worst)[-1, len(self._columns) :]] = self.windows, time
        np.maximum(self._worst, table, out=self._worst)
        # Welford's update, which keeps a constant's deviation at exactly zero.
        self.windows += windows
        deviation = table - self._mean
        self._mean += deviation * (windows / self.windows)
        self._squares += windows * deviation * (table - self._mean)

    def rows(self) -> list[EnergyRow]:
        """A row for each layer, then one for each stage, and then the total."""
        stages = (RowLabel(stage, stage) for stage in self.stages)
        labels, split = [*self._labels, *stages, RowLabel("total", "")], len(self._columns)
        table = np.dstack([self._mean, np.sqrt(self._squares / self.windows), self._worst])
        rows = []
        for index, label in enumerate(labels):
            figures = [Statistic(*cell) for cell in table[index].tolist()]
            rows.append(
                EnergyRow(
                    *label,
                    dict(zip(self._columns, figures[:split], strict=True)),
                    dict(zip(self._models, figures[split:], strict=True)),
                    dict(zip(QUANTITIES, self._ann[index].tolist(), strict=True)),
                    dict(zip(self._models, self._ann_mj[index].tolist(), strict=True)),
                )
            )
        return rows

    def sections(self) -> tuple[list[EnergyRow], list[EnergyRow], EnergyRow]:
        """The rows, parted into the layers, the stages and the total."""
        *rows, total = self.rows()
        return rows[: len(self._labels)], rows[len(self._labels) :], total

    def estimates(self) -> dict[str, Estimate]:
        """The whole network's estimate under each energy model."""
        total, estimates = self.rows()[-1], {}
        mean = self._mean[: len(self._labels), : len(self._columns)]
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

    def _picojoules(self, model: EnergyModel) -> NDArray:
        """The energy of one operation, for each layer and column."""
        energies = np.zeros_like(self._fixed)
        energies[:, :_HOST_COLUMNS] = model.host_pj
        if model.chip:
            energies[[label.place == "chip" for label in self._labels]] = 0
            energies[:, _HOST_COLUMNS:] = [energy.pj for _, energy in model.chip]
        return energies

    def _with_groups(self, by_layer: NDArray) -> NDArray:
        return np.vstack([by_layer, self._groups @ by_layer])

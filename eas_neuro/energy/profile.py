"""What profiling gives: a window's operations and estimated energy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eas_neuro.display import SYNTHETIC, Displayed, Table, counted, multiple, number, percent, times
from eas_neuro.energy import tables
from eas_neuro.energy.accumulator import Estimate, Row
from eas_neuro.energy.models import short_title
from eas_neuro.targets.loihi2.timing import Timing


@dataclass(frozen=True, repr=False)
class Profile(Displayed):
    """Figures for one window. `prices` names the energy model that the energies below come from.

    `chip` is the estimated time and power of Loihi 2's share, if it has one. `measured` is the
    backend's own measurement, which only a real chip gives. On a split, `worst_recording` holds
    the window that takes the most energy.
    """

    windows: int
    prices: str
    layers: list[Row]
    stages: list[Row]
    total: Row
    estimates: dict[str, Estimate]
    neurobench: dict[str, Any] | None = None
    chip: Timing | None = None
    measured: Any = None
    synthetic: bool = False
    worst_recording: str | None = None

    @property
    def energy_model(self) -> str:
        return short_title(self.prices)

    @property
    def estimate(self) -> Estimate:
        return self.estimates[self.prices]

    @property
    def energy_mj(self) -> float:
        return self.estimate.energy_mj.mean

    @property
    def ann_energy_mj(self) -> float:
        return self.estimate.ann_energy_mj

    @property
    def firing_rate(self) -> float | None:
        return self.total.firing_rate

    @property
    def used_stages(self) -> list[Row]:
        used = {layer.stage for layer in self.layers}
        return [stage for stage in self.stages if stage.name in used]

    def summary(self) -> str:
        return "\n".join(self._sentences())

    def spread(self) -> str:
        """The other energy models' answers, since the chosen one may be the most flattering."""
        ratios = [each.ratio for name, each in self.estimates.items() if name != self.prices]
        return f"Under the others it takes {multiple(min(ratios))} to {times(max(ratios))}."

    def tables(self) -> list[Table]:
        timing = [tables.timing_table(self.chip)] if self.chip else []
        return [tables.estimates_table(self), tables.operations_table(self), *timing]

    def details(self) -> list[Table]:
        makers = tables.activity_table, tables.layer_table, tables.neurobench_table
        return [make(self) for make in makers]

    def _sentences(self) -> Iterator[str]:
        energy, ann, chosen = number(self.energy_mj), number(self.ann_energy_mj), self.estimate
        model = f"The energy model is {self.energy_model}. {chosen.prices.assumes}".strip()
        if not self.windows:
            yield f"Before any spike, a window takes an estimated {energy} mJ."
            yield f"The ANN baseline takes {ann} mJ."
            yield model
            yield "ACs depend on spikes, so they need a trained model and a recording."
            return
        yield (
            f"A window takes an estimated {energy} mJ, {times(chosen.ratio)} as the ANN baseline "
            f"({ann} mJ)."
        )
        yield model
        if chosen.chip_mj is not None and chosen.host_mj is not None:
            chip, host = number(chosen.chip_mj), number(chosen.host_mj)
            yield f"The chip takes {chip} mJ, and the host {host}."
        yield self.spread()
        firing = f", at {percent(self.firing_rate)} firing" * (self.firing_rate is not None)
        worst, end = number(chosen.energy_mj.worst), chosen.worst_time / 1e6
        where = f" in {self.worst_recording}" if self.worst_recording else ""
        yield (
            f"That is the mean of {counted(self.windows, 'window')}{firing}. The worst takes "
            f"{worst} mJ, and ends at {end:.3f} s{where}."
        )
        if self.measured:
            yield f"Measured on the chip: {self.measured}"
        if self.synthetic:
            yield SYNTHETIC

"""The result of profiling: operations and estimated energy, with their sentences and tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eas_neuro.display import SYNTHETIC, Displayed, Table, counted, number, percent
from eas_neuro.energy import tables
from eas_neuro.energy.results import EnergyResults
from eas_neuro.energy.verdict import Latency, energy_verdict
from eas_neuro.targets.loihi2.timing import Timing


@dataclass(frozen=True, repr=False)
class Profile(EnergyResults, Displayed):
    """What `eas_neuro.profile` returns. `EnergyResults` describes its counts and energies.

    Attributes:
        chip: The estimated time and power of Loihi 2's share of the work, if it has one.
        latency: The window, the period and the chip's time.
        measured: The backend's own measurement, which only a real chip gives.
        synthetic: Whether the events were synthetic.
        worst_recording: On a split, the recording that holds the costliest window.
    """

    chip: Timing | None = None
    latency: Latency | None = None
    measured: Any = None
    synthetic: bool = False
    worst_recording: str | None = None

    def verdict(self) -> list[str]:
        """The energy under `paper`, `int8-memory` and the chosen energy model, a sentence each."""
        energies = {name: each.energy_mj.mean for name, each in self.estimates.items()}
        return energy_verdict(energies, self.total.ann_energy_mj, self.prices, self.unit)

    def summary(self) -> str:
        """The answer, in a few sentences."""
        return "\n".join(self._sentences() if self.windows else self._sentences_without_spikes())

    def tables(self) -> list[Table]:
        """The energy under each energy model, and the operations by stage."""
        return [tables.estimates_table(self), tables.operations_table(self)]

    def details(self) -> list[Table]:
        """The chip's time and power, activity by stage, every layer, and NeuroBench's metrics."""
        timing = [tables.timing_table(self.chip)] if self.chip else []
        makers = tables.activity_table, tables.layer_table, tables.neurobench_table
        return [*timing, *(make(self) for make in makers)]

    def _sentences(self) -> Iterator[str]:
        yield from self.verdict()
        chosen = self.estimate
        if chosen.chip_mj is not None and chosen.host_mj is not None:
            chip, host = number(chosen.chip_mj), number(chosen.host_mj)
            yield f"The chip takes {chip} mJ of that, and the host {host}."
        worst, end = number(chosen.energy_mj.worst), chosen.worst_time / 1e6
        where = f" in {self.worst_recording}" if self.worst_recording else ""
        yield (
            f"{self._basis()} Under {self.energy_model}, the worst takes {worst} mJ, and ends at "
            f"{end:.3f} s{where}."
        )
        if self.chip:
            static = number(self.chip.total_mj - self.chip.dynamic_mj)
            yield (
                f"On Loihi 2, static power would add {static} mJ per window, at "
                f"{number(self.chip.rate_hz)} windows per second."
            )
        if self.latency:
            yield from self.latency.verdict()
        if self.measured:
            yield f"Measured on the chip: {self.measured}"
        if self.synthetic:
            yield SYNTHETIC

    def _basis(self) -> str:
        """The sentence that says what the means rest on."""
        firing = f", at {percent(self.firing_rate)} firing" * (self.firing_rate is not None)
        return f"These are means over {counted(self.windows, self.unit)}{firing}."

    def _sentences_without_spikes(self) -> Iterator[str]:
        yield f"Before any spike, a window takes an estimated {number(self.energy_mj)} mJ."
        yield f"The ANN baseline takes {number(self.ann_energy_mj)} mJ."
        yield f"The energy model is {self.energy_model}. {self.estimate.prices.assumes}".strip()
        yield "ACs depend on spikes, so they need a trained model and a recording."

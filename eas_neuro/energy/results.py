"""The figures that a profile holds, apart from how they are shown."""

from dataclasses import dataclass
from typing import Any, ClassVar

from eas_neuro.energy.estimates import EnergyRow, Estimate
from eas_neuro.energy.models import short_title


@dataclass(frozen=True, repr=False)
class EnergyResults:
    """Operation counts and estimated energy, per window.

    Attributes:
        windows: The number of windows that were counted. It is 0 for a bare architecture.
        prices: The chosen energy model, as the `prices` argument named it.
        layers: A row for each layer.
        stages: A row for each stage.
        total: The whole network's row.
        estimates: The whole network's estimate under each energy model.
        neurobench: NeuroBench's metrics, or None if no layer has them.
        greatest_rate: The most spikes that a neuron can send in one step.
    """

    windows: int
    prices: str
    layers: list[EnergyRow]
    stages: list[EnergyRow]
    total: EnergyRow
    estimates: dict[str, Estimate]
    neurobench: dict[str, Any] | None = None
    greatest_rate: float = 1

    unit: ClassVar[str] = "window"
    """What every figure is given per."""

    neurobench_scope: ClassVar[str] = "the layers that both read and send spikes"
    """The layers that NeuroBench's metrics cover."""

    @property
    def energy_model(self) -> str:
        """The chosen energy model's name, without any folders."""
        return short_title(self.prices)

    @property
    def estimate(self) -> Estimate:
        """The estimate under the chosen energy model."""
        return self.estimates[self.prices]

    @property
    def energy_mj(self) -> float:
        """The mean energy under the chosen energy model."""
        return self.estimate.energy_mj.mean

    @property
    def ann_energy_mj(self) -> float:
        """The ANN baseline's energy under the chosen energy model."""
        return self.estimate.ann_energy_mj

    @property
    def firing_rate(self) -> float | None:
        """Spikes per neuron and step, or None if there are no neurons."""
        return self.total.firing_rate

    @property
    def used_stages(self) -> list[EnergyRow]:
        """The stages that hold at least one layer."""
        used = {layer.stage for layer in self.layers}
        return [stage for stage in self.stages if stage.name in used]

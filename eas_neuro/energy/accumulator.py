"""Counting a graph's operations, window by window, from the spikes that a backend reports."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy import counts
from eas_neuro.energy.activity import Meter
from eas_neuro.energy.estimates import RowLabel, RunningEstimates
from eas_neuro.energy.models import EnergyModel
from eas_neuro.energy.neurobench import NeuroBench
from eas_neuro.graph import Cost, Graph
from eas_neuro.targets.loihi2.counts import CHIP_QUANTITIES, ChipCounts


class EnergyAccumulator(RunningEstimates):
    """Estimates a graph's energy. Pass `add` the values named in `watch`, once per window.

    The graph is mapped to Loihi 2 only if one of the energy models describes a chip.
    """

    def __init__(
        self, graph: Graph, layers: Sequence[Cost], models: Mapping[str, EnergyModel]
    ) -> None:
        self._layers, self._chip = layers, None
        fan_outs = [layer.fan_out for layer in layers if layer.fan_out]
        spikes = [layer.fires for layer in layers if layer.fires]
        fixed, places = counts.fixed_counts(layers), [""] * len(layers)
        if any(model.chip for model in models.values()):
            self._chip = chip = ChipCounts(graph, layers)
            fan_outs, spikes = [*fan_outs, *chip.fan_outs], [*spikes, *chip.values]
            fixed = np.hstack([fixed, chip.fixed])
            places = np.where(chip.on_chip, "chip", "host").tolist()
        super().__init__(
            [RowLabel(x.name, x.stage, place) for x, place in zip(layers, places, strict=True)],
            fixed,
            counts.ann_counts(layers),
            models,
            stages=[node.stage for node in graph.nodes],
            chip_columns=CHIP_QUANTITIES if self._chip else (),
        )
        self._meter = Meter(graph, fan_outs, spikes)
        self.watch = self._meter.watch
        self.neurobench = NeuroBench(layers)

    def add(self, values: Mapping[str, NDArray], time: int, windows: int = 1) -> None:
        """Count `windows` identical windows, of which the first ends at `time`."""
        activity = self._meter.measure(values)
        self.neurobench.add(activity, windows)
        driven = counts.driven_counts(self._layers, activity)
        if chip := self._chip:
            traffic = (activity.traffic[fan_out] for fan_out in chip.fan_outs)
            received = [(each.additions, each.effective) for each in traffic]
            on_chip = chip.driven(driven[:, counts.AC], received, activity.spikes)
            driven = np.hstack([driven, on_chip])
        self.record(self._fixed + driven, windows, time)

    def add_silence(self) -> None:
        """Count a window in which nothing fires, which needs no weights and no events."""
        self.record(self._fixed)

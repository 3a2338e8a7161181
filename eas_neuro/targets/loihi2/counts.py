"""What the graph that really goes to the chip does in one window.

Beside the layers' weights it has synapses for soft resets, biases and blanking, and neurons for
relays, pools, upsampling and readouts. All its neurons are updated on idle steps too. A population
that is not a layer is counted with the layer whose spikes it passes on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.graph import ConvShape, Cost, FanOut, Graph
from eas_neuro.targets.loihi2.lowering import lower
from eas_neuro.targets.loihi2.parts import Population, SparseLink

CHIP_QUANTITIES = ("chip_weight_ops", "chip_support_ops", "chip_updates", "chip_spikes")
WEIGHT_OPS, SUPPORT_OPS, UPDATES, SPIKES = range(len(CHIP_QUANTITIES))
# The two measures of a fan-out's traffic that `ChipCounts.driven` is given.
_ADDITIONS, _EFFECTIVE = range(2)


class ChipCounts:
    """Counts the chip's operations, as [layers, CHIP_QUANTITIES].

    `fixed` is the work that is done even if nothing fires, and `driven` gives the rest. `on_chip`
    says which of the layers run on the chip.
    """

    def __init__(self, graph: Graph, costs: Sequence[Cost]) -> None:
        lowered = lower(graph)
        self.on_chip = np.isin([cost.node for cost in costs], [p.name for p in lowered.on_chip])
        self.fixed = np.zeros((len(costs), len(CHIP_QUANTITIES)))
        self.fan_outs: dict[FanOut, tuple[int, int, int]] = {}
        self._senders: list[tuple[str, int]] = []
        self._by_additions = self.on_chip.copy()
        rows = {cost.name: row for row, cost in enumerate(costs)}
        on_host = {population.value for population in lowered.inputs}

        def row_of(value: str | None) -> int:
            if value is None or value in on_host:
                return int(self.on_chip.argmax())
            return rows[value] if value in rows else row_of(graph[value].sources[0])

        for population in lowered.on_chip:
            row = row_of(population.value)
            self.fixed[row, UPDATES] += population.size * lowered.period
            if not population.value:
                self.fixed[row, SPIKES] += population.size
            elif population.role not in ("integrator", "readout"):
                self._senders.append((population.value, row))
        for row, cost in enumerate(costs):
            if self.on_chip[row] and cost.fan_out and cost.fan_out.value in on_host:
                # A graded spike reaches each synapse once, whatever its value.
                self._by_additions[row] = False
                self.fan_outs[replace(cost.fan_out, weights=None)] = row, WEIGHT_OPS, _EFFECTIVE
        for link in lowered.connections:
            if isinstance(link, SparseLink) and link.purpose != "weights":
                source, target = (lowered.populations[n] for n in (link.source, link.target))
                row = row_of(target.value)
                if source.value:
                    counted = _ADDITIONS if source.levels > 1 else _EFFECTIVE
                    self.fan_outs[_fan_out(link, source, graph)] = row, SUPPORT_OPS, counted
                else:
                    pixels = math.prod(link.repeat)
                    self.fixed[row, SUPPORT_OPS] += np.count_nonzero(link.weights) * pixels

    @property
    def values(self) -> list[str]:
        """The graph's values whose spikes `driven` needs."""
        return [value for value, _ in self._senders]

    def driven(
        self,
        additions: NDArray,
        received: Sequence[tuple[float, float]],
        spikes: Mapping[str, float],
    ) -> NDArray:
        """The work that one window's spikes add.

        Args:
            additions: Each layer's ACs.
            received: For each of `fan_outs`, its ACs and its effective operations, which are the
                pairs of a non-zero input and a non-zero weight.
            spikes: The number of spikes in each of `values`.
        """
        counts = np.zeros_like(self.fixed)
        counts[:, WEIGHT_OPS] = additions * self._by_additions
        for (row, column, counted), traffic in zip(self.fan_outs.values(), received, strict=True):
            counts[row, column] += traffic[counted]
        for value, row in self._senders:
            counts[row, SPIKES] += spikes[value]
        return counts


def _fan_out(link: SparseLink, source: Population, graph: Graph) -> FanOut:
    """Restate synapses within each channel as a convolution. A weight of zero is no synapse."""
    assert source.value
    (width, height, _), channels = source.shape, source.channels
    reached = np.count_nonzero(np.atleast_2d(link.weights), axis=0)[:channels]
    copies, steps = int(reached.max()) * math.prod(link.repeat), graph.edges[source.value].steps
    shape = ConvShape(height, width, channels, copies, link.geometry)
    weights = np.broadcast_to(reached, (copies, *link.geometry.kernel, channels))
    return FanOut(source.value, steps, shape, weights, graph.steps // steps)

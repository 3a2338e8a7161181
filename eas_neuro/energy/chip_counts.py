"""What the graph that really goes to the chip does in one window.

Beside the layers' weights it has synapses for soft resets, biases and blanking, and neurons for
relays, pools and upsampling. All its neurons are updated on dead steps too. A population that is
not a layer is counted with the layer whose spikes it passes on.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy.activity import Activity
from eas_neuro.graph import ConvShape, Cost, FanOut, Geometry, Graph
from eas_neuro.targets import loihi2 as chip

CHIP_QUANTITIES = ("chip_weight_ops", "chip_support_ops", "chip_updates", "chip_spikes")
WEIGHT_OPS, SUPPORT_OPS, UPDATES, SPIKES = range(len(CHIP_QUANTITIES))


class ChipCounts:
    """`driven` needs an activity that measured `fan_outs` and counted `values`."""

    def __init__(self, graph: Graph, costs: Sequence[Cost]) -> None:
        lowered = chip.lower(graph)
        self.on_chip = np.isin([cost.node for cost in costs], [p.name for p in lowered.on_chip])
        self.fixed = np.zeros((len(costs), len(CHIP_QUANTITIES)))
        self.fan_outs: dict[FanOut, int] = {}
        self._senders: list[tuple[str, int]] = []
        rows = {cost.name: row for row, cost in enumerate(costs)}

        def row_of(value: str | None) -> int:
            if value is None:
                return int(self.on_chip.argmax())
            return rows[value] if value in rows else row_of(graph[value].sources[0])

        for population in lowered.on_chip:
            row = row_of(population.value)
            self.fixed[row, UPDATES] += population.size * lowered.period
            if population.value:
                self._senders.append((population.value, row))
            else:
                self.fixed[row, SPIKES] += population.size
        for link in lowered.connections:
            if isinstance(link, chip.Synapses) and link.purpose != "weights":
                source, target = (lowered.populations[n] for n in (link.source, link.target))
                row = row_of(target.value)
                if source.value:
                    self.fan_outs[_fan_out(link, source, target, graph.steps)] = row
                else:
                    pixels = target.size // len(link.weights)
                    self.fixed[row, SUPPORT_OPS] += np.count_nonzero(link.weights) * pixels

    @property
    def values(self) -> list[str]:
        return [value for value, _ in self._senders]

    def driven(self, additions: NDArray, activity: Activity) -> NDArray:
        """The work that one window's spikes add, given each layer's ACs."""
        counts = np.zeros_like(self.fixed)
        counts[:, WEIGHT_OPS] = additions * self.on_chip
        for fan_out, row in self.fan_outs.items():
            counts[row, SUPPORT_OPS] += activity.traffic[fan_out].effective
        for value, row in self._senders:
            counts[row, SPIKES] += activity.spikes[value]
        return counts


def _fan_out(
    link: chip.Synapses, source: chip.Population, target: chip.Population, steps: int
) -> FanOut:
    """Synapses within each channel, as a convolution. A weight of zero is no synapse."""
    assert source.value
    width, height, channels = source.shape
    copies, kernel = target.size // source.size, 2 * link.reach + 1
    shape = ConvShape(
        height, width, channels, copies, Geometry((kernel,) * 2, padding=(link.reach,) * 2)
    )
    weights = np.broadcast_to(link.weights, (copies, kernel, kernel, channels))
    return FanOut(source.value, steps, shape, weights)

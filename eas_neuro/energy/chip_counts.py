"""What the graph that really goes to the chip does in one window.

Beside the layers' weights it has synapses for soft resets, biases and blanking, and neurons for
relays, pools and upsampling. All its neurons are updated on dead steps too. A population that is
not a layer is counted with the layer whose spikes it passes on.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy.activity import Activity
from eas_neuro.energy.workload import Convolution, CountedLayer, Reader
from eas_neuro.graph import Graph
from eas_neuro.targets import loihi2 as chip

CHIP_QUANTITIES = ("chip_weight_ops", "chip_support_ops", "chip_updates", "chip_spikes")
WEIGHT_OPS, SUPPORT_OPS, UPDATES, SPIKES = range(len(CHIP_QUANTITIES))


class ChipCounts:
    """`driven` needs an activity that measured `readers` and counted `values`."""

    def __init__(self, graph: Graph, layers: Sequence[CountedLayer]) -> None:
        lowered = chip.lower(graph)
        self.on_chip = np.isin([layer.name for layer in layers], [p.name for p in lowered.on_chip])
        self.fixed = np.zeros((len(layers), len(CHIP_QUANTITIES)))
        self.readers: dict[Reader, int] = {}
        self._senders: list[tuple[str, int]] = []
        rows = {layer.name: row for row, layer in enumerate(layers)}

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
                    self.readers[_reader(link, source, target, graph.steps)] = row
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
        for reader, row in self.readers.items():
            counts[row, SUPPORT_OPS] += activity.traffic[reader].effective
        for value, row in self._senders:
            counts[row, SPIKES] += activity.spikes[value]
        return counts


def _reader(
    link: chip.Synapses, source: chip.Population, target: chip.Population, steps: int
) -> Reader:
    """Synapses within each channel, as a convolution. A weight of zero is no synapse."""
    assert source.value
    width, height, channels = source.shape
    copies, kernel = target.size // source.size, 2 * link.reach + 1
    shape = Convolution(height, width, channels, copies, kernel, 1, link.reach)
    weights = np.broadcast_to(link.weights, (copies, kernel, kernel, channels))
    return Reader(source.value, steps, shape, weights)

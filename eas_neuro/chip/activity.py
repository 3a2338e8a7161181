"""The work that the chip does in a window besides the layers' own convolutions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.chip.parts import ChipGraph, Population, Synapses, pixel_links


@dataclass(frozen=True)
class Overhead:
    """One population in one window. Its neurons are updated on dead steps too.

    `synaptic_operations` are those that arrive for resets, biases, blanking, relays, pools and
    upsampling. Those of a layer's weights are left out: they equal the graph's own.
    """

    population: Population
    neuron_updates: int
    spikes: int
    synaptic_operations: int


def overhead(chip: ChipGraph, values: Mapping[str, NDArray]) -> list[Overhead]:
    """`values` must hold the `value` of every population that has one."""
    fired = {
        name: values[p.value].sum(0, np.int64) if p.value else np.ones(p.shape, np.int64)
        for name, p in chip.populations.items()
    }
    operations = dict.fromkeys(chip.populations, 0)
    for link in chip.connections:
        if isinstance(link, Synapses) and link.purpose != "weights":
            target = chip.populations[link.target]
            operations[link.target] += _operations(link, fired[link.source], target)
    return [
        Overhead(p, p.size * chip.period, int(fired[p.name].sum()), operations[p.name])
        for p in chip.on_chip
    ]


def _operations(link: Synapses, fired: NDArray, target: Population) -> int:
    width, height, _ = target.shape
    rows = pixel_links(height, fired.shape[0], link.reach).sum(0)
    columns = pixel_links(width, fired.shape[1], link.reach).sum(0)
    channels = np.count_nonzero(np.atleast_2d(link.weights), axis=0)
    return int(rows @ (fired @ channels) @ columns)

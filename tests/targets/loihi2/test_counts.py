import numpy as np
import pytest
from random_graphs import random_bins, random_graph, random_network
from scalar_rules import correlate
from tiny_graphs import chain_graph

from eas_neuro.backends.cpu import Program
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.models import load_energy_models
from eas_neuro.targets import loihi2 as chip

GRAPHS = {
    "soft": lambda: random_graph(1),
    "chain": lambda: chain_graph(4),
    "held": lambda: random_network(1),
    "counts": lambda: random_network(6),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_chips_graph_synapse_by_synapse(name):
    graph = GRAPHS[name]()
    values = Program(graph, (), graph.edges)({graph.input.name: random_bins(graph, 0)})
    accumulator, lowered = (
        EnergyAccumulator(graph, graph.costs(), load_energy_models("loihi")[1]),
        chip.lower(graph),
    )
    accumulator.add(values, 0)

    def fired(population):
        """As [steps, rows, columns, channels]. Each of the clock's neurons fires once a window."""
        if population.value is None:
            return np.ones((1, *population.shape), int)
        x = values[population.value].repeat(graph.steps // len(values[population.value]), 0)
        return np.concatenate([x > level for level in range(population.levels)], 3).astype(int)

    ops = {True: 0, False: 0}
    for link in lowered.connections:
        source, target = lowered.populations[link.source], lowered.populations[link.target]
        x = fired(source).sum(0)
        if isinstance(link, chip.ConvLink):
            ones, geometry = np.ones_like(link.weights), link.geometry
            ops[True] += correlate(x, ones, geometry.stride, geometry.padding).sum()
            continue
        synapses = np.diag(link.weights) if link.weights.ndim == 1 else link.weights
        if link.purpose == "weights" and link.weights.ndim == 2:
            synapses = np.ones_like(synapses)
        across, down = (link.pixel_links(a, target.shape, source.shape).sum(0) for a in (0, 1))
        reached = np.einsum("rck,r,c,k", x, down, across, np.count_nonzero(synapses, axis=0))
        ops[link.purpose == "weights"] += reached
    total = {name: figure.mean for name, figure in accumulator.rows()[-1].counts.items()}
    assert total["chip_weight_ops"] == ops[True] > 0
    assert total["chip_support_ops"] == ops[False] > 0
    assert total["chip_updates"] == lowered.neurons * lowered.period
    firing = (p for p in lowered.on_chip if p.role not in ("integrator", "readout"))
    assert total["chip_spikes"] == sum(fired(p).sum() for p in firing)

"""Counts against brute force, on graphs small enough to walk one synapse at a time."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from random_graphs import random_bins, random_graph, random_network

from eas_neuro import graph as op
from eas_neuro.backends.cpu import Program
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.activity import Meter
from eas_neuro.energy.models import load_energy_models
from eas_neuro.targets import loihi2 as chip

# Those in which every layer and the sampler fire, with three kinds of feedback among them.
SEEDS = (0, 1, 4, 6, 9)


def taps(x, kernel, stride, padding):
    """For every output pixel and every tap inside the input: the tap, and that input pixel."""
    _, height, width, _ = x.shape
    stride, padding = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    rows, columns = ((height, width) + 2 * padding - kernel) // stride + 1
    for row, column, down, across in product(*map(range, (rows, columns, *kernel))):
        r, c = (row, column) * stride + (down, across) - padding
        if 0 <= r < height and 0 <= c < width:
            yield down, across, x[:, r, c].astype(int)


def brute_force(x, weights, stride, padding):
    """Dense operations, additions and effective operations."""
    dense = additions = effective = 0
    for down, across, pixel in taps(x, weights.shape[1:3], stride, padding):
        dense += pixel.size * len(weights)
        additions += pixel.sum() * len(weights)
        effective += ((pixel != 0)[:, None] & (weights[:, down, across] != 0)).sum()
    return dense, additions, effective


@cache
def run(seed):
    graph = random_graph(seed, bits=4, size=(24, 16 + 8 * (seed % 2)))
    values = Program(graph, (), list(graph.edges))({"bins": random_bins(graph, seed)})
    accumulator = EnergyAccumulator(graph, graph.costs(), load_energy_models("paper")[1])
    accumulator.add({name: values[name] for name in accumulator.watch}, time=0)
    return graph, values, accumulator


def means(accumulator):
    return {r.name: {key: f.mean for key, f in r.counts.items()} for r in accumulator.rows()}


@pytest.mark.parametrize("seed", range(25))
def test_any_convolution_at_any_size(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 10, 2)
    source = random_graph(0, steps=2, channels=3)
    edges = {"sum": replace(source.edges["sum"], height=height, width=width)}
    graph = type("OneValue", (), {"edges": edges, "__getitem__": lambda _, name: source[name]})()
    x = rng.integers(0, 3, edges["sum"].shape, np.uint8)
    readers = []
    for kernel, stride in zip(rng.choice([1, 3, 5, 7], 3), (1, 2, 2), strict=True):
        geometry = op.Geometry((kernel, kernel), (stride, 1), (kernel // 2,) * 2)
        shape = op.ConvShape(height, width, 3, 4, geometry)
        readers.append(op.FanOut("sum", 2, shape, rng.integers(-1, 2, (4, kernel, kernel, 3))))
    activity = Meter(graph, readers, ["sum"]).measure({"sum": x})
    assert activity.spikes["sum"] == x.sum() > 0
    for reader in readers:
        shape, traffic = reader.shape, activity.traffic[reader]
        counted = 2 * shape.synapses, traffic.additions, traffic.effective
        assert counted == brute_force(
            x, reader.weights, shape.geometry.stride, shape.geometry.padding
        )
        assert traffic.graded == (x.max() > 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_layer_of_a_random_graph(seed):
    graph, values, accumulator = run(seed)
    counts = means(accumulator)
    for node in graph.spiking_layers:
        spikes, row = values[node.name], counts[node.name]
        assert row["spikes"] == spikes.sum() > 0
        assert row["updates"] == spikes.size
    for node in graph.nodes:
        if isinstance(node, op.Layer) and node.synapses:
            x, row, (layer,) = values[node.sources[0]], counts[node.name], node.synapses
            _, additions, _ = brute_force(x, layer.weights, layer.stride, layer.padding)
            assert (row["ac"], row["mac"]) == (additions, 0)
            assert row["bytes"] == additions * 4.5 + 8 * row["updates"] + 8 * row["spikes"]
        elif isinstance(node, op.Layer):
            x, (layer,) = values[node.sources[0]], node.connections
            dense, _, _ = brute_force(x, layer.weights, layer.stride, layer.padding)
            assert (counts[node.name]["ac"], counts[node.name]["mac"]) == (0, dense)
    stem = counts["stem"]
    assert stem["bytes"] == 2 * stem["mac"] + values["stem"].size
    for key, total in counts["total"].items():
        assert total == sum(counts[stage][key] for stage in accumulator.stages)


@pytest.mark.parametrize("seed", range(4))
def test_shortcuts_held_inputs_and_integrators(seed):
    graph = random_network(seed, steps=3)
    values = Program(graph, (), list(graph.edges))({"input": random_bins(graph, seed)})
    costs = graph.costs()
    activity = Meter(graph, [cost.fan_out for cost in costs], ()).measure(values)
    for node in (node for node in graph.nodes if isinstance(node, op.Layer)):
        rows, expected = [cost for cost in costs if cost.node == node.name], 0
        for source, layer in zip(node.sources, node.synapses, strict=True):
            x = np.broadcast_to(values[source], (3, *values[source].shape[1:]))
            is_shortcut = (node.name, source) == ("residual", "first")
            walked = brute_force(x, layer.weights, layer.stride, layer.padding)[1]
            expected += x.sum() if is_shortcut else walked
        assert sum(activity.traffic[row.fan_out].additions for row in rows) == expected > 0
        assert sum(row.updates for row in rows) == values[node.name].size


@pytest.mark.parametrize("groups", [2, 3, 6])
def test_grouped_convolutions_reach_their_own_group_only(groups):
    graph = random_network(groups, resets=("cuba", "soft"), channels=6, groups=groups)
    values = Program(graph, (), list(graph.edges))({"input": random_bins(graph, 0)})
    readers = [x.fan_out for x in graph.costs() if x.fan_out and x.fan_out.shape.groups == groups]
    activity = Meter(graph, readers, ()).measure(values)
    assert readers
    for reader in readers:
        geometry, traffic = reader.shape.geometry, activity.traffic[reader]
        parts = np.split(values[reader.value], groups, 3), np.split(reader.weights, groups)
        walked = reader.repeats * sum(
            np.array(brute_force(x, weights, geometry.stride, geometry.padding))
            for x, weights in zip(*parts, strict=True)
        )
        dense = reader.steps * reader.repeats * reader.shape.synapses
        assert [dense, traffic.additions, traffic.effective] == walked.tolist()
        assert traffic.effective > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_the_sampler_adds_for_every_spike_but_the_final_bins(seed):
    graph, values, accumulator = run(seed)
    sampler, spikes = graph.sampler, values["sampler.spikes"]
    assert spikes[:-1].any()
    macs = additions = 0
    for layer in (*sampler.input_stack, *sampler.spike_stack[1:]):
        x = np.zeros((*spikes.shape[:3], layer.weights.shape[3]))
        macs += brute_force(x, layer.weights, 1, layer.padding)[0]
    for layer in sampler.spike_stack[:1]:
        additions += brute_force(spikes[:-1], layer.weights, 1, layer.padding)[1]
    row = means(accumulator)["sampler"]
    assert (row["ac"], row["mac"]) == (additions, macs)
    assert (row["spikes"], row["updates"]) == (spikes.sum(), spikes.size)


@pytest.mark.parametrize("seed", SEEDS)
def test_effective_operations_are_macs_where_spikes_were_summed(seed):
    graph, values, accumulator = run(seed)
    expected = {"Effective_ACs": 0, "Effective_MACs": 0, "Dense": 0}
    for node in graph.spiking_layers[1:]:
        x, (layer,) = values[node.sources[0]], node.synapses
        dense, _, effective = brute_force(x, layer.weights, layer.stride, layer.padding)
        expected["Effective_MACs" if x.max() > 1 else "Effective_ACs"] += effective
        expected["Dense"] += dense
    assert all(expected.values())
    assert accumulator.neurobench.metrics()["SynapticOperations"] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_the_chips_graph_synapse_by_synapse(seed):
    graph, values, accumulator = run(seed)
    lowered = chip.lower(graph)
    assert {p.role for p in lowered.on_chip} >= {"layer", "pool", "upsample", "clock", "readout"}

    def fired(population):
        """Each of the clock's neurons fires once in a window."""
        if population.value is None:
            return np.ones((1, *population.shape), int)
        return values[population.value].astype(int)

    weight_ops = support_ops = 0
    for link in lowered.connections:
        x, target = fired(lowered.populations[link.source]), lowered.populations[link.target]
        if isinstance(link, chip.ConvLink):
            stride, padding = link.geometry.stride[0], link.geometry.padding[0]
            weight_ops += brute_force(x, link.weights, stride, padding)[1]
        elif link.purpose == "weights":
            weight_ops += x.sum() * len(link.weights)
        else:
            (_, height, width, _), (columns, rows, _) = x.shape, target.shape
            synapses = (np.diag(link.weights) if link.weights.ndim == 1 else link.weights) != 0
            reach = link.geometry.kernel[0] // 2
            for row, column, r, c in product(*map(range, (rows, columns, height, width))):
                apart = abs(row * height // rows - r), abs(column * width // columns - c)
                if max(apart) <= reach:
                    support_ops += (synapses @ x[:, r, c].T).sum()
    total = means(accumulator)["total"]
    assert total["chip_weight_ops"] == weight_ops > 0
    assert total["chip_support_ops"] == support_ops > 0
    assert total["chip_updates"] == lowered.neurons * lowered.period
    # A readout counts its layer's spikes in its voltage, and sends none.
    senders = [p for p in lowered.on_chip if p.role != "readout"]
    assert total["chip_spikes"] == sum(fired(p).sum() for p in senders)

"""Graphs with as few layers as a test allows: each is up to five processes in Lava's runtime."""

from dataclasses import replace

import numpy as np
import pytest
import scalar_rules
from random_graphs import (
    NEURONS,
    fixed_input,
    random_bins,
    random_filter,
    random_neurons,
    random_synapses,
)

from eas_neuro import graph as op


def need_lava():
    pytest.importorskip("eas_neuro.backends.lava", reason="Lava runs only on Python 3.10")


def residual_graph(steps=3, channels=4, seed=0):
    """An encoder, then `first`, `second`, and `last`, which reads the sum of the other two."""
    rng = np.random.default_rng(seed)

    def conv(name, source, kernel):
        synapses = random_synapses(rng, channels, channels, kernel)
        neurons = random_neurons(rng, channels, 35 * kernel * channels**0.5)
        return op.Layer(name, "backbone", (source,), (synapses,), neurons)

    encoding = (random_filter(rng, 2, channels, 3),), random_neurons(rng, channels, 120)
    nodes = (
        fixed_input(2, 4, 6, 2),
        op.TimeSum("sampler", "sampler", ("bins",)),
        op.Layer("encoder", "backbone", ("sampler",), *encoding),
        conv("first", "encoder", 1),
        conv("second", "first", 3),
        op.Add("sum", "backbone", ("first", "second")),
        conv("last", "sum", 1),
        op.TimeSum("last.count", "backbone", ("last",), mean=True),
    )
    return op.Graph(nodes, ("last.count",), steps)


def with_node(graph, name, **changes):
    nodes = tuple(replace(n, **changes) if n.name == name else n for n in graph.nodes)
    return replace(graph, nodes=nodes)


def windows_for(graph, count=3):
    return [random_bins(graph, seed) for seed in range(count)]


def assert_follows_the_rules(graph, windows, results):
    expected = [scalar_rules.evaluate(graph, bins) for bins in windows]
    for layer in graph.spiking_layers:
        assert any(values[layer.name].any() for values in expected), f"{layer.name} is silent"
    for values, found in zip(expected, results, strict=True):
        assert found.keys() == values.keys()
        for name in values:
            np.testing.assert_array_equal(found[name], values[name], name)
            assert found[name].dtype == graph.edges[name].dtype


def chain_graph(steps=2, resets=("hard", "hard"), seed=0, size=(8, 12), channels=4):
    """Held counts into `layer0`, `layer1` and so on. Its outputs count the last two's spikes."""
    rng = np.random.default_rng(seed)
    nodes = [
        op.Input("counts", "sampler", (), op.TensorType(2, *size, 2).counting(3)),
        op.SpaceToDepth("held", "sampler", ("counts",), 2),
    ]
    for index, reset in enumerate(resets):
        synapses = random_synapses(rng, channels if index else 16, channels, 3)
        neurons = NEURONS[reset](rng, channels, 200 if index else 500)
        nodes.append(op.Layer(f"layer{index}", "backbone", (nodes[-1].name,), (synapses,), neurons))
    counts = [op.TimeSum(f"{node.name}.count", "backbone", (node.name,)) for node in nodes[2:][-2:]]
    return op.Graph((*nodes, *counts), tuple(node.name for node in counts), steps)


def saturated_graph(channels, weight, decay=4095, steps=3):
    """Every input spike into 3x3 weights: half of `first`'s channels `weight`, half negated."""
    graph, zeros = residual_graph(steps, channels), np.zeros(channels, np.int32)
    graph = with_node(graph, "encoder", neurons=op.SoftLIF(0, zeros + 30_000, zeros, zeros))
    signs = np.resize([1, -1], channels).reshape(-1, 1, 1, 1)
    weights = (signs * np.full((1, 3, 3, channels), weight)).astype(np.int8)
    graph = with_node(
        graph,
        "first",
        connections=(op.Synapses(weights, padding=(1, 1)),),
        neurons=op.SoftLIF(decay, zeros, zeros + 255, zeros + 4000),
    )
    return op.Graph(graph.nodes[:4], ("first",), steps)


def wrapping_graph():
    """Integrators whose synaptic current passes 24 bits, upwards and downwards."""
    bias = np.int32([16_128, -16_128, 0, 256])
    neurons = op.Accumulator(1, bias * 0, current_decay=4000, current_bias=bias)
    graph = op.Graph(chain_graph().nodes[:3], ("layer0",), 12)
    return with_node(graph, "layer0", neurons=neurons)

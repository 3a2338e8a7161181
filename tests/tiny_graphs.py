"""Graphs with as few layers as a test allows, since each layer is five processes in Lava."""

from dataclasses import replace

import numpy as np
import pytest
import scalar_rules
from random_graphs import fixed_input, random_bins, random_filter, random_neurons, random_synapses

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

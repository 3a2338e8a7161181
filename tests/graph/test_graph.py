from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph

from eas_neuro.graph import GraphError, TensorType


def changed(name, **changes):
    graph = random_graph(0, steps=3)
    node = graph[name]
    if neurons := changes.pop("neurons", None):
        arrays = {key: np.full_like(node.neurons.bias, value) for key, value in neurons.items()}
        changes["neurons"] = replace(node.neurons, **arrays)
    if synapses := changes.pop("synapses", None):
        changes["connections"] = (replace(*node.synapses, **synapses),)
    nodes = tuple(replace(n, **changes) if n is node else n for n in graph.nodes)
    return replace(graph, nodes=nodes)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("main", {"sources": ("output",)}, "main reads a value that comes later"),
        ("main", {"sources": ("stem",)}, "main must read spikes"),
        ("main", {"synapses": {"bits": 4}}, "main has weights over 4 bits"),
        ("main", {"synapses": {"stride": (1, 0)}}, "main has a wrong kernel, stride"),
        ("main", {"synapses": {"dense": True}}, "main is a dense layer that does not cover"),
        ("main", {"neurons": {"bias": 1 << 24}}, "main has a membrane"),
        ("main", {"sources": ("encoder",) * 2}, "main needs a connection for each source"),
        ("sum", {"sources": ("main",) * 256}, "second_branch must read spikes"),
        ("merged", {"sources": ("lateral", "fine")}, "merged joins different sizes"),
        ("bins", {"edge": TensorType(4, 1 << 16, 1 << 16, 2).fixed()}, "the limit is"),
    ],
)
def test_a_graph_that_cannot_run_exactly_is_refused(name, changes, message):
    with pytest.raises(GraphError, match=message):
        changed(name, **changes)


def test_between_stops_at_what_is_given():
    nodes = random_graph(0).between(["main"], ["sum"])
    assert [node.name for node in nodes] == ["branch", "sum"]

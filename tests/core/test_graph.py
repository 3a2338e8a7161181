from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph

from eas_neuro.graph import GraphError


def changed(name, **changes):
    graph = random_graph(0, steps=3)
    node = graph[name]
    if neurons := changes.pop("neurons", None):
        arrays = {key: np.full_like(node.neurons.bias, value) for key, value in neurons.items()}
        changes["neurons"] = replace(node.neurons, **arrays)
    nodes = tuple(replace(n, **changes) if n is node else n for n in graph.nodes)
    return replace(graph, nodes=nodes)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("main", {"sources": ("output",)}, "main reads a value that comes later"),
        ("main", {"sources": ("stem",)}, "main must read spikes"),
        ("main", {"bits": 4}, "main has weights over 4 bits"),
        ("main", {"neurons": {"bias": 1001}}, "main has a bias that the chip"),
        ("main", {"neurons": {"threshold": 100_001}}, "main has a threshold that the chip"),
        ("main", {"neurons": {"bias": 127 << 7, "reset": 255 << 7}}, "main has a membrane"),
        ("sum", {"sources": ("main",) * 256}, "sum can pass 255"),
        ("merged", {"sources": ("lateral", "fine")}, "merged joins different sizes"),
        ("bins", {"height": 1 << 16, "width": 1 << 16}, "the limit is"),
    ],
)
def test_a_graph_that_cannot_run_exactly_is_refused(name, changes, message):
    with pytest.raises(GraphError, match=message):
        changed(name, **changes)


def test_between_stops_at_what_is_given():
    nodes = random_graph(0).between(["main"], ["sum"])
    assert [node.name for node in nodes] == ["branch", "sum"]

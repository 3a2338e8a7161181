import numpy as np
import pytest
import scalar_rules
from random_graphs import random_bins, random_graph

from eas_neuro.backends.cpu import Program


@pytest.mark.parametrize("seed", range(12))
def test_every_value_follows_the_scalar_rules(seed):
    graph = random_graph(seed)
    bins = random_bins(graph, seed)
    expected = scalar_rules.evaluate(graph, bins)
    assert sum(expected[layer.name].any() for layer in graph.spiking_layers) >= 7
    values = Program(graph, (), graph.edges)({"bins": bins})
    for name, edge in graph.edges.items():
        assert values[name].dtype == edge.dtype
        np.testing.assert_array_equal(values[name], expected[name], err_msg=name)

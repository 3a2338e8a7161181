import numpy as np
import pytest

from eas_neuro import graph as op
from eas_neuro.analysis.traces import trace_layers
from eas_neuro.compiler import compile_graph


@pytest.mark.parametrize("neuron", [{"reset": "delayed"}, {"reset": "hard", "current_decay": 0.7}])
def test_a_bundles_potentials_follow_the_float_ones(neuron):
    rng = np.random.default_rng(0)
    conv = op.FloatConv(rng.normal(0.05, 0.2, (4, 3, 3, 2)), np.full(4, 0.1), groups=2)
    nodes = (
        op.Input("x", "", (), op.TensorType(6, 8, 8, 4).counting(1)),
        op.Conv("conv", "", ("x",), conv),
        op.LIF("layer", "", ("conv",), 0.8, threshold=0.9, **neuron),
    )
    graph, bins = op.Graph(nodes, ("layer",), 6), np.float32(rng.random((6, 4, 8, 8)) < 0.3)
    real, integer = (
        trace_layers(each, bins, {"layer": np.zeros((6, 6))})["layer"]
        for each in (graph, compile_graph(graph).graph)
    )
    assert 0.05 < real.spikes.mean() < 0.9
    np.testing.assert_array_equal(integer.spikes, integer.potential > integer.threshold)
    errors = integer.potential / integer.threshold - real.potential / real.threshold
    assert np.quantile(np.abs(errors), 0.9) < 0.03

"""Delayed resets, synaptic currents, groups and constant channels, from float to integers."""

import numpy as np
import pytest

from eas_neuro import graph as op
from eas_neuro.backends.cpu import Program
from eas_neuro.compiler import compile_graph, prepare
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.targets import loihi2

STEPS, CHANNELS = 8, 8
SPIKES = op.TensorType(STEPS, 10, 10, CHANNELS).counting(1)
WINDOW = {"x": np.float32(np.random.default_rng(1).random((STEPS, CHANNELS, 10, 10)) < 0.3)}
NEURONS = {
    "delayed": {"reset": "delayed", "strict": True},
    "soft": {"reset": "soft"},
    "hard": {"reset": "hard", "membrane_bias": np.linspace(-0.2, 0.2, CHANNELS)},
    "cuba": {"reset": "hard", "current_decay": 0.7},
    "biased cuba": {"reset": "hard", "current_decay": 0.7, "membrane_bias": np.full(CHANNELS, 0.2)},
}


def conv(name, source, groups=1, kernel=3, seed=0, padding=0):
    rng, reads = np.random.default_rng(seed), CHANNELS // groups
    weights = rng.normal(0.1, 1, (CHANNELS, kernel, kernel, reads)) / (kernel * reads**0.5)
    layout = {"padding": (padding,) * 2, "groups": groups}
    return op.Conv(name, "", (source,), op.FloatConv(weights, rng.normal(0.1, 0.1, 8), **layout))


def network(*nodes, edge=SPIKES):
    return op.Graph((op.Input("x", "", (), edge), *nodes), (nodes[-1].name,), STEPS)


def wrong_share(graph, integer=None):
    """The error of the last layer, when it reads the float network's spikes."""
    integer, (last,) = integer or compile_graph(graph).graph, graph.outputs
    earlier = [node.name for node in graph.spiking_layers if node.name != last]
    floats = Interpreter(graph, [*earlier, last])(WINDOW)
    found = Program(integer, earlier, [last])(WINDOW | floats)[last] * integer.edges[last].unit
    assert 0.03 < (floats[last] > 0).mean() < 0.9
    lowered = loihi2.lower(integer)
    assert not loihi2.faults(integer, lowered) and not loihi2.overflows(lowered)
    return np.abs(found - floats[last]).sum() / np.abs(floats[last]).sum()


@pytest.mark.parametrize("kind", NEURONS)
@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("edge", [SPIKES, SPIKES.real()], ids=["spikes", "activations"])
def test_a_layer_keeps_its_spikes(kind, groups, edge):
    layer = op.LIF("y", "", ("c",), 0.6, 0.9, 0.8, **NEURONS[kind])
    graph = network(conv("c", "x", groups), layer, edge=edge)
    integer = compile_graph(graph).graph
    assert integer["y"].connections[0].groups == groups
    assert wrong_share(graph, integer) < 0.03


def test_a_current_based_integrator_keeps_its_potential():
    bias = np.linspace(-0.5, 0.5, CHANNELS)
    layer = op.Integrator("y", "", ("c",), 0.9, current_decay=0.8, membrane_bias=bias)
    graph = network(conv("c", "x"), layer)
    assert compile_graph(graph).graph["y"].current_based and wrong_share(graph) < 0.01


@pytest.mark.parametrize("reset", ["soft", "delayed"])
@pytest.mark.parametrize("edge", [SPIKES, SPIKES.real()], ids=["spikes", "activations"])
def test_a_current_with_a_reset_that_subtracts_is_refused_by_name(reset, edge):
    layer = op.LIF("y", "", ("c",), 0.6, reset=reset, current_decay=0.5)
    with pytest.raises(op.GraphError, match=r"y cannot be converted: it is current-based"):
        compile_graph(network(conv("c", "x"), layer, edge=edge))


@pytest.mark.parametrize(
    ("between", "groups"),
    [
        ([conv("a", "x", 4), conv("c", "a", 2, seed=1)], [2]),
        ([conv("a", "x", 8), conv("c", "a", kernel=1)], [1]),
        ([conv("a", "x", 8), op.Pool("c", "", ("a",), "avg", op.Geometry((2, 2)))], [8]),
        ([op.Affine("a", "", ("x",), np.arange(8) / 4, np.zeros(8)), conv("c", "a", 4)], [4]),
        ([conv("a", "x", 8, padding=1), op.Add("c", "", ("a", "x"))], [8, 1]),
    ],
)
def test_merged_convolutions_keep_the_groups_that_they_can(between, groups):
    graph = network(*between, op.LIF("y", "", ("c",), 0.6))
    prepared = prepare(graph)
    assert [prepared[name].connection.groups for name in prepared["y"].sources] == groups
    before, after = (Interpreter(x, ["y.potential"])(WINDOW) for x in (graph, prepared))
    np.testing.assert_allclose(after["y.potential"][0], before["y.potential"][0], atol=1e-5)


@pytest.mark.parametrize("reset", ["hard", "soft"])
@pytest.mark.parametrize("bits", [8, 4])
def test_a_convolution_fills_the_field_with_even_weights(reset, bits):
    graph = network(conv("c", "x"), op.LIF("y", "", ("c",), 0.6, reset=reset))
    integer = compile_graph(graph, QuantizationRecipe(bits=bits)).graph
    (synapses,) = integer["y"].synapses
    assert synapses.exponent == 1 and len(np.unique(synapses.weights)) > 2 ** (bits - 1)
    links = loihi2.lower(integer).into("y")
    assert [link.field_bits for link in links if link.purpose == "weights"] == [bits]


@pytest.mark.parametrize("kind", NEURONS)
@pytest.mark.parametrize("size", [-1e5, 1e5])
def test_a_channel_that_always_or_never_fires_does_not_set_the_scale(kind, size):
    c = conv("c", "x")
    c.connection.bias[0] = size
    c.connection.weights[0] *= 300
    assert wrong_share(network(c, op.LIF("y", "", ("c",), 0.6, **NEURONS[kind]))) < 0.03


@pytest.mark.parametrize("reset", ["hard", "soft"])
@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("groups", [1, 4])
def test_batch_norm_of_zero_variance_does_not_set_the_scale(reset, level, groups):
    first = conv("a", "x")
    # It is constant on any likely input, though an unlikely one could change it.
    first.connection.bias[0] = 4 if level else -2
    first.connection.weights[0] = 0.1 * (-1) ** np.arange(72).reshape(3, 3, 8)
    mean, variance = np.r_[level, np.full(7, 0.2)], np.r_[0, np.ones(7)]
    graph = network(
        first,
        op.LIF("first", "", ("a",), 0.1, reset="hard"),
        op.Affine.batch_norm("b", "", "first", (np.ones(8), np.zeros(8), mean, variance), 1e-5),
        conv("c", "b", groups, seed=2),
        op.LIF("y", "", ("c",), 0.6, threshold=0.5, reset=reset),
    )
    assert wrong_share(graph) < 0.04


def test_large_weights_on_an_input_that_varies_are_kept():
    c = conv("c", "x")
    c.connection.weights[..., 0] *= 100
    graph = compile_graph(network(c, op.LIF("y", "", ("c",), 0.6, reset="hard"))).graph
    weights = np.abs(graph["y"].synapses[0].weights.astype(int))
    assert weights[..., 0].max() > 50 * weights[..., 1:].max()

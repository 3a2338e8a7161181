"""A potential that equals its threshold falls on the same side in integers as in float."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eas_neuro import graph as op
from eas_neuro.backends.cpu import Program
from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.recipe import QuantizationRecipe as Recipe
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.targets import loihi2
from eas_neuro.targets.loihi2.exact_quantization import denominator

STEPS = 5
SPIKES = op.TensorType(STEPS, 8, 8, 4).counting(1)
TERNARY = np.random.default_rng(0).integers(-1, 2, (6, 3, 3, 4))
BETWEEN = {
    "nothing": op.Affine("x", "", ("input",), np.ones(4), np.zeros(4)),
    "an average": op.Pool("x", "", ("input",), "avg", op.Geometry((2, 2))),
    "ternary weights": op.Conv("x", "", ("input",), op.FloatConv(TERNARY / 4, np.full(6, 0.25))),
}


def network(edge, between, *neuron, **named):
    nodes = op.Input("input", "", (), edge), between, op.LIF("layer", "", ("x",), *neuron, **named)
    return op.Graph(nodes, ("layer",), edge.steps)


def assert_fires_as_in_float(graph, x, bits=8):
    window = {"input": x.astype(np.float32)}
    expected, integer = Interpreter(graph)(window)["layer"], compile_graph(graph, Recipe(bits=bits))
    assert expected.any()
    np.testing.assert_array_equal(Program(integer.graph, (), ["layer"])(window)["layer"], expected)


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("decay", [1.0, 0.5])
@pytest.mark.parametrize("reset", ["hard", "soft", "delayed"])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
def test_a_layer_that_reads_spikes(between, decay, reset, strict, bits):
    graph = network(SPIKES, BETWEEN[between], decay, reset=reset, strict=strict)
    assert_fires_as_in_float(graph, np.random.default_rng(1).random(graph.input.shape) < 0.5, bits)


@pytest.mark.parametrize("decay", [1.0, 0.5])
@pytest.mark.parametrize("reset", ["hard", "soft", "delayed"])
def test_a_layer_that_reads_activations(decay, reset):
    graph = network(
        SPIKES.real(), BETWEEN["nothing"], decay, reset=reset, strict=reset == "delayed"
    )
    assert_fires_as_in_float(graph, np.random.default_rng(1).integers(0, 5, graph.input.shape) / 4)


@pytest.mark.parametrize("strict", [False, True])
def test_a_current_based_layer(strict):
    neuron = {"reset": "hard", "strict": strict, "current_decay": 0.5}
    graph = network(SPIKES, BETWEEN["ternary weights"], 0.5, **neuron)
    assert_fires_as_in_float(graph, np.random.default_rng(1).random(graph.input.shape) < 0.5)


@given(
    parts=st.sampled_from([1, 3, 64, 255]),
    size=st.sampled_from([1, 5, 127, 400]),
    bias=st.sampled_from([0, 1, -127, 5000]),
    decay=st.sampled_from([0, 0.3, 0.5, 1]),
    bits=st.integers(2, 8),
    steps=st.sampled_from([1, 3, 64]),
    peak=st.sampled_from([1, 255]),
    reset=st.sampled_from(["soft", "hard"]),
    strict=st.booleans(),
)
def test_any_such_layer_fits_the_chip(parts, size, bias, decay, bits, steps, peak, reset, strict):
    conv = op.FloatConv(TERNARY * size / parts, np.full(6, bias / parts))
    edge, between = op.TensorType(steps, 4, 4, 4).counting(peak), op.Conv("x", "", ("input",), conv)
    graph = network(edge, between, decay, reset=reset, strict=strict)
    assert loihi2.lower(compile_graph(graph, Recipe(bits=bits)).graph).neurons >= 6 * 2 * 2


def test_only_simple_fractions_have_a_denominator():
    assert denominator(np.float32([1 / 3, -2]), np.float32([0.25])) == 12
    assert denominator(np.array([1, 0.50001])) is None
    assert denominator(np.array([1, 1e-9])) is None
    assert denominator(np.zeros(2)) is None

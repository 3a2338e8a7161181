import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_graphs import fixed_input
from small_networks import lively_network

from eas_neuro import UserError, export
from eas_neuro import graph as op
from eas_neuro.backends.cpu import Program
from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.fixed_point import quantize_conv
from eas_neuro.compiler.recipe import QuantizationRecipe as Recipe
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.targets import loihi2
from eas_neuro.targets.loihi2.quantization import quantize_synapses


def one_layer(weights, bias, steps, kind=op.LIF, **neuron):
    counts = op.TensorType(steps, 4, 4, weights.shape[3]).counting(3)
    nodes = (
        op.Input("input", "backbone", (), counts),
        op.Conv("conv", "backbone", ("input",), op.FloatConv(weights, bias)),
        kind("layer", "backbone", ("conv",), **neuron),
    )
    return op.Graph(nodes, ("layer",), steps)


@given(
    size=st.sampled_from([0, 1e-9, 1e-3, 0.05, 3, 1e4]),
    bias=st.sampled_from([0, 1e-6, 1, 300, 1e7]),
    decay=st.sampled_from([0, 1e-5, 0.003, 0.5, 0.97, 1]),
    bits=st.integers(2, 8),
    steps=st.sampled_from([1, 3, 64]),
    reads=st.sampled_from([1, 700]),
    reset=st.sampled_from(["soft", "hard", "delayed", "cuba"]),
)
def test_any_layer_fits_the_chips_fields(size, bias, decay, bits, steps, reads, reset):
    rng = np.random.default_rng(0)
    weights = size * rng.normal(size=(5, 3, 3, reads)) * rng.lognormal(0, 2, (5, 1, 1, 1))
    neuron = {"reset": "hard", "current_decay": 0.9} if reset == "cuba" else {"reset": reset}
    graph = one_layer(weights, bias * rng.normal(size=5), steps, decay=decay, **neuron)
    graph = compile_graph(graph, Recipe(bits=bits)).graph
    (synapses,) = graph["layer"].synapses
    assert synapses.weights.shape == weights.shape
    assert len(np.unique(synapses.weights)) <= 2**bits
    assert np.isfinite(synapses.quantization_error)
    lowered = loihi2.lower(graph)
    assert lowered.neurons >= 5 * 2 * 2
    assert not any("odd" in fault for fault in loihi2.faults(graph, lowered))


@pytest.mark.parametrize("reset", ["soft", "delayed"])
def test_a_reset_that_subtracts_is_exact(reset):
    conv = op.FloatConv(np.random.default_rng(0).normal(0, 0.1, (32, 3, 3, 16)), np.zeros(32))
    neuron, spikes = (
        op.LIF("layer", "", ("input",), decay=0.43, reset=reset),
        op.TensorType(3, 4, 4, 16).counting(1),
    )
    layer, scale = quantize_synapses(neuron, [conv], [spikes], steps=3, bits=8)
    share = 1 if reset == "delayed" else layer.neurons.decay / 4096
    assert layer.neurons.reset == pytest.approx(2 * scale * share)
    assert np.abs(layer.synapses[0].weights - conv.weights * scale.reshape(-1, 1, 1, 1)).max() < 0.8
    assert layer.synapses[0].quantization_error < 0.01


def test_no_input_takes_a_hard_reset_layers_sum_past_16_bits():
    weights = np.random.default_rng(0).uniform(0, 0.01, (4, 3, 3, 500))
    graph = compile_graph(one_layer(weights, np.zeros(4), 2, decay=0.5, reset="hard")).graph
    worst = graph["layer"].bounds([graph.edges["input"]]).max()
    assert 29_000 < worst <= 32_767


@pytest.mark.parametrize("reset", ["soft", "hard", "delayed"])
def test_neurons_that_get_no_input_fire_as_in_float(reset):
    weights = np.random.default_rng(0).normal(0, 1, (200, 1, 1, 4))
    graph = one_layer(weights, np.linspace(0.4, 1.3, 200), 3, decay=0.45, reset=reset)
    silence = {"input": np.zeros(graph.input.shape, np.float32)}
    expected = Interpreter(graph)(silence)["layer"]
    assert 0.2 < expected.mean() < 0.8
    found = Program(compile_graph(graph).graph, (), ["layer"])(silence)["layer"]
    np.testing.assert_array_equal(found, expected)


def test_a_layer_of_integers_keeps_them():
    weights, bias = np.random.default_rng(0).integers(-60, 60, (4, 3, 3, 2)), np.arange(4.0)
    neuron = {"decay": 0.75, "threshold": 90.0, "reset": "hard", "strict": True}
    layer = compile_graph(one_layer(weights * 2.0, bias, 2, **neuron)).graph["layer"]
    np.testing.assert_array_equal(layer.synapses[0].weights, weights)
    assert layer.synapses[0].exponent == 1
    assert (layer.neurons.decay, layer.neurons.threshold) == (3072, 90)
    assert layer.neurons.bias.tolist() == [0, 1, 2, 3]


def test_a_current_based_layer_of_integers_keeps_them():
    weights, bias = np.random.default_rng(0).integers(-99, 99, (4, 3, 3, 2)), np.arange(4.0)
    neuron = {"decay": 0.75, "threshold": 900.0, "reset": "hard", "strict": True}
    graph = one_layer(weights * 2.0, bias, 2, current_decay=0.5, membrane_bias=-bias, **neuron)
    layer = compile_graph(graph).graph["layer"]
    np.testing.assert_array_equal(layer.synapses[0].weights, weights)
    neurons = layer.neurons
    assert (neurons.current_decay, neurons.threshold) == (2048, 900)
    assert neurons.current_bias.tolist() == (-neurons.bias).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("size", "bits"), [(0.009, 8), (0.1, 4)])
def test_tiny_weights_are_not_taken_for_integers(size, bits):
    weights = np.random.default_rng(0).uniform(-size, size, (4, 3, 3, 2))
    graph = one_layer(weights, np.zeros(4), 2, decay=1.0, reset="hard", strict=True)
    (synapses,) = compile_graph(graph, Recipe(bits=bits)).graph["layer"].synapses
    assert synapses.quantization_error < 0.1


@pytest.mark.parametrize("reset", ["soft", "hard"])
def test_a_dense_layers_bias_makes_up_for_rounding_at_the_mean_input(reset):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.1, (200, 1, 1, 4))
    conv = op.FloatConv(weights, 0.5 - 40 * weights.sum((1, 2, 3)), dense=True)
    neuron = op.LIF("layer", "", ("input",), decay=0.5, reset=reset)
    layer, scale = quantize_synapses(
        neuron, [conv], [op.TensorType(1, 1, 1, 4).counting(100)], 1, 8
    )
    current = 40 * layer.synapses[0].weights.sum((1, 2, 3), int) + layer.neurons.bias
    threshold = layer.neurons.threshold / (64 if reset == "soft" else 1)
    assert np.abs((threshold - current) / scale - 0.5).max() < 0.01


def test_an_integrator_cannot_saturate():
    graph = one_layer(np.ones((2, 3, 3, 8)), np.ones(2), 64, op.Integrator, decay=1.0)
    integer = compile_graph(graph).graph
    values = Program(integer, (), ["layer"])({"input": np.full(graph.input.shape, 3, np.float32)})
    potential = values["layer"][-1] * integer.edges["layer"].unit
    np.testing.assert_allclose(potential, 64 * (3 * 72 + 1), rtol=0.06)


def test_a_convolution_too_strong_for_any_shift_is_refused_by_name():
    conv = quantize_conv(op.FloatConv(np.full((1, 5, 5, 1), 1e5), np.zeros(1)))
    nodes = fixed_input(1, 8, 8, 1), op.Layer("stem", "backbone", ("bins",), (conv,), None)
    with pytest.raises(UserError, match="stem has a sum that can overflow"):
        op.Graph(nodes, ("stem",), 1)


def test_a_recipe_sets_bits_by_layer(tmp_path):
    network = lively_network()
    graph = export(network, recipe="mixed", bits=6).graph
    assert graph["backbone.backbone.dark5.0"].synapses[0].bits == 4
    assert graph["backbone.backbone.dark3.0"].synapses[0].bits == 6
    (tmp_path / "mine.toml").write_text('[layer_bits]\n"dark9*" = 4\n')
    with pytest.raises(UserError, match=r"'dark9\*' matches no layer"):
        export(network, recipe=str(tmp_path / "mine.toml"))

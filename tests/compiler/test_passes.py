"""Each float pass gives a graph that computes what the one before it did."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from eas_neuro import graph as op
from eas_neuro.compiler import compile_graph, prepare
from eas_neuro.compiler.linear import added, composed, linear_conv, padded
from eas_neuro.compiler.pipeline import FLOAT_PASSES
from eas_neuro.graph.interpreter import Interpreter

STEPS, SIDE = 4, 8


def conv(rng, reads, channels, kernel=1, stride=1, padding=0, bias=1, dense=False):
    """Its numbers are eighths, so every order of summing gives the same floats and ties."""
    weights = rng.integers(-4, 5, (channels, *np.broadcast_to(kernel, 2), reads)) / 8
    layout = {"stride": (stride, stride), "padding": (padding, padding), "dense": dense}
    return op.FloatConv(weights, bias * rng.integers(1, 4, channels) / 8, **layout)


def network(seed):
    """A graph with work for every pass, and for every branch of `connect_neurons`."""
    rng, nodes = np.random.default_rng(seed), []

    def add(kind, sources, *values, **named):
        nodes.append(kind(f"{kind.__name__}{len(nodes)}", "", tuple(sources), *values, **named))
        return nodes[-1].name

    def convolved(x, *shape, **options):
        return add(op.Conv, [x], conv(rng, *shape, **options))

    def norm(x, channels):
        return add(op.Affine, [x], rng.choice([-1, 0.5, 1], channels), np.full(channels, 0.25))

    def lif(x):
        return add(op.LIF, [x], 0.5, 0.5, reset=rng.choice(["hard", "soft"]), threshold=0.5)

    def pool(x, mode, kernel, stride=1, padding=0):
        return add(op.Pool, [x], mode, op.Geometry((kernel,) * 2, (stride,) * 2, (padding,) * 2))

    x = add(op.Input, [], op.TensorType(STEPS, 2 * SIDE, 2 * SIDE, 2))
    x = add(op.Activate, [convolved(x, 2, 3)], "relu")
    x = pool(x, "avg", 2, 2)
    first = lif(add(op.Add, [convolved(x, 3, 4, 3, padding=1), norm(convolved(x, 3, 4), 4)]))
    pyramid = add(op.Concat, [pool(first, "max", size, 1, size // 2) for size in (3, 5, 7)])
    coarse = add(op.Upsample, [convolved(pool(first, "max", 2, 2), 4, 4)])
    second = lif(add(op.Add, [convolved(pyramid, 12, 4), coarse, first]))
    third = lif(add(op.Concat, [convolved(second, 4, 2, 3, 2, 1), pool(second, "sum", 2, 2)]))
    flat = add(op.Flatten, [convolved(third, 6, 2, 3, padding=1)])
    fourth = lif(convolved(norm(flat, 32), 32, 8, dense=True))
    readout = convolved(add(op.Flatten, [third]), 96, 3, dense=True)
    outputs = add(op.TimeSum, [readout]), add(op.Integrator, [norm(fourth, 8)], 0.5)
    return op.Graph(tuple(nodes), outputs, STEPS)


@pytest.mark.parametrize("seed", range(3))
def test_each_pass_changes_the_graph_and_not_its_results(seed):
    graph = network(seed)
    layers = [node.name for node in graph.spiking_layers]
    window = {graph.input.name: np.random.default_rng(seed).poisson(0.7, graph.input.shape)}
    window = {name: x.astype(np.float32) for name, x in window.items()}
    before = Interpreter(graph, [*layers, *graph.outputs])(window)
    assert all(0 < before[name].mean() < 1 for name in layers), [before[x].mean() for x in layers]
    for rewrite in FLOAT_PASSES:
        rewritten = rewrite(graph)
        assert rewritten.nodes != graph.nodes, rewrite.__name__
        for name, found in Interpreter(rewritten, before)(window).items():
            assert rewritten.edges[name] == graph.edges[name]
            np.testing.assert_array_equal(found, before[name], f"{rewrite.__name__}: {name}")
        graph = rewritten
    neurons = [node for node in graph.nodes if isinstance(node, op.Neuron)]
    assert all(linear_conv(graph[source]) for node in neurons for source in node.sources)
    assert len(compile_graph(network(seed)).graph.spiking_layers) == len(layers)


def through(x, *convs):
    nodes = [op.Input("0", "", (), op.TensorType(1, *x.shape[2:], x.shape[1]))]
    nodes += [op.Conv(str(n + 1), "", (str(n),), each) for n, each in enumerate(convs)]
    (y,) = Interpreter(op.Graph(tuple(nodes), (nodes[-1].name,), 1))({"0": x}).values()
    return y


GEOMETRY = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))


@given(GEOMETRY, GEOMETRY, st.integers(9, 12), st.booleans())
def test_two_convolutions_are_one_wherever_it_says_so(first, second, side, bias):
    rng = np.random.default_rng(0)
    inner, outer = conv(rng, 2, 2, *first, bias=bias), conv(rng, 2, 2, *second)
    x = rng.integers(1, 4, (1, 2, side, 12)).astype(np.float32)
    both, total = composed(outer, inner, op.TensorType(1, side, 12, 2)), added(inner, outer)
    assume(both or total or not second[2])
    if both or not second[2]:
        np.testing.assert_array_equal(through(x, both), through(x, inner, outer))
    if total:
        np.testing.assert_array_equal(through(x, total), through(x, inner) + through(x, outer))


def test_uneven_padding():
    rng = np.random.default_rng(0)
    plain, x = conv(rng, 2, 3, (2, 3), 2), rng.integers(1, 4, (1, 2, 7, 8)).astype(np.float32)
    expected = through(np.pad(x, ((0, 0), (0, 0), (0, 1), (3, 1))), plain)
    np.testing.assert_array_equal(through(x, padded(plain, (0, 1), (3, 1))), expected)


def test_a_padded_convolution_of_biased_currents_is_refused():
    rng = np.random.default_rng(0)
    nodes = (
        op.Input("x", "", (), op.TensorType(STEPS, SIDE, SIDE, 2).counting(1)),
        op.Conv("inner", "", ("x",), conv(rng, 2, 2)),
        op.Conv("outer", "", ("inner",), conv(rng, 2, 2, 3, padding=1)),
        op.LIF("neurons", "", ("outer",), 0.5),
    )
    with pytest.raises(op.GraphError, match=r"neurons cannot be .* activations of inner"):
        prepare(op.Graph(nodes, ("neurons",), STEPS))

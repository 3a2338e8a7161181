"""The float graph's neurons and grouped convolutions, against their equations and PyTorch."""

import numpy as np
import pytest
import torch

from eas_neuro import graph as op
from eas_neuro.graph.interpreter import Interpreter, PiecewiseInterpreter

STEPS, CHANNELS = 12, 6
X = np.random.default_rng(0).normal(0.3, 0.5, (STEPS, CHANNELS, 5, 7)).astype(np.float32)
INPUT = op.Input("x", "", (), op.TensorType(STEPS, 5, 7, CHANNELS))


def computed(node):
    graph = op.Graph((INPUT, node), (node.name,), STEPS)
    return Interpreter(graph)({"x": X})[node.name].transpose(0, 3, 1, 2)


@pytest.mark.parametrize("reset", ["hard", "soft", "delayed", None])
@pytest.mark.parametrize("current_decay", [0, 0.6])
def test_neurons_follow_their_equations(reset, current_decay):
    bias = np.linspace(-0.1, 0.1, CHANNELS)
    fields = {"decay": 0.8, "gain": 0.9, "current_decay": current_decay, "membrane_bias": bias}
    i, v, spikes, expected = 0, 0, 0, []
    for x in X:
        i = current_decay * i + 0.9 * x
        v = 0.8 * v + i + bias[:, None, None] - 0.7 * spikes * (reset == "delayed")
        spikes = v > 0.7
        expected.append(spikes if reset else v)
        v = {"hard": v * ~spikes, "soft": v - 0.7 * spikes}.get(reset, v)
    if reset:
        node = op.LIF("y", "", ("x",), threshold=0.7, reset=reset, **fields)
        assert 0.1 < np.mean(expected) < 0.9
    else:
        node = op.Integrator("y", "", ("x",), **fields)
    np.testing.assert_allclose(computed(node), expected, atol=1e-5)


@pytest.mark.parametrize(("groups", "outputs"), [(2, 4), (3, 3), (6, 6), (6, 12)])
def test_groups_are_pytorchs(groups, outputs):
    module = torch.nn.Conv2d(CHANNELS, outputs, 3, padding=1, groups=groups).requires_grad_(False)
    weights, bias = module.weight.numpy().transpose(0, 2, 3, 1), module.bias.numpy()
    grouped = op.FloatConv(weights, bias, padding=(1, 1), groups=groups)
    for conv in (grouped, op.FloatConv(grouped.ungrouped_weights, bias, padding=(1, 1))):
        found = computed(op.Conv("y", "", ("x",), conv))
        np.testing.assert_allclose(found, module(torch.from_numpy(X)), atol=1e-5)


def test_a_graph_gives_the_same_in_pieces_as_whole():
    rng, nodes = np.random.default_rng(0), [op.Input("x", "", (), op.TensorType(3, 4, 4, 2))]
    for index in range(30):
        conv = op.FloatConv(rng.integers(-1, 3, (2, 1, 1, 2)) / 2, np.full(2, 0.25))
        nodes.append(op.Conv(f"conv{index}", "", (nodes[-1].name,), conv))
        nodes.append(op.Add(f"add{index}", "", (nodes[-1].name, "x")))
        nodes.append(op.LIF(f"lif{index}", "", (nodes[-1].name,), 0.5))
    graph, wanted = op.Graph(tuple(nodes), ("lif29",), 3), ["conv11", "lif29"]
    given = {"x": rng.integers(0, 3, (3, 2, 4, 4)).astype(np.float32) / 2}
    whole, pieces = (kind(graph, wanted)(given) for kind in (Interpreter, PiecewiseInterpreter))
    assert 0.1 < whole["lif29"].mean() < 0.9
    np.testing.assert_equal(pieces, whole)

from dataclasses import replace

import numpy as np
import pytest
import scalar_rules
import torch
from random_graphs import (
    fixed_input,
    random_bins,
    random_filter,
    random_graph,
    random_network,
    random_neurons,
    random_sampler,
    random_synapses,
)
from tiny_detector import float_conv, int8_conv
from tiny_graphs import wrapping_graph

from eas_neuro import graph as op
from eas_neuro.backends.cuda import products
from eas_neuro.backends.cuda.device import find_device
from eas_neuro.backends.cuda.memory import GpuView
from eas_neuro.backends.cuda.program import GpuProgram
from eas_neuro.errors import BackendError
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.graph.interpreter import Interpreter


def run(graph, windows, wanted=None, head=None, letterbox=None):
    program = GpuProgram(graph, wanted or graph.outputs, head, find_device())
    program([torch.from_numpy(bins) for bins in windows], letterbox)
    views = program.head_values if head else program.values
    return {name: program.read(view, len(windows)).cpu().numpy() for name, view in views.items()}


def assert_follows_the_rules(graph, windows, wanted=None):
    values = run(graph, windows, wanted)
    for index, bins in enumerate(windows):
        expected = scalar_rules.evaluate(graph, bins)
        firing = [expected[node.fires].any() for node in graph.nodes if node.fires]
        assert sum(firing) >= len(firing) / 2
        assert any(expected[name].any() for name in graph.outputs)
        for name, value in values.items():
            assert value.dtype == graph.edges[name].dtype
            np.testing.assert_array_equal(value[index], expected[name], err_msg=name)
    return values


def counts(steps, height, width, channels, peak):
    return op.Input("input", "", (), op.TensorType(steps, height, width, channels).counting(peak))


def test_every_value_of_a_detector_follows_the_scalar_rules():
    graph = random_graph(1, steps=2, size=(16, 16))
    values = assert_follows_the_rules(graph, [random_bins(graph, n) for n in (0, 1)], graph.edges)
    assert values.keys() == graph.edges.keys()


def test_a_layer_that_only_a_sum_reads_does_the_adding():
    graph = random_graph(0, steps=3, size=(8, 16))
    values = assert_follows_the_rules(graph, [random_bins(graph, 0)], ["joined", *graph.outputs])
    assert graph.edges.keys() - values.keys() == {"branch", "second_branch"}
    assert values["second_sum"].max() > 1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_layers_of_any_geometry_follow_the_scalar_rules(seed):
    graph = random_network(seed, steps=2 + seed % 2)
    assert_follows_the_rules(graph, [random_bins(graph, seed)])


def test_current_based_neurons_and_groups_follow_the_scalar_rules():
    grouped = random_network(2, steps=3, resets=("cuba",), channels=4, groups=2)
    for graph in (grouped, wrapping_graph()):
        assert_follows_the_rules(graph, [random_bins(graph, 0)])


@pytest.mark.parametrize(
    "changes",
    [
        {"readout": "sum", "reset": 0, "flush": False, "slices": 1},
        {"readout": "avg", "reset": None, "flush": True, "slices": 3},
        {"readout": "last", "reset": -30, "flush": True, "rectify": True},
        {"readout": "avg", "reset": -30, "adaptive": False, "slices": 1},
        {"readout": "last", "adaptive": False, "slices": 1, "leak": 3000, "spike_stack": ()},
    ],
)
def test_every_kind_of_sampler_follows_the_scalar_rules(changes):
    rng = np.random.default_rng(4)
    stacks = {name: (random_filter(rng, 2, 4, 3),) for name in ("input_stack", "spike_stack")}
    sampler = replace(random_sampler(rng, 2, 2), **stacks | {"rectify": False} | changes)
    graph = op.Graph((fixed_input(4, 3, 8, 2), sampler), sampler.values, 3)
    values = assert_follows_the_rules(graph, [random_bins(graph, 0, rate=1.5) - 0.5])
    assert values["sampler"].any() and values["sampler.spikes"].sum(1).max() > 1


@pytest.mark.overflow
def test_the_ends_of_int16_saturate_and_overflow_nothing():
    rng = np.random.default_rng(0)
    stem = random_filter(rng, 2, 3, 3, strength=4)
    nodes = (
        fixed_input(2, 3, 8, 2),
        random_sampler(rng, 2, 2),
        op.TimeSum("total", "", ("bins",)),
        op.Layer("stem", "", ("bins",), (stem,), None, "lrelu"),
        op.Pool("max", "", ("bins",), "max", op.Geometry((1, 2))),
    )
    graph = op.Graph(nodes, ("sampler", "total", "stem", "max"), 2)
    bins = rng.choice([-1e9, -128, -1.5 / 256, 0.5 / 256, 127.6, 1e9], graph.input.shape)
    values = assert_follows_the_rules(graph, [bins.astype(np.float32)])
    for name in ("bins", "total", "max"):
        assert (values[name].min(), values[name].max()) == (-32768, 32767)
    assert values["stem"].max() == 32767


@pytest.mark.overflow
def test_counts_above_int8_and_large_potentials_overflow_nothing():
    rng = np.random.default_rng(0)
    synapses = random_synapses(rng, 2, 5, 3, exponent=3)
    soft = replace(random_neurons(rng, 5, 300_000), decay=4095)
    integrator = op.Accumulator(4096, np.zeros(5, np.int32))
    nodes = (
        counts(3, 4, 5, 2, 255),
        op.Layer("soft", "", ("input",), (synapses,), soft),
        op.Layer("integrator", "", ("input",), (synapses,), integrator),
    )
    graph = op.Graph(nodes, ("soft", "integrator"), 3)
    bins = rng.uniform(-20, 300, graph.input.shape).astype(np.float32)
    potentials = assert_follows_the_rules(graph, [bins])["integrator"]
    assert (potentials.min(), potentials.max()) == (1 - 2**23, 2**23 - 1)


def test_a_layer_of_several_large_tiles_follows_the_scalar_rules(monkeypatch):
    monkeypatch.setattr(products, "_MANY_OUTPUTS", 0)
    rng = np.random.default_rng(0)
    synapses, neurons = random_synapses(rng, 48, 70, (1, 5)), random_neurons(rng, 70, 600)
    layer = op.Layer("layer", "", ("input",), (synapses,), neurons)
    graph = op.Graph((counts(1, 10, 13, 48, 1), layer), ("layer",), 2)
    assert_follows_the_rules(graph, [random_bins(graph, 0)])


def test_values_that_several_ops_join_are_copied():
    rng = np.random.default_rng(0)
    connections = tuple(random_synapses(rng, n, 3) for n in (2, 2, 8))
    nodes = (
        counts(2, 3, 4, 2, 3),
        op.TimeSum("held", "", ("input",)),
        op.Add("thrice", "", ("input",) * 3),
        op.Concat("inner", "", ("input", "thrice", "input")),
        op.Concat("outer", "", ("thrice", "inner")),
        op.Layer("layer", "", ("input", "held", "outer"), connections, random_neurons(rng, 3, 300)),
    )
    graph = op.Graph(nodes, ("layer",), 2)
    assert_follows_the_rules(graph, [random_bins(graph, 0)])


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("source", [(5, 7), (31, 40)])
def test_the_letterbox_has_the_same_bits(method, source):
    letterbox = Letterbox((11, 15), (12, 16), method)
    graph = op.Graph((op.Input("bins", "", (), op.TensorType(2, 12, 16, 2)),), ("bins",), 1)
    windows = np.random.default_rng(0).normal(0, 9, (2, 2, 2, *source)).astype(np.float32)
    expected = np.stack([letterbox(bins) for bins in windows]).transpose(0, 1, 3, 4, 2)
    assert np.count_nonzero(expected) == 2 * 2 * 2 * 11 * 15
    np.testing.assert_array_equal(run(graph, windows, letterbox=letterbox)["bins"], expected)


def every_head_op():
    """An integer graph, and a head for it."""
    rng, source = np.random.default_rng(0), counts(2, 4, 6, 24, 3)
    graph = op.Graph((source,), ("input",), 2)
    nodes = (
        op.Dequantize("input", "", (), replace(source.edge, unit=1 / 3)),
        op.Conv("steps", "", ("input",), float_conv(rng, 24, 8), "lrelu"),
        op.TimeSum("mean", "", ("steps",), True),
        op.Affine("norm", "", ("mean",), rng.normal(0, 1, 8), rng.normal(-1, 1, 8)),
        op.Pool("max", "", ("norm",), "max", op.Geometry((3, 3), (2, 2), (1, 1))),
        op.Pool("average", "", ("norm",), "avg", op.Geometry((2, 2), (2, 2))),
        op.Add("sum", "", ("max", "average")),
        op.Upsample("up", "", ("sum",)),
        op.SpaceToDepth("depth", "", ("input",), 1),
        op.Concat("joined", "", ("up", "depth")),
        op.Conv("wide", "", ("joined",), int8_conv(rng, 56, 7, 3), "silu"),
        op.Conv("narrow", "", ("norm",), int8_conv(rng, 8, 7, 3, 2), "relu"),
        op.DecodeBoxes("rows", "", ("wide", "narrow"), (8, 16)),
    )
    return graph, op.Graph(nodes, ("rows",), 2)


def test_the_head_follows_onnx_runtime_whatever_else_is_in_the_batch():
    graph, head = every_head_op()
    windows = [random_bins(graph, 0, rate=5), random_bins(graph, 1, rate=0.2)]
    together, alone = run(graph, windows, head=head), run(graph, windows[1:], head=head)
    for index, bins in enumerate(windows):
        given = {"input": scalar_rules.evaluate(graph, bins)["input"].astype(np.uint8)}
        for name, expected in Interpreter(head, head.edges)(given).items():
            assert expected.std() > 0.01
            np.testing.assert_allclose(together[name][index], expected, 1e-4, 1e-5, err_msg=name)
    np.testing.assert_array_equal(together["rows"][1:], alone["rows"])


def test_a_window_that_int32_cannot_index_is_refused():
    with pytest.raises(BackendError, match="limit on a GPU"):
        GpuView.new("spikes", 8, 4096, 4096, 16)


def test_a_maximum_of_fixed_point_numbers_may_be_negative():
    start = fixed_input(2, 6, 6, 3)
    pool = op.Pool("pool", "", (start.name,), "max", op.Geometry((2, 2), (2, 2)))
    graph = op.Graph((start, pool), ("pool",), 2)
    bins = np.random.default_rng(0).normal(-1, 1, start.shape).astype(np.float32)
    assert assert_follows_the_rules(graph, [bins])["pool"].min() < 0

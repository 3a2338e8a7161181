import multiprocessing

import numpy as np
import pytest
import scalar_rules
from random_graphs import random_bins, random_graph, random_network
from tiny_graphs import wrapping_graph

from eas_neuro import graph as op
from eas_neuro.backends import open_backend
from eas_neuro.backends.cpu import Program, potential_name
from eas_neuro.errors import UserError
from eas_neuro.workers import Workers


def assert_same(values, expected):
    assert any(value.any() for value in expected.values())
    assert values.keys() == expected.keys()
    for name, value in values.items():
        np.testing.assert_array_equal(value, expected[name], err_msg=name)


def assert_follows_the_rules(graph, bins):
    expected = scalar_rules.evaluate(graph, bins)
    assert sum(expected[layer.name].any() for layer in graph.spiking_layers) >= 5
    values = Program(graph, (), graph.edges)({graph.input.name: bins})
    assert all(values[name].dtype == edge.dtype for name, edge in graph.edges.items())
    assert_same(values, expected)
    return values


@pytest.mark.parametrize("seed", range(8))
def test_every_value_follows_the_scalar_rules(seed):
    graph = random_graph(seed)
    assert_follows_the_rules(graph, random_bins(graph, seed))


@pytest.mark.parametrize("seed", range(9))
def test_layers_of_any_geometry_follow_the_scalar_rules(seed):
    grouped = {"resets": ("cuba", "soft"), "channels": 6, "groups": (2, 3, 6)[seed % 3]}
    graph = random_network(seed, **grouped) if seed > 5 else random_network(seed)
    bins = random_bins(graph, seed)
    values = assert_follows_the_rules(graph, bins)
    for name in ("first", "residual", "dense", "integrator"):
        layer, wanted = graph[name], potential_name(name)
        inputs = [values[source].astype(int) for source in layer.sources]
        currents = scalar_rules.layer_currents(layer, inputs, graph.steps)
        expected = {wanted: scalar_rules.integrate(currents, layer.neurons)[1]}
        assert_same(Program(graph, (), [wanted])({"input": bins}), expected)


def test_a_synaptic_current_wraps_as_lavas_does():
    graph = wrapping_graph()
    bins = random_bins(graph, 0)
    potential = Program(graph, (), ["layer0"])({"counts": bins})["layer0"]
    np.testing.assert_array_equal(potential, scalar_rules.evaluate(graph, bins)["layer0"])
    assert potential[..., 0].min() < 0 < potential[..., 0].max()


@pytest.mark.parametrize("scene", ["silence", "hot pixel", "flash"])
def test_extreme_scenes_saturate_as_the_rules_say(scene):
    graph = random_graph(1)
    bins = random_bins(graph, 0, rate={"silence": 0, "hot pixel": 0.01, "flash": 500}[scene])
    if scene == "hot pixel":
        bins[:, :, 9, 20] = 1e9
    values = assert_follows_the_rules(graph, bins)
    assert values["bins"].max() == (0 if scene == "silence" else 32767)


def test_a_part_of_the_graph_takes_any_layout_and_leaves_its_input_alone():
    graph = random_graph(2)
    whole = Program(graph, (), graph.edges)({"bins": random_bins(graph, 0)})
    given = {"fine": np.asfortranarray(whole["fine"]), "lateral": whole["lateral"].copy()}
    given["lateral"].flags.writeable = False
    values = Program(graph, given, [*graph.outputs, "fine"])(given)
    assert_same(values, {name: whole[name] for name in (*graph.outputs, "fine")})
    assert_same(given, {name: whole[name] for name in given})


def test_a_value_of_the_wrong_shape_never_reaches_a_kernel():
    graph = random_graph(2)
    with pytest.raises(UserError, match="bins must have the shape"):
        Program(graph, (), graph.outputs)({"bins": random_bins(graph, 0)[:, :, 1:]})


def test_a_step_too_large_to_address_is_refused():
    x = op.Input("x", "", (), op.TensorType(1, 4096, 4096, 1).counting(1))
    synapses = op.Synapses(np.ones((64, 1, 1, 1), np.int8))
    y = op.Layer("y", "", ("x",), (synapses,), op.Accumulator(0, np.zeros(64, np.int32)))
    with pytest.raises(UserError, match="over 4 GB"):
        Program(op.Graph((x, y), ("y",), 1), (), ["y"])({"x": np.broadcast_to(0, x.shape)})


def test_threads_give_the_same_windows_in_order():
    graph = random_graph(2, size=(64, 96))
    windows = [random_bins(graph, seed) for seed in range(24)]
    workers = Workers(4)
    with open_backend("cpu", graph, ["sampler.spikes", "sum"], workers) as backend:
        results = list(backend.run(windows))
    workers.close()
    program = Program(graph, (), backend.wanted)
    for bins, values in zip(windows, results, strict=True):
        assert_same(values, program({"bins": bins}))


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("graph", [random_graph(2, size=(64, 96)), random_network(3)])
def test_threads_that_share_a_window_give_the_same_values(graph, threads):
    program, workers = Program(graph, (), graph.edges), Workers(threads)
    for seed in range(6):
        given = {graph.input.name: random_bins(graph, seed, rate=0.3**seed)}
        assert_same(program(given, workers), program(given))
    workers.close()


def test_reused_buffers_carry_nothing_from_one_window_to_the_next():
    graph = random_graph(5, size=(32, 48))
    program = Program(graph, (), graph.outputs)
    windows = [{"bins": random_bins(graph, 0, rate)} for rate in (3, 0.01, 0.5)]
    for given, values in zip(windows, list(map(program, windows)), strict=True):
        unshared = Program(graph, (), graph.edges)(given)
        assert_same(values, {name: unshared[name] for name in graph.outputs})


def test_a_forked_child_gives_the_same_values():
    graph = random_graph(2)
    program, given = Program(graph, (), graph.outputs), {"bins": random_bins(graph, 0)}
    expected = program(given)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: assert_same(program(given), expected), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0

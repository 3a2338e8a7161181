from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph, random_hard_neurons, random_network, random_synapses
from tiny_graphs import (
    assert_follows_the_rules,
    chain_graph,
    need_lava,
    residual_graph,
    saturated_graph,
    windows_for,
    with_node,
    wrapping_graph,
)

from eas_neuro import graph as op
from eas_neuro.api.verification import verify
from eas_neuro.backends import open_backend
from eas_neuro.errors import BackendError, GraphError
from eas_neuro.targets import loihi2 as chip
from eas_neuro.workers import Workers

need_lava()


def run_and_check(graph, runs=1):
    windows = windows_for(graph)
    with open_backend("chip-sim", graph, list(graph.edges)) as backend:
        for _ in range(runs):
            assert_follows_the_rules(graph, windows, list(backend.run(windows)))
    return backend.chip


def test_every_kind_of_node_with_skips_through_delayed_synapses():
    lowered = run_and_check(random_graph(4, steps=3, bits=4))
    assert {p.role for p in lowered.on_chip} == {"layer", "pool", "upsample", "clock", "readout"}


def test_a_watched_integrator_gives_its_voltage_though_it_is_no_output():
    graph, integrator = chain_graph(), op.Accumulator(4000, np.arange(-2, 2, dtype=np.int32))
    synapses = random_synapses(np.random.default_rng(0), 4, 4)
    probe = op.Layer("probe", "head", ("layer0",), (synapses,), integrator)
    run_and_check(replace(graph, nodes=(*graph.nodes, probe)))


def test_every_kind_of_node_with_skips_through_chains_of_relays(monkeypatch):
    monkeypatch.setattr("eas_neuro.targets.loihi2.lowering.DIRECT_SYNAPSES", 0)
    monkeypatch.setattr("eas_neuro.targets.loihi2.lowering.DELAY_MAX", 3)
    lowered = run_and_check(random_graph(2, steps=2))
    assert {"encoder+3", "main+1", "main+2", "fine+4", "fine+6"} <= lowered.populations.keys()


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 7])
def test_any_number_of_steps_and_a_second_run(steps):
    run_and_check(residual_graph(steps), runs=2)


@pytest.mark.parametrize(
    ("seed", "resets"),
    [
        (1, ("hard", "soft")),
        (3, ("hard", "soft")),
        (5, ("hard", "soft")),
        (2, ("hard",)),
        (4, ("hard",)),
    ],
)
def test_any_geometry_pooling_shortcuts_dense_layers_and_integrators(seed, resets):
    run_and_check(random_network(seed, resets=resets))


@pytest.mark.parametrize(
    ("seed", "steps", "resets", "groups"),
    [(2, 3, ("cuba",), 6), (4, 4, ("cuba", "hard"), 2), (1, 3, ("cuba", "soft"), 3)],
)
def test_current_based_neurons_and_groups(seed, steps, resets, groups):
    lowered = run_and_check(random_network(seed, steps, resets, channels=6, groups=groups))
    assert groups in {getattr(connection, "groups", 1) for connection in lowered.connections}


@pytest.mark.parametrize("steps", [2, 3, 5])
def test_a_synaptic_current_does_not_outlast_its_window(steps):
    run_and_check(chain_graph(steps, ("cuba", "soft", "cuba")))


def test_a_current_based_layer_that_could_fire_between_windows_is_refused():
    graph = chain_graph(3, ("cuba", "soft"))
    restless = replace(graph["layer0"].neurons, bias=np.full(4, 50, np.int32))
    with pytest.raises(GraphError, match="layer0 has current-based neurons with a positive bias"):
        open_backend("chip-sim", with_node(graph, "layer0", neurons=restless))


def test_a_synaptic_current_wraps_as_on_the_cpu():
    run_and_check(wrapping_graph())


def test_more_groups_than_lava_holds_are_merged():
    graph = chain_graph(size=(4, 4), channels=128)
    depthwise = random_synapses(np.random.default_rng(0), 128, 128, 3, groups=128)
    lowered = run_and_check(with_node(graph, "layer1", connections=(depthwise,)))
    assert [link.groups for link in lowered.into("layer1")] == [64]


def with_odd_weights(steps, decay):
    graph = chain_graph(steps)
    (synapses,), neurons = graph["layer1"].synapses, graph["layer1"].neurons
    odd = replace(synapses, weights=synapses.weights | 1)
    return with_node(graph, "layer1", connections=(odd,), neurons=replace(neurons, decay=decay))


@pytest.mark.parametrize(("steps", "decay"), [(1, 1245), (5, 4096), (7, 2048), (4, 3072), (3, 0)])
def test_odd_weights_are_doubled_where_that_is_exact(steps, decay):
    lowered = run_and_check(with_odd_weights(steps, decay))
    assert [link.exponent for link in lowered.into("layer1")] == [1]


@pytest.mark.parametrize(("steps", "decay"), [(2, 1245), (8, 2048), (5, 3072)])
def test_odd_weights_are_refused_where_doubling_could_change_a_spike(steps, decay):
    graph = with_odd_weights(steps, decay)
    with pytest.raises(GraphError, match=r"layer1 has odd weights.*Export the model again"):
        open_backend("chip-sim", graph)
    assert verify(graph, windows_for(graph), "sim").passed


def test_odd_weights_that_reached_the_chip_would_show(monkeypatch):
    graph = with_odd_weights(2, 1245)
    monkeypatch.setattr("eas_neuro.backends.lava.wiring.faults", lambda *_: [])
    assert verify(graph, windows_for(graph), "chip-sim").first.layer == "layer1"


@pytest.mark.parametrize("steps", [1, 2, 3, 5])
@pytest.mark.parametrize("resets", [("hard", "hard"), ("hard", "soft"), ("soft", "hard", "soft")])
def test_a_bias_that_fires_alone_does_not_leak_into_the_next_window(steps, resets):
    graph = chain_graph(steps, resets)
    name = f"layer{resets.index('hard')}"
    neurons = graph[name].neurons
    bias = np.array([neurons.threshold + 1, 0, -9, 1001], np.int32)
    run_and_check(with_node(graph, name, neurons=replace(neurons, bias=bias)))


@pytest.mark.parametrize("decay", [0, 1, 4096])
def test_the_ends_of_the_decays_range(decay):
    graph = chain_graph(4)
    run_and_check(with_node(graph, "layer1", neurons=replace(graph["layer1"].neurons, decay=decay)))


@pytest.mark.parametrize("exponent", [1, 3])
def test_a_convolutions_weight_exponent(exponent):
    graph = chain_graph()
    synapses = replace(graph["layer1"].synapses[0], exponent=exponent)
    run_and_check(with_node(graph, "layer1", connections=(synapses,)))


@pytest.mark.parametrize("longest", [62, 0])
def test_sums_and_concatenations_of_graded_and_pooled_spikes(longest, monkeypatch):
    monkeypatch.setattr("eas_neuro.targets.loihi2.lowering.DELAY_MAX", longest)
    rng, nodes = np.random.default_rng(0), list(chain_graph(1, channels=16).nodes[:4])

    def add(kind, name, sources, *fields):
        nodes.append(kind(name, "backbone", tuple(sources.split()), *fields))

    def layer(name, source, reads):
        synapses = random_synapses(rng, reads, 3, bits=4)
        add(op.Layer, name, source, (synapses,), random_hard_neurons(rng, 3, 200))

    add(op.Add, "sum", "layer1 held layer0")
    add(op.Concat, "joined", "sum layer0")
    add(op.Pool, "max", "joined", "max", op.Geometry((2, 2), (2, 2)))
    add(op.Pool, "wider", "max", "max", op.Geometry((2, 2), (1, 1), (1, 1)))
    add(op.Pool, "summed", "wider", "sum", op.Geometry((2, 2)))
    add(op.Upsample, "up", "summed", (2, 2))
    add(op.Concat, "late", "up held layer0")
    layer("last", "late", 64)
    add(op.Pool, "on_host", "last", "sum", op.Geometry((2, 2), (2, 2)))
    add(op.SpaceToDepth, "whole", "last", 2)
    layer("after", "whole", 12)
    lowered = run_and_check(op.Graph(tuple(nodes), ("on_host", "after"), 1))
    assert not {"on_host", "after"} & lowered.populations.keys()


def test_counts_come_from_the_readout_even_when_their_layer_is_watched(monkeypatch):
    graph = chain_graph()
    faulty = rewired(
        chip.lower(graph), "layer1 readout", "readout", lambda c: replace(c, exponent=1)
    )
    monkeypatch.setattr(chip, "lower", lambda *_: faulty)
    assert verify(graph, windows_for(graph), "chip-sim").first.layer == "layer1.count"


@pytest.mark.parametrize(("channels", "period"), [(9, 4), (10, 8), (18, 8)])
def test_membranes_at_their_limits_neither_leak_nor_wrap(channels, period):
    """Half of the neurons end each window as high as any can be, and half as low."""
    lowered = run_and_check(saturated_graph(channels, 126))
    assert lowered.period == period and not chip.overflows(lowered)


def test_only_a_sum_that_does_wrap_stops_the_run():
    graph = saturated_graph(30, 126, decay=1000)
    with open_backend("chip-sim", graph) as backend, pytest.raises(BackendError, match="-34,020"):
        list(backend.run(windows_for(graph)))
    graph = with_node(graph, "encoder", neurons=residual_graph(channels=30)["encoder"].neurons)
    assert chip.overflows(run_and_check(graph))


def test_an_integrator_that_reaches_the_threshold_stops_the_run():
    graph = chain_graph(32)
    graph = with_node(
        op.Graph(graph.nodes[:4], ("layer1",), 32),
        "layer1",
        neurons=op.Accumulator(4096, np.full(4, 8000, np.int32)),
    )
    assert "layer1 only integrates" in chip.overflows(chip.lower(graph))[0]
    with open_backend("chip-sim", graph) as backend, pytest.raises(BackendError, match="layer1"):
        list(backend.run(windows_for(graph, 1)))


def test_what_the_chip_cannot_hold_is_refused_by_name():
    graph = chain_graph()
    odd = replace(graph["layer1"].neurons, bias=np.full(4, 4097, np.int32))
    with pytest.raises(GraphError, match="layer1 has a bias that the chip's mantissa"):
        open_backend("chip-sim", with_node(graph, "layer1", neurons=odd))


def test_lavas_own_compiler_runtime_and_models_give_the_same_spikes():
    from eas_neuro.backends.lava.chip_sim import BaselineBackend

    graph = residual_graph()
    strided = replace(graph["second"].synapses[0], stride=(2, 1), padding=(0, 1), exponent=1)
    graph = with_node(graph, "first", connections=(strided,))
    windows = windows_for(graph)
    with BaselineBackend(graph, list(graph.edges), Workers()) as backend:
        assert any(getattr(connection, "delay", 0) for connection in backend.chip.connections)
        assert_follows_the_rules(graph, windows, list(backend.run(windows)))
    run_and_check(graph)


def test_a_model_with_nothing_for_the_chip_is_refused():
    graph = op.Graph(residual_graph().nodes[:2], ("sampler",), 1)
    with pytest.raises(BackendError, match="Nothing in this model would run on the chip"):
        open_backend("chip-sim", graph)


def rewired(lowered, target, purpose, change):
    """The chip graph with `change` applied to the matching connections. None removes them."""
    connections = [
        change(c) if (c.target, c.purpose) == (target, purpose) else c for c in lowered.connections
    ]
    return replace(lowered, connections=tuple(filter(None, connections)))


def wrong_weight(lowered):
    def change(connection):
        weights = connection.weights.copy()
        weights[2, 1, 1, np.abs(weights[2, 1, 1].astype(int)).argmax()] //= -2
        weights &= -2
        return replace(connection, weights=weights)

    return rewired(lowered, "second", "weights", change)


def hard_reset(lowered):
    """The plain use of Lava's LIF: the membrane in v, which a spike clears."""
    layer = lowered.populations["second"]
    threshold = int(-np.mean(layer.bias_mant << layer.bias_exp))
    plain = replace(layer, du=4095, dv=layer.du + 1, vth=threshold // 64, bias_mant=np.zeros(1))
    lowered = rewired(lowered, "second", "reset", lambda connection: None)
    return replace(lowered, populations=lowered.populations | {"second": plain})


def late_skip(lowered):
    def change(c):
        return replace(c, delay=c.delay + 1) if c.source == "first" else c

    return rewired(lowered, "last", "weights", change)


def no_blanking(lowered):
    return rewired(lowered, "first", "blank", lambda connection: None)


@pytest.mark.parametrize(
    ("fault", "layer"),
    [(wrong_weight, "second"), (hard_reset, "second"), (late_skip, "last"), (no_blanking, "first")],
)
def test_verify_finds_a_planted_fault_at_its_layer(fault, layer, monkeypatch):
    graph = residual_graph()
    faulty = fault(chip.lower(graph))
    monkeypatch.setattr(chip, "lower", lambda *_: faulty)
    result = verify(graph, windows_for(graph), "chip-sim")
    assert not result.passed and result.first.layer == layer
    if fault is wrong_weight:
        assert result.first.channel == 2
    if fault is no_blanking:
        assert result.first.window > 0

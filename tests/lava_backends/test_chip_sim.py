from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph
from tiny_graphs import (
    assert_follows_the_rules,
    need_lava,
    residual_graph,
    windows_for,
    with_node,
)

from eas_neuro import graph as op
from eas_neuro.backends import open_backend
from eas_neuro.errors import BackendError
from eas_neuro.runtime.verification import verify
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
    assert {p.role for p in lowered.on_chip} == {"layer", "pool", "upsample", "clock"}


def test_every_kind_of_node_with_skips_through_chains_of_relays(monkeypatch):
    monkeypatch.setattr("eas_neuro.targets.loihi2.lowering.DIRECT_SYNAPSES", 0)
    monkeypatch.setattr("eas_neuro.targets.loihi2.lowering.DELAY_MAX", 3)
    lowered = run_and_check(random_graph(2, steps=2))
    assert {"encoder+3", "main+1", "main+2", "fine+4", "fine+6"} <= lowered.populations.keys()


@pytest.mark.parametrize("steps", [1, 4, 7])
def test_any_number_of_steps_and_a_second_run(steps):
    run_and_check(residual_graph(steps), runs=2)


def test_membranes_at_their_limits_neither_leak_nor_wrap():
    """Half of the neurons end each window as high as any can be, and half as low."""
    graph, channels = residual_graph(channels=18), 18
    zeros = np.zeros(channels, np.int32)

    graph = with_node(graph, "encoder", neurons=op.SoftLIF(0, zeros + 30_000, zeros, zeros))
    graph = with_node(
        graph,
        "first",
        connections=(
            op.Synapses(
                np.repeat([127, -127], 9).astype(np.int8).reshape(-1, 1, 1, 1)
                * np.ones((1, 3, 3, channels), np.int8),
                padding=(1, 1),
            ),
        ),
        neurons=op.SoftLIF(4095, zeros, zeros + 255, zeros + 4000),
    )
    graph = op.Graph(graph.nodes[:4], ("first",), graph.steps)
    lowered = run_and_check(graph)
    assert [c.exponent for c in lowered.connections if c.purpose == "blank"] == [7, 7]


def test_lavas_own_models_give_the_same_spikes_as_the_replacements():
    from eas_neuro.backends.lava.chip_sim import StockSimBackend

    graph = residual_graph()
    strided = replace(graph["second"].synapses[0], stride=(2, 2))
    graph = with_node(graph, "first", connections=(strided,))
    windows = windows_for(graph)
    with StockSimBackend(graph, list(graph.edges), Workers()) as backend:
        assert {model.__module__.split(".")[0] for model in backend.models.values()} == {"lava"}
        assert any(getattr(connection, "delay", 0) for connection in backend.chip.connections)
        stock = list(backend.run(windows))
    assert_follows_the_rules(graph, windows, stock)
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
        return replace(connection, weights=weights)

    return rewired(lowered, "second", "weights", change)


def hard_reset(lowered):
    """The plain use of a stock LIF: the membrane in v, which a spike clears."""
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
    monkeypatch.setattr(chip, "lower", lambda graph: faulty)
    result = verify(graph, windows_for(graph), "chip-sim")
    assert not result.passed and result.first.layer == layer
    if fault is wrong_weight:
        assert result.first.channel == 2
    if fault is no_blanking:
        assert result.first.window > 0

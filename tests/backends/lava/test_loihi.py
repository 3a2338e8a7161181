"""The wiring for a board, against a stand-in for Intel's extension. Nothing is contacted."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from random_graphs import random_synapses
from tiny_graphs import (
    assert_follows_the_rules,
    chain_graph,
    need_lava,
    residual_graph,
    saturated_graph,
    windows_for,
    with_node,
)

from eas_neuro import graph as op
from eas_neuro.backends import open_backend
from eas_neuro.errors import BackendError, UserError

need_lava()

STAND_IN = Path(__file__).parent / "stand_in"
SINFO = ["PARTITION AVAIL TIMELIMIT NODES STATE NODELIST", "kp up infinite 1 idle board1"]
GRAPH = residual_graph()


@pytest.fixture(autouse=True)
def commands(monkeypatch):
    """The commands that Lava would have run to reach a board."""
    asked = []
    monkeypatch.setattr("lava.utils.slurm.try_run_command", lambda c: asked.append(c) or [*SINFO])
    with mock.patch.dict(os.environ):
        for name in ("NXSDKHOST", "PARTITION", "BOARD", "LOIHI_GEN", "HOST_BINARY"):
            os.environ.pop(name, None)
        yield asked


@pytest.fixture
def extension(monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    yield
    for name, module in list(sys.modules.items()):
        if name.startswith("lava.") and str(STAND_IN) in (module.__spec__.origin or ""):
            del sys.modules[name]


def test_without_the_extension_it_points_to_chip_sim(commands):
    os.environ["PARTITION"] = "kp"
    with pytest.raises(BackendError, match=r"extension to Lava.*not installed.*chip-sim"):
        open_backend("loihi", GRAPH)
    assert not commands


@pytest.mark.parametrize("variables", [{}, {"PARTITION": "kp", "NXSDKHOST": "board.invalid"}])
def test_no_board_is_guessed(extension, commands, variables):
    os.environ.update(variables)
    with pytest.raises(BackendError, match="Name one way to the board"):
        open_backend("loihi", GRAPH)
    assert not commands


def test_an_unknown_partition_is_named(extension):
    os.environ["PARTITION"] = "elsewhere"
    with pytest.raises(BackendError, match="partition elsewhere is not found"):
        open_backend("loihi", GRAPH)


def test_it_never_falls_back_to_a_python_model(extension, monkeypatch):
    from lava.proc.conv.ncmodels import ConvOnChip

    os.environ["PARTITION"] = "kp"
    monkeypatch.setattr(ConvOnChip, "required_resources", [])
    with pytest.raises(BackendError, match="a model of Conv for Loihi 2"):
        open_backend("loihi", GRAPH)
    assert os.environ["SLURM"] == "1"


@pytest.fixture
def compiled(extension, monkeypatch):
    """The configuration and the processes of each graph that is loaded."""
    from eas_neuro.backends.lava import loihi

    loaded = []

    class Recording(loihi.Supervisor):
        def __init__(self, process, config, *arguments, **options):
            super().__init__(process, config, *arguments, **options)
            loaded.append((config, list(self._executable.process_list)))

    monkeypatch.setattr(loihi, "Supervisor", Recording)
    monkeypatch.setattr(loihi, "_MEASURED_STEPS", 20)
    os.environ["NXSDKHOST"] = "board.invalid"
    return loaded


def test_counts_enter_as_graded_spikes_and_only_voltages_leave(compiled, commands):
    rng, chain = np.random.default_rng(0), chain_graph()
    integrator = op.Accumulator(4000, np.arange(-2, 2, dtype=np.int32))
    dense = random_synapses(rng, 16, 4, (4, 6), 1, 0, dense=True)
    dense = replace(dense, weights=dense.weights // 4)
    ends = (
        op.Layer("map", "head", ("layer1",), (random_synapses(rng, 4, 4),), integrator),
        op.Layer("vector", "head", ("held",), (dense,), integrator),
    )
    graph = op.Graph((*chain.nodes, *ends), (*chain.outputs, "map", "vector"), chain.steps)
    windows = windows_for(graph)
    with open_backend("loihi", graph, list(graph.edges)) as backend:
        results = list(backend.run(windows))
    assert_follows_the_rules(graph, windows, results)
    assert results[0]["map"].min() < 0 < results[0]["map"].max()
    assert commands == [["ping", "board.invalid", "-c 1"]] and os.environ["NOSLURM"] == "1"

    def kind(process):
        on_chip = process.model_class.__name__.endswith("OnChip")
        return "chip" if on_chip else type(process).__name__

    ((_, processes),) = compiled
    edges = {
        (kind(process), kind(reader.process))
        for process in processes
        for port in process.out_ports.members
        for reader in port.get_dst_ports()
    }
    assert edges == {
        ("HostProcess", "PyToN3ConvAdapter"),
        ("HostProcess", "PyToNxAdapter"),
        ("PyToN3ConvAdapter", "chip"),
        ("PyToNxAdapter", "chip"),
        ("chip", "chip"),
        ("Read", "HostProcess"),
        ("ReadConv", "HostProcess"),
        ("HostProcess", "HostProcess"),
    }
    adapters = [process for process in processes if kind(process).startswith("PyTo")]
    assert [adapter.proc_params["num_message_bits"] for adapter in adapters] == [16, 16]


def test_groups_and_currents_reach_the_board_with_weights_that_its_field_holds(compiled):
    from lava.proc.conv.process import Conv
    from lava.utils.weightutils import SignMode, truncate_weights

    graph = chain_graph(3, ("cuba", "cuba"))
    depthwise = random_synapses(np.random.default_rng(0), 4, 4, 3, bits=4, groups=4)
    graph = with_node(graph, "layer1", connections=(depthwise,))
    windows = windows_for(graph)
    with open_backend("loihi", graph, list(graph.edges)) as backend:
        assert_follows_the_rules(graph, windows, list(backend.run(windows)))
    convs = [process for process in compiled[0][1] if isinstance(process, Conv)]
    assert sorted(conv.groups.init for conv in convs) == [1, 4]
    for conv in convs:
        held = truncate_weights(conv.weight.init, SignMode.MIXED, conv.num_weight_bits.init)
        np.testing.assert_array_equal(held, conv.weight.init)


def test_the_probes_are_read_and_their_errors_surface(compiled, monkeypatch):
    from lava.utils import loihi2_profiler

    from eas_neuro.backends.lava import loihi

    graph = chain_graph(4, ["hard"])
    with open_backend("loihi", graph) as backend:
        assert backend.measured() is None
        list(backend.run(windows_for(graph, 1)))
    # Four steps of 500 microseconds, at 2.5 W of which 2 W is static.
    assert backend.measured() == loihi.Measurement(2.0, 2.5, 2.0, 1.0)
    assert compiled[1][0].callback_fxs == loihi2_profiler.created
    assert loihi2_profiler.created[0].num_steps == backend._step == 20
    monkeypatch.delattr(loihi2_profiler.Loihi2Power, "static_total_power")
    with pytest.raises(AttributeError, match="static_total_power"):
        backend.measured()


def test_a_sum_that_could_wrap_is_refused_before_the_board_is_contacted(extension, commands):
    os.environ["NXSDKHOST"] = "board.invalid"
    with pytest.raises(BackendError, match=r"first's input can add up to 34,020.*Export the model"):
        open_backend("loihi", saturated_graph(30, 126, decay=1000))
    assert not commands


def test_verify_reads_the_layers_and_then_the_whole_graph(compiled):
    from eas_neuro.api.verification import verify

    graph = chain_graph()
    result = verify(graph, windows_for(graph, 2), "loihi")
    assert result.passed and (result.layers, result.unread) == (["layer0", "layer1"], [])
    assert {"layer0.count", "layer1.count"} < result.values.keys() and len(compiled) == 2


def test_watched_layers_that_take_another_chip_are_warned_of(extension, caplog):
    graph = chain_graph(resets=["hard"] * 4, size=(256, 256))
    for watch in ([], ["layer0", "layer1"]):
        assert not caplog.text
        with pytest.raises(BackendError, match="Name one way to the board"):
            open_backend("loihi", graph, watch)
    assert "an estimated 2 chips, where the model takes 1" in caplog.text


@pytest.fixture
def opened(monkeypatch):
    """What each `loihi` backend is asked for. It computes as `cpu` does."""
    from eas_neuro.backends.cpu import CpuBackend

    wanted = []

    class Board(CpuBackend):
        def run(self, windows):
            wanted.append(self.wanted)
            return super().run(windows)

    monkeypatch.setattr("eas_neuro.backends.lava.loihi.LoihiBackend", Board)
    return wanted


def test_a_report_reads_only_the_outputs_from_the_board(small, opened):
    from eas_neuro.report.page import make_report

    inputs = small / "model.eas.h5", small / "clip_td.dat"
    found, expected = (make_report(*inputs, backend=name).models[0] for name in ("loihi", "cpu"))
    assert set(opened) == {found.model.graph.outputs}
    assert found.profile.windows == expected.profile.windows
    assert found.profile.total.counts["ac"].mean == expected.profile.total.counts["ac"].mean > 0
    for ours, theirs in zip(found.seen.snapshots, expected.seen.snapshots, strict=True):
        assert len(ours.predictions) and np.array_equal(ours.predictions, theirs.predictions)


def test_two_models_do_not_share_a_board(small, opened):
    from eas_neuro import compare

    with pytest.raises(UserError, match="one model at a time"):
        compare(small / "model.eas.h5", small / "model.eas.h5", small / "clip_td.dat", "loihi")
    assert not opened

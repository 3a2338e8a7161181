"""The wiring for a board, against a stand-in for Intel's extension. Nothing is contacted."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from tiny_graphs import assert_follows_the_rules, need_lava, residual_graph, windows_for

from eas_neuro import graph as op
from eas_neuro.backends import open_backend
from eas_neuro.errors import BackendError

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


def test_spikes_cross_through_adapters_and_the_probes_are_read(extension, commands, monkeypatch):
    from lava.utils import loihi2_profiler

    from eas_neuro.backends.lava import loihi

    compiled = []

    class Recording(loihi.Supervisor):
        def __init__(self, process, config, *arguments, **options):
            super().__init__(process, config, *arguments, **options)
            compiled.append((config, list(self._executable.process_list)))

    monkeypatch.setattr(loihi, "Supervisor", Recording)
    monkeypatch.setattr(loihi, "_MEASURED_STEPS", 20)
    os.environ["NXSDKHOST"] = "board.invalid"
    # The encoder feeds both a Conv and a DelaySparse.
    skip = op.Add("sum", "backbone", ("encoder", "first"))
    graph = op.Graph((*GRAPH.nodes[:4], skip, *GRAPH.nodes[6:]), GRAPH.outputs, GRAPH.steps)
    windows = windows_for(graph)
    with open_backend("loihi", graph, list(graph.edges)) as backend:
        assert_follows_the_rules(graph, windows, list(backend.run(windows)))
    assert commands == [["ping", "board.invalid", "-c 1"]] and os.environ["NOSLURM"] == "1"

    def kind(process):
        on_chip = process.model_class.__name__.endswith("OnChip")
        return "chip" if on_chip else type(process).__name__

    edges = {
        (kind(process), kind(reader.process))
        for process in compiled[0][1]
        for port in process.out_ports.members
        for reader in port.get_dst_ports()
    }
    assert edges == {
        ("HostProcess", "PyToN3ConvAdapter"),
        ("HostProcess", "PyToNxAdapter"),
        ("PyToN3ConvAdapter", "chip"),
        ("PyToNxAdapter", "chip"),
        ("chip", "chip"),
        ("chip", "NxToPyAdapter"),
        ("NxToPyAdapter", "HostProcess"),
    }

    # Four steps of 500 microseconds, at 2.5 W of which 2 W is static.
    assert backend.measured == loihi.Measurement(2.0, 2.5, 2.0, 1.0)
    assert compiled[1][0].callback_fxs == loihi2_profiler.created
    assert loihi2_profiler.created[0].num_steps == backend._step == 20

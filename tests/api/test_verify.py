import json
from pathlib import Path

import numpy as np
import pytest
from tiny_graphs import need_lava, residual_graph, windows_for, with_node

import eas_neuro
from eas_neuro import graph as op
from eas_neuro.api.verification import Difference, verify
from eas_neuro.backends.cpu import CpuBackend


def test_the_first_differing_neuron_is_named(monkeypatch):
    graph, honest = residual_graph(), CpuBackend.run

    def run(self, windows):
        for index, values in enumerate(honest(self, windows)):
            if index:
                for name, at in (("last", (0, 0, 0, 0)), ("second", (2, 1, 5, 3))):
                    values[name][at] = 7
            yield values

    monkeypatch.setattr(CpuBackend, "run", run)
    result = verify(graph, windows_for(graph), "cpu")
    assert result.first == Difference(1, "second", 2, 1, 5, 3, result.first.expected, 7)
    assert (result.mismatches, result.passed) == (4, False)


def test_silence_does_not_pass():
    graph = residual_graph()
    zeros = np.zeros(4, np.int32)
    graph = with_node(graph, "encoder", neurons=op.SoftLIF(0, zeros - 32768, zeros, zeros))
    graph = op.Graph(graph.nodes[:3], ("encoder",), 3)
    result = verify(graph, windows_for(graph), "cpu")
    assert (result.spikes, result.mismatches, result.passed) == (0, 0, False)


def test_the_command_on_sim(cli, small):
    need_lava()
    done = cli(
        "verify", small / "clip_td.dat", "-m", small / "model.eas.h5", "--windows", 4, "--json"
    )
    result = json.loads(done.out)
    assert (done.code, result["windows"], result["layers"], result["mismatches"]) == (0, 4, 58, 0)
    assert result["spikes"] > 1000 and not result["synthetic"]


def test_the_command_exits_with_1_on_a_difference(cli, small, monkeypatch):
    honest, name = CpuBackend.run, "backbone.bu_conv1"
    monkeypatch.setattr(
        CpuBackend, "run", lambda *args: (v | {name: 1 - v[name]} for v in honest(*args))
    )
    done = cli("verify", "-m", small / "model.eas.h5", "--backend", "cpu")
    assert done.out.startswith("cpu differs from cpu: ")
    assert done.code == 1 and f"The first is in {name}, window 0, step 0, at row 0" in done.out


def test_the_float_comparison_needs_the_bundles_own_checkpoint(cli, small, tmp_path):
    command = "verify", "-m", small / "model.eas.h5", "--backend", "cpu", "--checkpoint"
    done = cli(*command, small / "checkpoint.pt", "--json")
    layers = json.loads(done.out)["float"].values()
    spikes, wrong, chained = (
        sum(layer[key] for layer in layers) for key in ("spikes", "wrong", "wrong_chained")
    )
    assert (done.code, len(layers)) == (0, 58) and 0 < wrong < min(chained, 0.03 * spikes)

    answer, against_float, *_, last, _, _ = (
        cli(*command, small / "checkpoint.pt").out.strip().splitlines()
    )
    assert answer.startswith("cpu matches cpu: 0 differences in ")
    assert f"float checkpoint, {chained / spikes:.2%} of the spikes differ" in against_float
    assert last.split()[0] == "all" and last.split()[-1] == f"{chained / spikes:.2%}"

    other = tmp_path / "checkpoint.pt"
    other.write_bytes((small / "checkpoint.pt").read_bytes() + b"\0")
    done = cli(*command, other)
    assert done.code == 2 and "is not the checkpoint that this bundle was exported from" in done.err
    done = cli("verify", "-m", small / "checkpoint.pt")
    assert done.code == 2 and "takes a bundle" in done.err


def test_the_python_calls_take_a_path_or_a_model(small):
    path = small / "model.eas.h5"
    bundle = eas_neuro.read_bundle(path)
    assert eas_neuro.fit(path).cores == eas_neuro.fit(bundle, "oheo-gulch").cores > 57
    assert repr(eas_neuro.fit(path)).startswith("It fits Kapoho Point")
    steps, *window = bundle.graph.input.shape
    batch = np.random.default_rng(0).poisson(1, (steps, 3, *window))
    for model, events in ((path, None), (bundle, small / "clip_td.dat"), (str(path), batch)):
        result = eas_neuro.verify(model, events, "cpu", windows=2)
        assert result.passed and result.windows == 2 and len(repr(result)) < 200
    with pytest.raises(eas_neuro.UserError, match="at least one window"):
        eas_neuro.verify(path, windows=0)


def test_verify_says_that_the_source_was_not_compared(cli, small):
    command = "verify", "-m", small / "model.eas.h5", "--backend", "cpu", "--windows", 1
    assert "checkpoint.pt, was not compared" in cli(*command).out
    assert "not compared" not in cli(*command, "--checkpoint", small / "checkpoint.pt").out


def test_a_nir_file_is_not_called_a_damaged_checkpoint(cli):
    source = Path(__file__).parents[1] / "fixtures" / "v2" / "imported.nir"
    assert cli("export", source).code == 0
    done = cli("verify", "--backend", "cpu", "--checkpoint", source)
    assert done.code == 2 and "a NIR file" in done.err and "damaged" not in done.err

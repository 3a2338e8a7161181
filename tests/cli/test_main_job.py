"""The commands as a user types them."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eas_neuro import read_bundle
from eas_neuro.backends import lava_installed
from eas_neuro.cli import COMMANDS

needs_lava = pytest.mark.skipif(not lava_installed(), reason="needs Lava, and so Python 3.10")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "eas_neuro", *arguments]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


@needs_lava
def test_export_run_in_lava_and_profile(cli, small):
    shutil.copy(small / "checkpoint.pt", ".")
    exported = cli("export", "checkpoint.pt")
    assert exported.code == 0 and "ASSUMED" not in exported.out
    assert "Quantization error" in exported.out
    Path("checkpoint.pt").unlink()

    ran = cli("run", "--backend", "sim", "-o", "sim.npy")
    assert ran.code == 0 and "checkpoint.eas.h5" in ran.err and "synthetic" in ran.out
    cli("run", "-o", "cpu.npy")
    assert len(np.load("cpu.npy")) and np.array_equal(np.load("sim.npy"), np.load("cpu.npy"))

    energy = json.loads(cli("profile-energy", "--json").out)
    assert energy["stages"]["fpn"]["ac"] > 0 and energy["stages"]["head"]["mac"] > 0
    assert energy["synthetic"]


def test_the_demo_finds_its_objects(cli):
    result = cli("demo")
    assert result.code == 0
    assert f"on {'sim' if lava_installed() else 'cpu'}" in result.out
    assert float(result.out.partition("mAP50 ")[2].split()[0]) > 0.7
    written = sorted(path.name for path in Path("eas-neuro-demo").iterdir())
    assert written == ["clip.gif", "demo.eas.h5", "report.html", "student.eas.h5"]
    assert "student.eas.h5 fits Oheo Gulch" in result.out and "clearly worse" not in result.out
    assert ("chip-sim" in result.out.partition("4. Running")[2]) == lava_installed()


def test_without_a_bundle_the_demo_runs(cli):
    result = cli("run", "--json")
    assert "packaged demo" in result.err and json.loads(result.out)["boxes"] > 0


def test_a_calibration_recording_becomes_the_sample_only_if_asked(cli, small):
    command = "export", small / "checkpoint.pt", "--calibrate", small / "clip_td.dat"
    cli(*command, "--bits", "4")
    bundle = read_bundle("checkpoint.eas.h5")
    assert bundle.graph.spiking_layers[-1].synapses[0].bits == 4
    assert np.array_equal(bundle.sample.events, read_bundle(small / "model.eas.h5").sample.events)
    assert bundle.sample.synthetic and b"clip_td" not in Path("checkpoint.eas.h5").read_bytes()

    cli(*command, "--keep-sample")
    stored, given = (
        json.loads(cli("run", *a, "--json").out) for a in ([], [small / "clip_td.dat"])
    )
    assert not stored["synthetic"]
    assert (stored["windows"], stored["boxes"]) == (6, given["boxes"])


def test_a_checkpoint_runs_in_float(cli, small):
    result = cli("run", small / "clip_td.dat", "-m", small / "checkpoint.pt", "--json")
    assert "runs in float" in result.err and json.loads(result.out)["boxes"] > 0


def test_class_names_stay_text(cli, small):
    result = cli("run", small / "clip_td.dat", "-m", small / "model.eas.h5", "-o", "boxes.csv")
    assert "[bold]b" in result.out
    with Path("boxes.csv").open(encoding="utf-8-sig") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "=1+1" not in cells and any(cell.endswith("=1+1") for cell in cells)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("clip_td.dat", "recording"), ("checkpoint.pt", "checkpoint"), ("model.eas.h5", "bundle")],
)
def test_info_tells_files_apart(cli, small, name, kind):
    assert json.loads(cli("info", small / name, "--json").out)["kind"] == kind
    assert f"is a {kind}" in cli("info", small / name).out


def test_running_a_bundle_needs_no_torch(small):
    modules = imported_by("run", small / "clip_td.dat", "-m", small / "model.eas.h5")
    assert "numba" in modules and not modules & {"torch", "lava", "matplotlib"}


def test_onnx_runtime_is_told_to_send_no_reports(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import eas_neuro, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"


def test_a_name_that_the_terminal_cannot_show_is_escaped(small, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [
        sys.executable,
        "-m",
        "eas_neuro",
        "info",
        "model.eas.h5",
        "--set",
        "class_names=é,b",
        "--verbose",
    ]
    assert rb"\xe9,b" in subprocess.check_output(command, cwd=small)


def test_help_imports_nothing_slow():
    modules = imported_by("--help")
    assert "typer" in modules and not modules & {"numpy", "pydantic"}


@pytest.mark.parametrize("name", [name for names in COMMANDS.values() for name in names])
def test_each_command_has_an_example(cli, name):
    assert f"Example: eas-neuro {name}" in cli(name, "--help").out

"""No command answers for a model other than the user's, or hides what it assumed about it."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from eas_neuro import Detector, read_bundle
from eas_neuro.bundle import write_bundle
from eas_neuro.events import BOX

LINE = "Assumed from the paper, since nothing records them: input_size=64x96 Tm=4."


@pytest.fixture
def assuming(cli, small):
    """A folder with a bundle of assumed settings, and a split whose one label it cannot find."""
    bundle = read_bundle(small / "model.eas.h5")
    sources = dict(bundle.sources) | dict.fromkeys(("input_size", "Tm", "alpha"), "assumed")
    write_bundle(
        replace(bundle, provenance=replace(bundle.provenance, sources=sources)), "model.eas.h5"
    )
    Path("test").mkdir()
    shutil.copy(small / "clip_td.dat", "test")
    np.save("test/clip_bbox.npy", np.array([(200_000, 1, 1, 88, 3, 0, 0, 1)], BOX))


def test_the_refusal_of_a_bare_checkpoint_gives_a_command_that_works(cli, small):
    torch.save(torch.load(small / "checkpoint.pt")["model"], "my run.pt")
    refused = cli("export", "my run.pt", "--set", "input_size=64x96")
    assert refused.code == 2 and " Ts=1 " in refused.err and not Path("my run.eas.h5").exists()
    (command,) = (line for line in refused.err.splitlines() if "eas-neuro export" in line)
    brief = cli(*shlex.split(command)[1:]).out
    assert "--model-preset: window=-200 Tm=4" in brief and "test_conf" not in brief
    rows = [line.split() for line in cli(*shlex.split(command)[1:], "-v").out.splitlines()]
    assert ["Tm", "4", "--model-preset"] in rows
    assert ["input_size", "64x96", "--set"] in rows
    assert ["width", "0.125", "weights"] in rows

    in_float = "run", small / "clip_td.dat", "-m", "my run.pt", "--set", "input_size=64x96"
    assert cli(*in_float).code == 2 and cli(*in_float, "--set", "model_preset=gen1").code == 0


@pytest.mark.parametrize(
    "command",
    [
        "run test/clip_td.dat",
        "info model.eas.h5",
        "evaluate test",
        "verify --backend cpu --windows 1",
        "profile-energy test/clip_td.dat",
        "fit",
    ],
)
def test_every_result_names_the_assumed_settings(cli, assuming, command):
    text = cli(*command.split())
    assert text.out.count(LINE) == 1 and LINE not in text.err
    result = json.loads(cli(*command.split(), "--json").out)
    assert result["assumed"] == {"input_size": [64, 96], "Tm": 4}


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("report", "report.html", LINE),
        ("profile-energy", "energy.csv", ",input_size=64x96 Tm=4\n"),
        ("profile-energy", "energy.json", '"assumed": {'),
    ],
)
def test_written_results_name_them(cli, assuming, command, name, text):
    cli(command, "test/clip_td.dat", "--every", "300", "-o", name)
    assert text in Path(name).read_text(encoding="utf-8")


def test_python_logs_them_once_for_a_model(assuming, caplog):
    bundle = read_bundle("model.eas.h5")
    for _ in range(2):
        Detector(bundle).close()
    assert caplog.text.count(LINE) == 1


def test_a_stated_setting_is_no_longer_assumed(cli, assuming):
    assert json.loads(cli("fit", "--set", "Tm=4", "--json").out)["assumed"].keys() == {"input_size"}


def test_evaluate_blames_them_when_nothing_matches(cli, assuming, small):
    assert "assumed to be the paper's: input_size=64x96 Tm=4" in cli("evaluate", "test").err
    recorded = cli("evaluate", "test", "-m", small / "model.eas.h5")
    assert recorded.code == 0 and "ssumed" not in recorded.out + recorded.err


def test_export_replaces_only_its_own_bundle_unasked(cli, small):
    Path("second").mkdir()
    torch.save(torch.load(small / "checkpoint.pt") | {"best_ap": 1}, "second/checkpoint.pt")
    bundle = Path(shutil.copy(small / "model.eas.h5", "checkpoint.eas.h5"))
    assert "Replaced" in cli("export", small / "checkpoint.pt").out
    first = bundle.read_bytes()
    refused = cli("export", "second/checkpoint.pt")
    assert refused.code == 2 and "-o second-checkpoint.eas.h5" in refused.err
    assert bundle.read_bytes() == first
    assert cli("export", "second/checkpoint.pt", "-o", bundle).code == 0
    assert bundle.read_bytes() != first
    bundle.write_bytes(first[:5000])
    assert "cannot be read" in cli("export", small / "checkpoint.pt").err


@pytest.mark.parametrize("command", ["fit", "run", "profile-energy", "verify", "report"])
@pytest.mark.parametrize("name", ["checkpoint.pt", "NET.PTH", "cnn.nir", "run/best_ckpt.pth"])
def test_the_demo_does_not_stand_in_for_a_model_in_the_folder(cli, command, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).touch()
    result = cli(command)
    assert result.code == 2 and f"eas-neuro export {name}" in result.err


def test_nor_for_a_bundle_under_another_name(cli, small):
    shutil.copy(small / "model.eas.h5", "model.h5")
    assert "Give -m model.h5" in cli("fit").err


@pytest.mark.parametrize("command", ["run", "profile-energy", "verify", "report", "evaluate"])
def test_nor_on_a_users_events(cli, assuming, command):
    Path("model.eas.h5").unlink()
    result = cli(command, "test" if command == "evaluate" else "test/clip_td.dat")
    assert result.code == 2 and "no model in this folder" in result.err

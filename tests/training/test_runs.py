import csv
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from eas_neuro import presets
from eas_neuro.errors import UserError
from eas_neuro.models.checkpoint import load_checkpoint
from eas_neuro.runtime.demo import DEMO_CHECKPOINT
from eas_neuro.training import loop, run_folder
from eas_neuro.training.batches import Batches
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import make_plan
from eas_neuro.training.recipe import Recipe, make_recipe, read_preset, separate


@pytest.fixture(autouse=True)
def without_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def as_options(overrides):
    return [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]


def curve(folder):
    return list(csv.DictReader((folder / "curve.csv").read_text().splitlines()))


def saved(folder):
    return torch.load(folder / "latest_ckpt.pth", weights_only=True)["training"]["learner"]


def test_train_then_export(cli, shapes, quick, tmp_path):
    result = cli("train", shapes, "-o", "run", "--json", *as_options(quick))
    assert result.code == 0 and json.loads(result.out)["steps"] == 4
    assert "loss" in result.err and "left" in result.err
    assert [row["step"] for row in curve(tmp_path / "run") if row["map"]] == ["2", "4"]
    checkpoint = load_checkpoint(tmp_path / "run/best_ckpt.pth")
    assert checkpoint.config.settings.class_names == ("circle", "square", "triangle")
    assert "assumed" not in checkpoint.sources.values()
    assert cli("export", "run/best_ckpt.pth").code == 0


def test_a_bare_checkpoint_is_fine_tuned_only_with_its_settings(shapes, quick, tmp_path):
    torch.save(
        make_plan(shapes, "tiny", quick).network().state_dict(), bare := tmp_path / "bare.pt"
    )
    with pytest.raises(UserError, match="--set model_preset=gen1"):
        make_plan(shapes, "tiny", quick, init=bare)
    stated = quick | {"model_preset": "n-caltech", "aggregation": "event_sum"}
    settings = make_plan(shapes, "tiny", stated, init=bare).config.settings
    assert (settings.window, settings.aggregation) == (0, "micro_sum")


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_loss_falls_and_the_sampler_learns(shapes, quick, alone, bfloat16):
    plan = make_plan(shapes, "tiny", quick | {"bfloat16": bfloat16, "lr": 0.01})
    learner = Learner(plan.network(), plan.recipe, alone)
    batch = Batches(plan.train, plan.config, plan.recipe).make(0)
    losses = [learner.step(batch, 0.1).item() for _ in range(100)]
    assert np.mean(losses[-10:]) < 0.75 * losses[0]
    for name, before in plan.network().embedding.named_parameters():
        assert not torch.equal(learner.network.embedding.get_parameter(name), before), name


def test_the_average_ramps_up_to_its_decay(shapes, quick, alone):
    plan = make_plan(shapes, "tiny", quick)
    learner = Learner(plan.network(), plan.recipe, alone)
    learner.steps, name = 1999, "head.obj_preds.0.weight"
    before = learner.network.get_parameter(name).detach().clone()
    learner.step(Batches(plan.train, plan.config, plan.recipe).make(0), 0.1)
    expected = learner.network.get_parameter(name).lerp(before, 0.9999 * (1 - 1 / math.e))
    torch.testing.assert_close(learner.average().get_parameter(name), expected)


@pytest.mark.parametrize(
    ("fields", "steps", "progress", "is_frozen"),
    [
        ({}, 50, 0.9, True),
        ({}, 50, 0.5, False),
        ({}, 5, 0.9, False),
        ({"freeze_norms": False}, 50, 0.9, False),
        ({"mosaic_prob": 0}, 50, 0.9, False),
    ],
)
def test_the_finish_keeps_the_norms_statistics_once_they_are_set(
    shapes, quick, alone, fields, steps, progress, is_frozen
):
    plan = make_plan(shapes, "tiny", quick | {"freeze_norms": True} | fields)
    learner = Learner(plan.network(), plan.recipe, alone)
    learner.steps = steps
    learner.step(Batches(plan.train, plan.config, plan.recipe).make(0), progress)
    norms = [x for x in learner.network.modules() if isinstance(x, torch.nn.BatchNorm2d)]
    assert {bool((x.running_var == 1).all()) for x in norms} == {is_frozen}
    assert any(x.bias.any() for x in norms)


def test_a_stopped_run_resumes_to_the_same_weights(shapes, quick, tmp_path, alone, monkeypatch):
    plan, step = make_plan(shapes, "tiny", quick), Learner.step
    loop.train(plan, tmp_path / "whole", alone)

    def stop_at_the_fourth(learner, *arguments):
        if learner.steps == 3:
            raise KeyboardInterrupt
        return step(learner, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", stop_at_the_fourth)
        loop.train(plan, tmp_path / "parts", alone)
    assert saved(tmp_path / "parts")["steps"] == 2
    loop.train(plan, tmp_path / "parts", alone)
    whole, parts = saved(tmp_path / "whole"), saved(tmp_path / "parts")
    torch.testing.assert_close(parts["average"], whole["average"], rtol=0, atol=0)
    assert [row["step"] for row in curve(tmp_path / "parts")] == ["2", "4"]


def test_minutes_set_the_end_and_the_schedule(shapes, quick, tmp_path, alone, monkeypatch):
    clock, step = [0.0], Learner.step

    def twelve_second_step(*arguments):
        clock[0] += 12
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", twelve_second_step)
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    plan = make_plan(shapes, "tiny", quick | {"steps": None, "minutes": 1})
    result = loop.train(plan, tmp_path, alone)
    assert (result.steps, result.seconds) == (6, 60)  # The clock starts after the first.
    assert float(curve(tmp_path)[-1]["lr"]) == pytest.approx(plan.recipe.lr / 100)


def test_the_best_checkpoint_is_not_the_last(shapes, quick, tmp_path, alone, monkeypatch):
    validate, scores = loop.validate, iter([0.5, 0.2])
    monkeypatch.setattr(loop, "validate", lambda *a: replace(validate(*a), map=next(scores)))
    result = loop.train(make_plan(shapes, "tiny", quick), tmp_path, alone)
    assert result.score == torch.load(result.checkpoint)["curr_ap"] == 0.5


def test_no_run_overwrites_another(shapes, quick, tmp_path, alone):
    plan = make_plan(shapes, "tiny", quick)
    best = loop.train(plan, tmp_path, alone).checkpoint
    written = best.stat().st_ino
    assert loop.train(plan, tmp_path, alone).steps == 4
    with pytest.raises(UserError, match="another run: its Tm is 4, not 2"):
        loop.train(make_plan(shapes, "tiny", quick | {"Tm": 2}), tmp_path, alone)
    with pytest.raises(UserError, match="another run: its --init"):
        loop.train(make_plan(shapes, "tiny", quick, init=best), tmp_path, alone)
    with (
        run_folder.claim(tmp_path, plan.fingerprint()),
        pytest.raises(UserError, match="is training"),
    ):
        loop.train(plan, tmp_path, alone)
    (tmp_path / "latest_ckpt.pth").unlink()
    with pytest.raises(UserError, match="another run's best_ckpt"):
        loop.train(plan, tmp_path, alone)
    assert best.stat().st_ino == written


@pytest.mark.parametrize("name", ["train/train_001_bbox.npy", "val/val_000_td.dat"])
def test_data_corrected_in_place_is_another_run(shapes, quick, tmp_path, alone, name):
    def train(data):
        return loop.train(make_plan(data, "tiny", quick | {"steps": 1}), tmp_path / "run", alone)

    train(shapes)
    moved = shutil.copytree(shapes, tmp_path / "moved")
    assert train(moved).steps == 1
    contents = bytearray((moved / name).read_bytes())
    contents[-4] ^= 1  # The lowest bit of the last label's confidence, or of the last event's x.
    (moved / name).write_bytes(contents)
    with pytest.raises(UserError, match="another run: its labels or events have changed"):
        train(moved)


STORED = "--steps 4 --set validations=2 --set batch_size=1 --set bfloat16=false"
STORED_TINY = f"{STORED} --set width=0.015625 --set input_size=32x64"
STORED_CHAIN = f"{STORED} --set channels=4,4,4,4 --set head_channels=4"


@pytest.mark.parametrize(
    ("name", "command", "options", "kept"),
    [
        ("train_v1", ["train"], STORED_TINY, {"finish": 0.12}),
        ("train_v2", ["train"], STORED_TINY, {"finish": 0.12}),
        (
            "optimize_v2",
            ["optimize", DEMO_CHECKPOINT],
            STORED_CHAIN,
            {"finish": 0, "flip_prob": 0.5, "T": 2, "depths": (2, 2, 2, 1), "resize": "nearest"}
            | {"energy budget": {"int8-memory": 0.016, "loihi": 0.0321}},
        ),
    ],
)
def test_a_run_of_an_earlier_release_resumes_with_its_own_design(cli, name, command, options, kept):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/runs.tar.xz") as archive:
        archive.extractall(filter="data")
    command = *command, "shapes", "-o", name, "--json", *options.split()
    other = cli(*command, "--set", "spike_penalty=1")
    assert other.code == 2 and "another run: its spike_penalty is" in other.err
    done = cli(*command)
    assert done.code == 0 and "from step 2" in done.err, done.err
    assert json.loads(done.out)["steps"] == 4
    assert ("only the names and sizes" in done.err) == (name == "train_v1")
    fingerprint = torch.load(f"{name}/latest_ckpt.pth")["training"]["identity"]
    assert {key: fingerprint[key] for key in kept} == kept
    assert "already finished" in cli(*command).err


def test_nan_names_its_step_and_keeps_the_checkpoints(shapes, quick, tmp_path, alone, monkeypatch):
    make, steps = Batches.make, count(1)

    def spoil_the_third(*arguments):
        batch = make(*arguments)
        return batch._replace(bins=batch.bins * math.nan) if next(steps) == 3 else batch

    monkeypatch.setattr(Batches, "make", spoil_the_third)
    with pytest.raises(UserError, match="NaN at step 3"):
        loop.train(make_plan(shapes, "tiny", quick), tmp_path, alone)
    assert load_checkpoint(tmp_path / "best_ckpt.pth") and saved(tmp_path)["steps"] == 2


def move_labels_away(data):
    labels = np.load(path := data / "train/train_001_bbox.npy")
    labels["x"] = 500
    np.save(path, labels)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (move_labels_away, [], "train_001_bbox.npy"),
        (lambda data: (data / "train/train_002_bbox.npy").unlink(), [], "train_002_td.dat"),
        (lambda data: [path.unlink() for path in (data / "val").iterdir()], [], "val holds no"),
        (None, ["--set", "flip_porb=0"], "Did you mean 'flip_prob'"),
        (None, ["--minutes", "-1"], "minutes cannot be"),
        (None, ["--bits", "9"], "bits cannot be"),
        (None, ["--bits", "4", "--set", "use_spike=False"], "use_spike is False"),
        (None, ["--model", "tinny"], "Did you mean 'tiny'"),
        (None, ["--set", "num_classes=2", "--set", "class_names=a,b"], "has 3 classes"),
    ],
)
def test_bad_input_is_named_before_any_work(cli, shapes, tmp_path, spoil, options, message):
    data = shutil.copytree(shapes, tmp_path / "data")
    if spoil:
        spoil(data)
    result = cli("train", data, "-o", "run", *options)
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "run").exists()


def test_presets_are_valid_and_the_papers_keep_its_rates():
    recipes = {
        name: make_recipe(separate(read_preset(name))[1]) for name in presets.names("models")
    }
    rates = {name: recipes[name].lr for name in ("gen1", "1mpx", "n-caltech")}
    assert rates == {"gen1": 1e-3, "1mpx": 5e-4, "n-caltech": 1e-4}
    assert recipes["s"] == recipes["m"] == recipes["gen1"] == Recipe()


def test_two_processes_train_one_network_under_torchrun(shapes, quick, tmp_path, alone):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    quick |= {"steps": 1}
    command = "-m", "eas_neuro", "train", shapes, "-o", tmp_path, "--json", *as_options(quick)
    done = subprocess.run(
        [sys.executable, *launch.split(), *command],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0, done.stderr
    assert "with 2 CPU processes" in done.stderr and json.loads(done.stdout)["steps"] == 1

    # After one step, Adam's momentum is a tenth of the gradient: here the mean of both shares'.
    plan, momenta = make_plan(shapes, "tiny", quick), []
    for rank in (0, 1):
        learner = Learner(plan.network(), plan.recipe, alone)
        learner.step(Batches(plan.train, plan.config, plan.recipe).make(0, True, rank, 2), 0)
        momenta.append(learner.state()["optimizer"]["state"][0]["exp_avg"])
    found = saved(tmp_path)["optimizer"]["state"][0]["exp_avg"]
    assert not torch.allclose(*momenta, rtol=0.1)
    torch.testing.assert_close(found, sum(momenta) / 2, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("embedding", ["arsnn", "rsnn", "snn"])
def test_every_channel_of_a_new_sampler_fires(shapes, quick, embedding):
    for seed in range(4):
        plan = make_plan(shapes, "tiny", quick | {"embedding": embedding, "seed": seed})
        bins = torch.from_numpy(plan.val.frame(3, plan.config.settings).bins())[:, None]
        spikes = plan.network().embedding(bins, with_spikes=True).spikes
        rates = spikes.mean((0, 1, 3, 4))
        assert ((rates > 0.005) & (rates < 0.3)).all(), seed

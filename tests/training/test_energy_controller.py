import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from eas_neuro.training.energy_controller import EnergyBudget, EnergyController, typical_windows
from eas_neuro.training.learner import Learner
from eas_neuro.training.loop import train
from eas_neuro.training.plan import make_plan

TINY = {"channels": "8,8,8,8", "depths": "1,1,1,1", "head_channels": 8, "input_size": "64x64"}
BRIEF = {"batch_size": 1, "steps": 6, "validations": 2, "bfloat16": False, "lr": 0.05}


@pytest.mark.parametrize(("needed", "probes"), [(0.2, 100), (3, 100), (100, 100), (30, 20)])
def test_the_controller_finds_the_penalty_that_meets_the_budget(needed, probes):
    """Spikes fall as the penalty to the power 0.4, and take a while to follow it."""
    controller, excess = EnergyController(), 2.0
    for probe in range(1, probes + 1):
        excess += 0.5 * (0.4 * math.log(needed / controller.gain) - excess)
        controller.update(excess, probe / probes, is_new=True, binding=True)
    assert controller.gain == pytest.approx(max(needed, 1), rel=0.15)


def test_a_budget_that_is_not_binding_caps_the_penalty_sooner():
    binding, lenient = EnergyController(), EnergyController()
    for probe in range(1, 101):
        binding.update(1, probe / 100, is_new=False, binding=True)
        lenient.update(1, probe / 100, is_new=False, binding=False)
    assert (binding.gain, lenient.gain) == pytest.approx((1000, 30))


def test_the_probe_is_as_busy_as_the_split(shapes):
    plan = make_plan(shapes, "one-chip")
    probe = typical_windows(plan.train, plan.config.settings)
    means = [
        np.mean([f.bins().sum() for f in x])
        for x in (probe, plan.train.frames(plan.config.settings))
    ]
    assert means[0] == pytest.approx(means[1], rel=0.05) and means[0] > 100


@pytest.fixture
def steered(shapes, monkeypatch):
    monkeypatch.setattr("eas_neuro.training.loop._STEPS_BETWEEN_PROBES", 1)
    plan = make_plan(shapes, "one-chip", TINY | BRIEF)
    probe = typical_windows(plan.train, plan.config.settings)[:2]
    return lambda mj: replace(plan, steering=EnergyBudget({"loihi": mj}, probe))


def test_the_loop_raises_the_penalty_only_over_the_budget(steered, tmp_path, alone, monkeypatch):
    gains, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: gains.append(given[-1]) or step(*given))
    train(steered(1), tmp_path / "loose", alone)
    train(steered(1e-4), tmp_path / "tight", alone)
    assert gains[:7] == [1] * 7 and gains[7:] == sorted(gains[7:]) and gains[-1] > 20


def test_a_steered_run_resumes_to_the_same_weights(steered, tmp_path, alone, monkeypatch):
    plan, step = steered(1e-4), Learner.step

    def stop_at_the_fifth(learner, *arguments):
        if learner.steps == 4:
            raise KeyboardInterrupt
        return step(learner, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", stop_at_the_fifth)
        train(plan, tmp_path / "parts", alone)
    whole, parts = (
        torch.load(train(plan, tmp_path / x, alone).checkpoint) for x in ("whole", "parts")
    )
    torch.testing.assert_close(parts["model"], whole["model"], rtol=0, atol=0)

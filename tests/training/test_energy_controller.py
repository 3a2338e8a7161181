import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from eas_neuro.models.checkpoint import load_checkpoint
from eas_neuro.training.energy_controller import EnergyBudget, EnergyController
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
        controller.update(excess, probe / probes, is_new=True)
    assert controller.gain == pytest.approx(max(needed, 1), rel=0.15)


def test_the_probe_is_as_busy_as_the_busiest_split(shapes):
    plan = make_plan(shapes, "one-chip")
    spec, splits = plan.config.input, (plan.train, plan.val)
    means = [np.mean([np.count_nonzero(x.bins()) for x in split.frames(spec)]) for split in splits]
    probe = EnergyBudget.on(splits, spec, {}, 8).probe
    assert np.mean([np.count_nonzero(x.bins()) for x in probe]) == pytest.approx(
        max(means), rel=0.05
    )
    assert min(means) > 100


def test_a_few_busy_windows_of_val_do_not_stand_for_the_data(shapes):
    plan = make_plan(shapes, "one-chip")
    spec = plan.config.input
    busiest = np.argmax([np.count_nonzero(x.bins()) for x in plan.train.frames(spec)])
    assert len(EnergyBudget.on((plan.train, plan.train.subset([busiest])), spec, {}, 8).probe) > 1


@pytest.fixture
def budgeted(shapes, monkeypatch):
    monkeypatch.setattr("eas_neuro.training.loop._STEPS_BETWEEN_PROBES", 1)
    plan = make_plan(shapes, "one-chip", TINY | BRIEF)
    probe = [plan.train.frame(index, plan.config.input) for index in (3, 9)]
    return lambda mj: replace(plan, budget=EnergyBudget({"loihi": mj}, probe))


def test_the_loop_raises_the_penalty_only_over_the_budget(budgeted, tmp_path, alone, monkeypatch):
    gains, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: gains.append(given[-1]) or step(*given))
    train(budgeted(1), tmp_path / "loose", alone)
    train(budgeted(1e-4), tmp_path / "tight", alone)
    assert gains[:7] == [1] * 7 and gains[7:] == sorted(gains[7:]) and gains[-1] > 20


def test_a_budgeted_run_resumes_to_the_same_weights(budgeted, tmp_path, alone, monkeypatch):
    plan, step = budgeted(1e-4), Learner.step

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


def test_a_run_that_the_penalty_leaves_above_its_budget_ends_within_it(budgeted, tmp_path, alone):
    def energy(mj):
        plan = budgeted(mj)
        plan = replace(
            plan, recipe=plan.recipe.model_copy(update={"spike_penalty": 0, "steps": 40})
        )
        weights = load_checkpoint(train(plan, tmp_path / str(mj), alone).checkpoint).weights
        return plan.budget.profile(plan.config, weights).energy_mj

    plan = budgeted(1)
    resting, free = plan.budget.profile(plan.config).energy_mj, energy(1)
    halfway = (resting + free) / 2
    assert free > 1.05 * resting and resting + 0.2 * (free - resting) < energy(halfway) <= halfway

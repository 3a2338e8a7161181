"""The training loop: the budget, validation, progress, saving and resuming."""

import itertools
import logging
import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

from eas_neuro.errors import UserError
from eas_neuro.training import run_folder
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import Plan
from eas_neuro.training.run_folder import BEST, LATEST, RESUME_KEY
from eas_neuro.training.team import Team
from eas_neuro.training.validation import validate
from eas_neuro.workers import DEFAULT_THREADS, Workers

log = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 15
SECONDS_BETWEEN_SAVES = 60
_FEWEST_VAL_WINDOWS = 64
# Validating a window costs about a third of training on one.
_TRAINED_FOR_EACH_VALIDATED = 4


@dataclass
class History:
    seconds: float = 0
    progress: float = 0
    val_windows: int = 0
    val_seconds: float = 0
    curve: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    checkpoint: Path
    map: float
    """The best on the val split."""
    steps: int
    seconds: float


def train(plan: Plan, folder: Path, team: Team) -> Outcome:
    """Train, or resume the same run."""
    if plan.recipe.batch_size < team.size:
        raise UserError(f"{team.size} processes need a batch_size of at least {team.size}.")
    identity = plan.identity()
    with ExitStack() as stack:
        saved = stack.enter_context(run_folder.claim(folder, identity)) if team.leads else None
        run = _Run(plan, folder, team, identity)
        if saved := team.leaders(saved):
            run.resume(saved)
        else:
            run.save()
        run.complete()
        return run.outcome()


class _Run:
    def __init__(self, plan: Plan, folder: Path, team: Team, identity: dict[str, Any]) -> None:
        self.plan, self.recipe, self.folder = plan, plan.recipe, folder
        self.team, self.identity = team, identity
        self.started = self.reported = self.saved = time.monotonic()
        self.learner = Learner(plan.network(), plan.recipe, team)
        self.batches = Batches(plan.train, plan.settings, plan.recipe)
        self.history, self.best_map = History(), -1.0
        self.losses: list[float] = []

    def resume(self, saved: dict[str, Any]) -> None:
        self.learner.restore(saved["learner"])
        self.history = History(**saved["history"])
        self.started -= self.history.seconds
        if saved["best_map"] is not None:
            self.best_map = saved["best_map"]
        if self.history.progress < 1:
            self.say(f"Resuming the run in {self.folder} from step {self.learner.steps:,}.")
            return
        self.say(f"The run in {self.folder} had already finished.")
        if saved["best_map"] is None:
            self.validate()

    def complete(self) -> None:
        history, validations = self.history, self.recipe.validations
        if history.progress == 1:
            return
        self.say(
            f"Training on {len(self.plan.train):,} windows of {self.plan.settings.num_classes} "
            f"classes, on {self.team.size} x {self.team.device.type}. "
            "If it stops, the same command resumes it."
        )
        # On a CPU the cores are better spent on the step itself.
        with closing(Workers(1 if self.team.device.type == "cpu" else DEFAULT_THREADS)) as workers:
            for batch in workers.map(self.batch, itertools.count(self.learner.steps)):
                before = history.progress
                self.step(batch)
                if int(history.progress * validations) > int(before * validations):
                    self.validate()
                elif time.monotonic() - self.reported > SECONDS_BETWEEN_REPORTS:
                    self.report()
                if history.progress == 1:
                    return
                if time.monotonic() - self.saved > SECONDS_BETWEEN_SAVES:
                    self.save()

    def batch(self, step: int) -> Batch:
        mosaic = not self.recipe.finishing(self.history.progress)
        return self.batches.make(step, mosaic, self.team.rank, self.team.size)

    def step(self, batch: Batch) -> None:
        self.losses.append(self.learner.step(batch, self.history.progress))
        if not math.isfinite(self.losses[-1]):
            raise self.diverged(self.learner.steps + 1)
        # The last validation is part of the budget.
        seconds = time.monotonic() - self.started + self.history.val_seconds
        progress = self.recipe.progress(self.learner.steps, seconds, len(self.plan.train))
        self.history.progress = self.team.leaders(max(progress, self.history.progress))

    def validate(self) -> None:
        history, val, start = self.history, self.plan.val, time.monotonic()
        self.check_weights()
        if not history.val_windows:
            affordable = self.learner.steps * self.recipe.batch_size // _TRAINED_FOR_EACH_VALIDATED
            history.val_windows = min(len(val), max(affordable, _FEWEST_VAL_WINDOWS))
            self.say(f"Validating on {history.val_windows:,} of {len(val):,} windows.")
        share = math.ceil(self.recipe.batch_size / self.team.size)
        scores = validate(self.learner.average(), val, history.val_windows, share, self.team)
        if scores.map >= self.best_map:
            self.best_map = scores.map
            if self.team.leads:
                self.learner.save(self.folder / BEST, best_ap=scores.map, curr_ap=scores.map)
        # The first also loads and compiles code, which later ones do not.
        history.val_seconds = min(time.monotonic() - start, history.val_seconds or math.inf)
        self.report(map=scores.map, map50=scores.map50)
        self.save()

    def report(self, **scores: float) -> None:
        if not self.losses:
            return
        history, self.reported = self.history, time.monotonic()
        seconds, loss = self.reported - self.started, fmean(self.losses)
        lr, step = self.recipe.learning_rate(history.progress), self.learner.steps
        history.curve.append({"step": step, "seconds": round(seconds), "lr": lr, "loss": loss})
        history.curve[-1].update(scores)
        self.losses.clear()
        left = timedelta(seconds=round(seconds * (1 - history.progress) / history.progress))
        scored = "  val mAP {map:.3f}, mAP50 {map50:.3f}".format(**scores) if scores else ""
        self.say(f"{history.progress:4.0%}  step {step:,}  loss {loss:.3f}  {left} left{scored}")

    def save(self) -> None:
        self.history.seconds = time.monotonic() - self.started
        if self.team.leads:
            self.check_weights()
            state = {"learner": self.learner.state(), "history": asdict(self.history)}
            extras = {RESUME_KEY: {"identity": self.identity, **state}}
            self.learner.save(self.folder / LATEST, **extras)
            run_folder.write_curve(self.folder, self.history.curve)
        self.saved = time.monotonic()

    def check_weights(self) -> None:
        if not self.learner.is_finite():
            raise self.diverged(self.learner.steps)

    def diverged(self, step: int) -> UserError:
        return UserError(
            f"The loss or the weights turned NaN at step {step:,}. The checkpoints in "
            f"{self.folder} are from before that. Try a lower --set lr than {self.recipe.lr:g}."
        )

    def outcome(self) -> Outcome:
        return Outcome(self.folder / BEST, self.best_map, self.learner.steps, self.history.seconds)

    def say(self, text: str) -> None:
        if self.team.leads:
            log.info(text)

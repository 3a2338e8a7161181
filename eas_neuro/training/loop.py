"""The training loop: the budget, validation, progress, saving and resuming."""

import itertools
import logging
import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from eas_neuro.errors import UserError
from eas_neuro.training import run_folder
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.energy_controller import EnergyController
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import Plan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.run_folder import BEST, LATEST, RESUME_KEY
from eas_neuro.training.validation import validate

log = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 15
SECONDS_BETWEEN_SAVES = 60
_FEWEST_VAL_WINDOWS = 64
# Validating a window costs about a third of training on one.
_TRAINED_FOR_EACH_VALIDATED = 4
# Energy is measured when both have passed, since that costs about two steps.
_STEPS_BETWEEN_PROBES, _PROGRESS_BETWEEN_PROBES = 10, 0.01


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
    """The checkpoint's, on the val split."""
    steps: int
    seconds: float


def train(plan: Plan, folder: Path, group: ProcessGroup) -> Outcome:
    """Train, or resume the same run."""
    if plan.recipe.batch_size < group.size:
        raise UserError(f"{group.size} processes need a batch_size of at least {group.size}.")
    identity = plan.identity()
    with ExitStack() as stack:
        stack.enter_context(group.tuned())
        saved = stack.enter_context(run_folder.claim(folder, identity)) if group.leads else None
        run = _Run(plan, folder, group, identity)
        if saved := group.broadcast(saved):
            run.resume(saved)
        else:
            run.save()
        run.complete()
        return run.outcome()


class _Run:
    def __init__(
        self, plan: Plan, folder: Path, group: ProcessGroup, identity: dict[str, Any]
    ) -> None:
        self.plan, self.recipe, self.folder = plan, plan.recipe, folder
        self.group, self.identity = group, identity
        self.started = self.reported = self.saved = time.monotonic()
        self.learner = Learner(plan.network(), plan.recipe, group)
        self.history, self.best_map = History(), -1.0
        self.controller, self.energy = EnergyController(), ""
        self.losses: list[float] = []
        self.unread: list[Tensor] = []  # The latest steps' losses. Reading one waits for the GPU.

    def resume(self, saved: dict[str, Any]) -> None:
        self.learner.restore(saved["learner"])
        self.history = History(**saved["history"])
        self.controller = EnergyController(**saved.get("controller", {}))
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
        plan = self.plan
        teacher = plan.teacher if self.recipe.distillation else None
        soft_classes = teacher.soft_classes() if teacher else None
        batches = Batches(plan.train, plan.config, plan.recipe, soft_classes, self.group.on_gpu)
        self.started = time.monotonic() - history.seconds  # The teacher's time is not training.
        self.say(
            f"Training on {len(self.plan.train):,} windows of {len(self.plan.config.task.labels)} "
            f"classes, on {self.group.size} x {self.group.device.type}. "
            "If it stops, the same command resumes it."
        )
        with closing(self.group.loaders()) as workers:
            for batch in workers.map(
                partial(self.batch, batches), itertools.count(self.learner.steps)
            ):
                before = history.progress
                self.step(batch)
                self.steer()
                if int(history.progress * validations) > int(before * validations):
                    self.validate()
                elif time.monotonic() - self.reported > SECONDS_BETWEEN_REPORTS:
                    self.report()
                if history.progress == 1:
                    return
                if time.monotonic() - self.saved > SECONDS_BETWEEN_SAVES:
                    self.save()

    def batch(self, batches: Batches, step: int) -> Batch:
        # Threads prepare batches ahead of the steps.
        progress = max(self.recipe.progress(step, 0, len(self.plan.train)), self.history.progress)
        mosaic = not self.recipe.finishing(progress)
        return batches.make(step, mosaic, self.group.rank, self.group.size)

    def step(self, batch: Batch) -> None:
        self.unread.append(self.learner.step(batch, self.history.progress, self.controller.gain))
        # The last validation is part of the budget.
        seconds = time.monotonic() - self.started + self.history.val_seconds
        progress = self.recipe.progress(self.learner.steps, seconds, len(self.plan.train))
        self.history.progress = self.group.broadcast(max(progress, self.history.progress))

    def steer(self) -> None:
        steering, progress = self.plan.steering, self.history.progress
        if not steering or self.learner.steps % _STEPS_BETWEEN_PROBES:
            return
        if progress - self.controller.progress >= _PROGRESS_BETWEEN_PROBES:
            self.check_weights()
            measured = steering.profile(self.plan.config, self.learner.average_weights())
            excess = self.group.broadcast(steering.excess(measured))
            self.controller.update(excess, progress, not self.plan.init, steering.binding)
            self.energy = f"  {measured.energy_mj:.3g} mJ"

    def validate(self) -> None:
        self.check_weights()
        history, val, start = self.history, self.plan.val, time.monotonic()
        if not history.val_windows:
            affordable = self.learner.steps * self.recipe.batch_size // _TRAINED_FOR_EACH_VALIDATED
            history.val_windows = min(len(val), max(affordable, _FEWEST_VAL_WINDOWS))
            self.say(f"Validating on {history.val_windows:,} of {len(val):,} windows.")
        at_once = self.learner.micro_batch()
        scores = validate(self.learner.average(), val, history.val_windows, at_once, self.group)
        if scores.map >= self.best_map or self.recipe.keep == "last":
            self.best_map = scores.map
            if self.group.leads:
                self.learner.save(self.folder / BEST, best_ap=scores.map, curr_ap=scores.map)
        # The first also loads and compiles code, which later ones do not.
        history.val_seconds = min(time.monotonic() - start, history.val_seconds or math.inf)
        self.report(map=scores.map, map50=scores.map50)
        self.save()

    def report(self, **scores: float) -> None:
        self.read_losses()
        if not self.losses:
            return
        history, self.reported = self.history, time.monotonic()
        seconds, loss = self.reported - self.started, fmean(self.losses)
        lr, step = self.recipe.learning_rate(history.progress), self.learner.steps
        history.curve.append({"step": step, "seconds": round(seconds), "lr": lr, "loss": loss})
        history.curve[-1].update(scores)
        self.losses.clear()
        left = timedelta(seconds=round(seconds * (1 - history.progress) / history.progress))
        scored = "  val {0} {map:.3f}, {0}50 {map50:.3f}" if scores else ""
        scored = scored.format(self.plan.metric, **scores)
        figures = f"step {step:,}  loss {loss:.3f}{self.energy}"
        self.say(f"{history.progress:4.0%}  {figures}  {left} left{scored}")

    def save(self) -> None:
        self.history.seconds = time.monotonic() - self.started
        if self.group.leads:
            self.check_weights()
            state = {"learner": self.learner.state(), "history": asdict(self.history)}
            state["controller"] = asdict(self.controller)
            extras = {RESUME_KEY: {"identity": self.identity, **state}}
            self.learner.save(self.folder / LATEST, **extras)
            run_folder.write_curve(self.folder, self.history.curve)
        self.saved = time.monotonic()

    def read_losses(self) -> None:
        losses = torch.stack(self.unread).tolist() if self.unread else []
        for step, loss in enumerate(losses, self.learner.steps - len(losses) + 1):
            if not math.isfinite(loss):
                raise self.diverged(step)
        self.losses, self.unread = self.losses + losses, []

    def check_weights(self) -> None:
        self.read_losses()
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
        if self.group.leads:
            log.info(text)

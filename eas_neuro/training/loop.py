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

from eas_neuro.display import counted
from eas_neuro.errors import UserError
from eas_neuro.tasks import Metrics
from eas_neuro.training import run_folder
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.energy_controller import (
    AIM,
    CLOSE_FROM,
    LAST_AIM,
    EnergyController,
    quieting,
)
from eas_neuro.training.fingerprint import resumed
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import TrainingPlan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.run_folder import BEST, CURVE_COLUMNS, FINGERPRINT_KEY, LATEST, RESUME_KEY
from eas_neuro.training.validation import predict, validate

log = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 15
SECONDS_BETWEEN_SAVES = 60
_FEWEST_VAL_WINDOWS = 64
# Validating a window costs about a third of training on one.
_TRAINED_FOR_EACH_VALIDATED = 4
# Energy is measured when both have passed, since that costs a few steps.
_STEPS_BETWEEN_PROBES, _PROGRESS_BETWEEN_PROBES = 10, 0.01
# With a budget in minutes, validations and probes are spaced to take no more than this share each.
_SHARE_FOR_MEASURING, _MOST_PROGRESS_BETWEEN_PROBES = 0.04, 0.04
_MOST_QUIETINGS = 8


@dataclass
class History:
    """How far a run has come. It is saved with the weights."""

    seconds: float = 0
    progress: float = 0
    val_windows: int = 0
    val_seconds: float = 0
    metric: str = "mAP"  # Runs from before it was saved had no other.
    curve: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingResult:
    """A finished run: its checkpoint, that one's `score` on val, and the steps and time taken."""

    checkpoint: Path
    metric: str
    score: float
    steps: int
    seconds: float


def train(plan: TrainingPlan, folder: Path, group: ProcessGroup) -> TrainingResult:
    """Train in a folder, or resume the same run there.

    Raises:
        UserError: The folder holds another run, the GPU's memory ran out, or training diverged.
    """
    if plan.recipe.batch_size < group.size:
        raise UserError(f"{group.size} processes need a batch_size of at least {group.size}.")
    fingerprint = plan.fingerprint()
    with ExitStack() as stack:
        stack.enter_context(group.tuned())
        saved = stack.enter_context(run_folder.claim(folder, fingerprint)) if group.leads else None
        run = _Run(plan, folder, group, fingerprint)
        if saved := group.broadcast(saved):
            run.resume(saved)
        else:
            run.save()
        run.complete()
        return run.result()


class _Run:
    """One run's state, as one process sees it."""

    def __init__(
        self, plan: TrainingPlan, folder: Path, group: ProcessGroup, fingerprint: dict[str, Any]
    ) -> None:
        self.plan, self.recipe, self.folder = plan, plan.recipe, folder
        self.group, self.fingerprint = group, fingerprint
        self.started = self.reported = self.saved = time.monotonic()
        self.learner = Learner(plan.network(), plan.recipe, group)
        self.history, self.best_score = History(), -1.0
        self.controller = EnergyController()
        self.tightest = ""  # The latest energy, beside the limit that it comes closest to.
        self.probe_seconds, self.validated = 0.0, -math.inf
        self.losses: list[float] = []
        self.unread: list[Tensor] = []  # The latest steps' losses. Reading one waits for the GPU.

    def resume(self, saved: dict[str, Any]) -> None:
        self.fingerprint = resumed(saved[FINGERPRINT_KEY], self.fingerprint)
        self.learner.restore(saved["learner"])
        self.history = History(**saved["history"])
        self.controller = EnergyController(**saved.get("controller", {}))
        self.started -= self.history.seconds
        if saved["best_score"] is not None:
            self.best_score = saved["best_score"]
        if self.history.progress < 1:
            self.say(f"Resuming the run in {self.folder} from step {self.learner.steps:,}.")
            return
        self.say(f"The run in {self.folder} had already finished.")
        if saved["best_score"] is None:
            self.validate()

    def complete(self) -> None:
        history, validations = self.history, self.recipe.validations
        if history.progress == 1:
            return
        plan = self.plan
        teacher = plan.teacher if self.recipe.distillation else None
        soft_classes = teacher.soft_classes() if teacher else None
        batches = Batches(plan.train, plan.config, plan.recipe, soft_classes, self.group.on_gpu)
        kind, size = "GPU" if self.group.on_gpu else "CPU", self.group.size
        self.say(
            f"Training on {counted(len(plan.train), 'window')}, with {size} {kind} "
            f"process{'es' * (size > 1)}. If it stops, the same command resumes it."
        )
        with closing(self.group.loaders()) as workers:
            steps = itertools.count(self.learner.steps)
            for number, batch in enumerate(workers.map(partial(self.batch, batches), steps)):
                before = history.progress
                self.step(batch, is_first=not number)
                self.control_energy()
                due = int(history.progress * validations) > int(before * validations)
                if history.progress == 1:
                    self.meet_budget()
                    self.validate()
                    return
                if due and self.has_time_to_validate():
                    self.validate()
                elif time.monotonic() - self.reported > SECONDS_BETWEEN_REPORTS:
                    self.report()
                if time.monotonic() - self.saved > SECONDS_BETWEEN_SAVES:
                    self.save()

    def batch(self, batches: Batches, step: int) -> Batch:
        # Threads prepare batches ahead of the steps.
        progress = max(self.recipe.progress(step, 0, len(self.plan.train)), self.history.progress)
        mosaic = not self.recipe.finishing(progress)
        return batches.make(step, mosaic, self.group.rank, self.group.size)

    def step(self, batch: Batch, is_first: bool = False) -> None:
        self.unread.append(self.learner.step(batch, self.history.progress, self.controller.gain))
        if is_first:
            self.start_clock()
        # The last validation is part of the budget.
        seconds = time.monotonic() - self.started + self.history.val_seconds
        progress = self.recipe.progress(self.learner.steps, seconds, len(self.plan.train))
        self.history.progress = self.group.broadcast(max(progress, self.history.progress))

    def start_clock(self) -> None:
        """Loading and compiling code is no training, so it all happens before the clock starts."""
        if self.recipe.minutes and self.learner.is_finite():
            predict(self.learner.average(), self.plan.val, [0], 1, self.group)
            if self.plan.budget:
                self.plan.budget.profile(self.plan.config, self.learner.average_weights())
        self.started = time.monotonic() - self.history.seconds

    def has_time_to_validate(self) -> bool:
        idle = _SHARE_FOR_MEASURING * (time.monotonic() - self.validated)
        return self.group.broadcast(not self.recipe.minutes or idle >= self.history.val_seconds)

    def control_energy(self) -> None:
        """Measure the energy if that is due, and let the controller move the penalty."""
        progress, minutes = self.history.progress, self.recipe.minutes or math.inf
        if not self.plan.budget or self.learner.steps % _STEPS_BETWEEN_PROBES:
            return
        affordable = self.probe_seconds / _SHARE_FOR_MEASURING / (60 * minutes)
        interval = min(max(affordable, _PROGRESS_BETWEEN_PROBES), _MOST_PROGRESS_BETWEEN_PROBES)
        if progress - self.controller.progress >= interval:
            start = time.monotonic()
            excess = self.excess(AIM, closely=progress >= CLOSE_FROM)
            self.learner.quieten(self.controller.update(excess, progress, not self.plan.init))
            self.probe_seconds = self.group.broadcast(time.monotonic() - start)

    def meet_budget(self) -> None:
        """If training ended above its budget, make every neuron a little quieter until it fits."""
        for attempt in range(_MOST_QUIETINGS if self.plan.budget else 0):
            if (excess := self.excess(LAST_AIM, closely=True)) <= 0:
                return
            if not attempt:
                self.say(f"Training ended at {self.tightest}, so the neurons are made quieter.")
            self.learner.quieten(quieting(excess) * 1.5**attempt)

    def excess(self, aim: float, closely: bool) -> float:
        self.check_weights()
        budget = self.plan.budget
        assert budget
        measured = budget.profile(self.plan.config, self.learner.average_weights(), closely)
        energies = {name: measured.estimates[name].energy_mj.mean for name in budget.limits_mj}
        name = max(energies, key=lambda name: energies[name] / budget.limits_mj[name])
        self.tightest = f"{energies[name]:.3g} of {budget.limits_mj[name]:g} mJ under {name}"
        return self.group.broadcast(budget.excess(measured, aim))

    def validate(self) -> None:
        self.check_weights()
        history, val, start = self.history, self.plan.val, time.monotonic()
        if not history.val_windows:
            affordable = self.learner.steps * self.recipe.batch_size // _TRAINED_FOR_EACH_VALIDATED
            history.val_windows = min(len(val), max(affordable, _FEWEST_VAL_WINDOWS))
            self.say(f"Validating on {history.val_windows:,} of {len(val):,} windows.")
        at_once = self.learner.micro_batch()
        scores = validate(self.learner.average(), val, history.val_windows, at_once, self.group)
        if scores.value >= self.best_score or self.recipe.keep == "last":
            self.best_score = scores.value
            if self.group.leads:
                self.learner.save(self.folder / BEST, best_ap=scores.value, curr_ap=scores.value)
        self.validated, history.metric = time.monotonic(), scores.metric
        history.val_seconds = min(self.validated - start, history.val_seconds or math.inf)
        self.report(scores)
        self.save()

    def report(self, scores: Metrics | None = None) -> None:
        self.read_losses()
        if not self.losses:
            return
        history, self.reported = self.history, time.monotonic()
        seconds, loss = self.reported - self.started, fmean(self.losses)
        lr, step = self.recipe.learning_rate(history.progress), self.learner.steps
        history.curve.append({"step": step, "seconds": round(seconds), "lr": lr, "loss": loss})
        scored = ""
        if scores:
            history.curve[-1] |= {k: x for k, x in scores.as_json().items() if k in CURVE_COLUMNS}
            scored = f"  val {self.plan.metric or scores.metric} {scores.value:.3f}"
        self.losses.clear()
        left = timedelta(seconds=round(seconds * (1 / max(history.progress, 1e-6) - 1)))
        figures = f"step {step:,}  loss {loss:.3f}  {self.tightest}".rstrip()
        self.say(f"{history.progress:4.0%}  {figures}  {left} left{scored}")

    def save(self) -> None:
        self.history.seconds = time.monotonic() - self.started
        if self.group.leads:
            self.check_weights()
            state = {"learner": self.learner.state(), "history": asdict(self.history)}
            state["controller"] = asdict(self.controller)
            extras = {RESUME_KEY: {FINGERPRINT_KEY: self.fingerprint, **state}}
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

    def result(self) -> TrainingResult:
        spent = self.learner.steps, self.history.seconds
        return TrainingResult(self.folder / BEST, self.history.metric, self.best_score, *spent)

    def say(self, text: str) -> None:
        if self.group.leads:
            log.info(text)

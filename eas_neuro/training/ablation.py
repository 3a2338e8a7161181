"""The paper's Tables 1 and 2, and the dense detector of its Fig. 4b, on any data set."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any

from eas_neuro.api.exporting import export
from eas_neuro.errors import unknown
from eas_neuro.evaluation import evaluate
from eas_neuro.events import open_split
from eas_neuro.training.loop import train
from eas_neuro.training.plan import TrainingPlan, make_plan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import make_recipe, separate
from eas_neuro.training.run_folder import BEST
from eas_neuro.training.splits import ReadingOptions

log = logging.getLogger(__name__)

BUNDLE = "model.eas.h5"


@dataclass(frozen=True)
class Method:
    """One row of the paper's tables: its settings, and the paper's mAP for it on two data sets."""

    name: str
    settings: Mapping[str, Any]
    gen1: float | None = None
    n_caltech: float | None = None


def _fixed(aggregation: str) -> dict[str, Any]:
    return {"embedding": "count", "aggregation": aggregation}


def _adaptive(rpd: bool, sat: bool) -> dict[str, Any]:
    return {"embedding": "arsnn", "write_zero": rpd, "spike_attach": sat}


FULL = Method("ARSNN + RPD + SAT", _adaptive(rpd=True, sat=True), 0.409, 0.437)
METHODS = (
    Method("Event Count", _fixed("micro_sum"), 0.321, 0.369),
    Method("Voxel Grid", _fixed("voxel_grid"), 0.247, 0.391),
    Method("Time Surface", _fixed("timesurface"), 0.354, 0.288),
    Method("Voxel Cube", _fixed("voxel_cube"), 0.340, 0.401),
    Method("SNN", {"embedding": "snn"}, 0.366, 0.367),
    Method("RSNN", {"embedding": "rsnn"}, 0.399, 0.412),
    Method("ARSNN", _adaptive(rpd=False, sat=False), 0.373, 0.398),
    Method("ARSNN + RPD", _adaptive(rpd=True, sat=False), 0.393, 0.391),
    Method("ARSNN + SAT", _adaptive(rpd=False, sat=True), 0.398, 0.376),
    FULL,
    Method("Dense YOLOX", {**FULL.settings, "use_spike": False}),
)


@dataclass(frozen=True)
class Trial:
    """One run of one method."""

    method: Method
    plan: TrainingPlan
    folder: Path


@dataclass(frozen=True)
class TrialScore:
    """What one trial scored after export."""

    method: Method
    seed: int
    map: float
    map50: float


def plan_trials(
    data: Path,
    folder: Path,
    model: str,
    overrides: Mapping[str, Any],
    seeds: int,
    reading: ReadingOptions,
    only: Sequence[str] = (),
) -> list[Trial]:
    """Plan every method once, on the same batches, and the full method with `seeds` seeds.

    If `only` names some methods, those alone are planned, and each with all the seeds.
    """
    settings, fields = separate(overrides)
    first, by_name = make_recipe(fields).seed, {_slug(x.name): x for x in METHODS}
    for name in only:
        if _slug(name) not in by_name:
            raise unknown("method", name, by_name)
    trials = []
    for method in [by_name[name] for name in dict.fromkeys(map(_slug, only))] or METHODS:
        for seed in range(first, first + (seeds if only or method is FULL else 1)):
            given = {**settings, **fields, **method.settings, "seed": seed}
            run = folder / _slug(f"{method.name} seed {seed}")
            trials.append(
                Trial(method, make_plan(data, model, given, reading=reading, folder=run), run)
            )
    return trials


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower())


def run_trials(
    trials: list[Trial], scored_on: Path, group: ProcessGroup, reading: ReadingOptions
) -> list[TrialScore]:
    """Train each trial, then export it and score the bundle. Only the leader gets the rows."""
    split = open_split(scored_on, **reading)
    for number, trial in enumerate(trials, 1):
        if group.leads:
            log.info(f"Run {number} of {len(trials)}: {trial.folder}")
        train(trial.plan, trial.folder, group)
    rows = []
    for trial in trials if group.leads else ():
        scores = evaluate(export(trial.folder / BEST, trial.folder / BUNDLE), split)
        rows.append(TrialScore(trial.method, trial.plan.recipe.seed, scores.map, scores.map50))
    return rows


def noise(rows: list[TrialScore]) -> float | None:
    """The standard deviation of the full method's mAP over its seeds."""
    scores = [row.map for row in rows if row.method is FULL]
    return stdev(scores) if len(scores) > 1 else None

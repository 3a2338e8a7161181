"""The paper's Tables 1 and 2, and the dense detector of its Fig. 4b, on any data set."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any

from eas_neuro.api.exporting import export
from eas_neuro.evaluation import evaluate
from eas_neuro.events import open_split
from eas_neuro.training.loop import train
from eas_neuro.training.plan import Plan, make_plan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import separate
from eas_neuro.training.run_folder import BEST

log = logging.getLogger(__name__)

BUNDLE = "model.eas.h5"


@dataclass(frozen=True)
class Method:
    """The paper's scores are mAP over IoU 0.5 to 0.95."""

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
    method: Method
    plan: Plan
    folder: Path


@dataclass(frozen=True)
class Row:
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
    **reading: Any,
) -> list[Trial]:
    """Every method once, on the same batches, and the full method with `seeds` seeds."""
    settings, fields = separate(overrides)

    def trial(method: Method, **changes: Any) -> Trial:
        plan = make_plan(
            data, model, {**settings, **fields, **method.settings, **changes}, None, **reading
        )
        name = re.sub(r"\W+", "-", f"{method.name} seed {plan.recipe.seed}".lower())
        return Trial(method, plan, folder / name)

    trials = [trial(method) for method in METHODS]
    first, after = trials[0].plan.recipe.seed, METHODS.index(FULL) + 1
    trials[after:after] = [trial(FULL, seed=first + offset) for offset in range(1, seeds)]
    return trials


def run_trials(
    trials: list[Trial], scored_on: Path, group: ProcessGroup, **reading: Any
) -> list[Row]:
    """Train each trial, then export it and score the bundle. Only the leader gets the rows."""
    split = open_split(scored_on, **reading)
    for number, trial in enumerate(trials, 1):
        if group.leads:
            log.info(f"Run {number} of {len(trials)}: {trial.folder}")
        train(trial.plan, trial.folder, group)
    rows = []
    for trial in trials if group.leads else ():
        scores = evaluate(export(trial.folder / BEST, trial.folder / BUNDLE), split)
        rows.append(Row(trial.method, trial.plan.recipe.seed, scores.map, scores.map50))
    return rows


def noise(rows: list[Row]) -> float | None:
    """The standard deviation of the full method's mAP over its seeds."""
    scores = [row.map for row in rows if row.method is FULL]
    return stdev(scores) if len(scores) > 1 else None

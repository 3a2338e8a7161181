"""From a teacher and data to trained, exported and compared students."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro import defaults
from eas_neuro.api.exporting import export
from eas_neuro.api.profiling import profile
from eas_neuro.bundle import SUFFIX, Bundle, Model
from eas_neuro.energy.models import load_energy_models
from eas_neuro.errors import UserError
from eas_neuro.models import resolve
from eas_neuro.models.checkpoint import Checkpoint, load_checkpoint
from eas_neuro.optimization import tradeoff
from eas_neuro.optimization.comparison import Measured, Optimization, measure
from eas_neuro.optimization.data import Data, open_data
from eas_neuro.optimization.sizing import Design, Sizing, rounded
from eas_neuro.optimization.teacher import affordable_windows, open_teacher
from eas_neuro.settings import MODEL_PRESET
from eas_neuro.targets.loihi2.boards import load_board
from eas_neuro.training import run_folder
from eas_neuro.training.energy_controller import AIM, EnergyBudget, typical_windows
from eas_neuro.training.loop import train
from eas_neuro.training.plan import Plan, Teacher
from eas_neuro.training.process_group import ProcessGroup, join
from eas_neuro.training.recipe import make_recipe, read_preset, separate
from eas_neuro.training.run_folder import BEST

log = logging.getLogger(__name__)

PRESET = "one-chip"
BUNDLE, SWEEP_TABLE, SWEEP_PLOT = f"student{SUFFIX}", "sweep.csv", "sweep.png"
# Without a budget: shares of the energy of the teacher's ANN baseline.
_DEFAULT_BUDGETS = {"int8-memory": 0.25, "loihi": 0.5}
_FROM_TEACHER = {"num_classes", "window", "Tm", "Tl", "data_name", "test_conf", "nmsthre"}
# A sweep's students keep these shares of the energy that the first one's spikes take.
_SWEEP_SHARES = 0.6, 0.35, 0.2
_SWEEP_BUDGET, _SWEEP_LR = 0.25, 0.5


def optimize(
    checkpoint: Model | str | PathLike[str],
    data: str | PathLike[str],
    output: str | PathLike[str] = "run",
    *,
    board: str = defaults.STUDENT_BOARD,
    minutes: float | None = None,
    steps: int | None = None,
    energy_budget: float | None = None,
    prices: str = defaults.STUDENT_ENERGY_MODEL,
    sweep: bool = False,
    threads: int | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Optimization | None:
    """Train a student of a checkpoint or a bundle, with all of its spiking layers on the board.

    `data` is a data set, or recordings without labels. `output` is the run's folder, where the same
    call resumes. `energy_budget` is in mJ a window, under the energy model `prices`. `sweep` goes
    on to sparser students. `settings` override the student's settings and its recipe, and `reading`
    holds `open_recording`'s options. Under torchrun, only the first process gets the result.
    """
    folder, title = Path(output), load_board(board)[0].title
    prices, _ = load_energy_models(prices)
    if energy_budget is not None and not 0 < energy_budget < math.inf:
        raise UserError(f"The energy budget must be above 0 mJ, not {energy_budget:g}.")
    length = {key: x for key, x in {"minutes": minutes, "steps": steps}.items() if x is not None}
    given, fields = separate({**(settings or {}), **length})
    preset, preset_fields = separate(read_preset(PRESET))
    recipe = make_recipe(preset_fields | fields)
    run_folder.refuse_foreign(folder, BUNDLE, SWEEP_TABLE, SWEEP_PLOT)
    teacher = open_teacher(checkpoint, given)
    given.pop(MODEL_PRESET, None)
    if fixed := given.keys() & {"architecture", "num_classes"}:
        raise UserError(f"A student is a chain with its teacher's classes. Leave out {min(fixed)}.")

    with join(threads) as group:
        windows = affordable_windows(teacher, recipe)
        splits = open_data(Path(data), teacher, windows, reading or {}, group)
        layers = {"--set": given, "the teacher": _inherited(teacher, splits), PRESET: preset}
        budgets = {prices: energy_budget} if energy_budget else _default_budgets(teacher, splits)
        probe = typical_windows(splits.train, resolve(layers)[0].input)
        steering = EnergyBudget(budgets, probe, binding=bool(energy_budget), bits=recipe.bits)
        design = Sizing(layers, board, steering).choose(splits.train)
        if group.leads:
            _announce(design)
            # Before training, so that data which cannot be scored is refused in time.
            baseline = _measure_teacher(teacher, splits, board, prices, group.backend)
        plan = Plan(
            splits.train,
            splits.val,
            design.config,
            recipe,
            init=None,
            teacher=Teacher(teacher.checkpoint_sha256, splits.soft_classes),
            steering=design.steering,
            metric="mAP" if splits.has_labels(splits.val) else "agreement",
        )
        outcome = train(plan, folder, group)
        sparser = _sweep(plan, folder, group) if sweep else []
    if not group.leads:
        return None

    def exported(name: str, run: Path) -> Measured:
        bundle = export(run / BEST, run / BUNDLE)
        found = measure(name, bundle, splits.held_out, board, prices, backend=group.backend)
        return replace(found, bundle=run / BUNDLE, checkpoint=run / BEST)

    result = Optimization(
        teacher=baseline,
        student=exported("student", folder),
        sweep=[exported(run.name, run) for run in sparser],
        split=splits.held_out.name,
        windows=len(splits.held_out),
        board=title,
        prices=prices,
        budgets_mj=dict(design.steering.budgets),
        steps=outcome.steps,
        seconds=outcome.seconds,
    )
    if not sweep:
        return result
    tradeoff.write_table(result, folder / SWEEP_TABLE)
    tradeoff.write_plot(result, folder / SWEEP_PLOT)
    return replace(result, sweep_table=folder / SWEEP_TABLE, sweep_plot=folder / SWEEP_PLOT)


def _announce(design: Design) -> None:
    aims = " and ".join(f"{mj:g} mJ under {name}" for name, mj in design.steering.budgets.items())
    log.info(f"The student has {design.config.describe()}.")
    log.info(
        f"It takes {design.fit.cores:,} cores of {design.fit.board.title}, and aims at {aims}."
    )


def _measure_teacher(
    teacher: Bundle, data: Data, board: str, prices: str, backend: str
) -> Measured:
    split = data.held_out
    log.info(f"Measuring the teacher on {len(split):,} windows of {split.name}.")
    if split.may_overlap(teacher.sources):
        log.warning(f"The teacher was probably trained on {split.name}, so it scores too high.")
    return measure("teacher", teacher, split, board, prices, data.has_labels(split), backend)


def _inherited(teacher: Bundle, data: Data) -> dict[str, Any]:
    from_data = {"class_names": data.class_names, "sensor": tuple(data.train.sensor)}
    return {k: x for k, x in teacher.stated_settings.items() if k in _FROM_TEACHER} | from_data


def _default_budgets(teacher: Bundle, data: Data) -> dict[str, float]:
    estimates = profile(teacher, [data.train.frame(0, teacher.input)]).estimates
    return {k: rounded(share * estimates[k].ann_energy_mj) for k, share in _DEFAULT_BUDGETS.items()}


def _sweep(first: Plan, folder: Path, group: ProcessGroup) -> list[Path]:
    """Train each sparser student from the one before, and give their folders."""
    assert first.steering
    recipe, runs = first.recipe, [folder]
    briefer = {
        "minutes": recipe.minutes and _SWEEP_BUDGET * recipe.minutes,
        "steps": recipe.steps and math.ceil(_SWEEP_BUDGET * recipe.steps),
        "max_epoch": _SWEEP_BUDGET * recipe.max_epoch,
        "validations": math.ceil(_SWEEP_BUDGET * recipe.validations),
        "lr": _SWEEP_LR * recipe.lr,
    }
    recipe, prices = recipe.model_copy(update=briefer), next(iter(first.steering.budgets))

    def trained(run: Path) -> Checkpoint:
        return group.broadcast(load_checkpoint(run / BEST) if group.leads else None)

    resting, start = (
        first.steering.profile(first.config, weights).estimates[prices].energy_mj.mean
        for weights in (None, trained(folder).weights)
    )
    for number, share in enumerate(_SWEEP_SHARES, 1):
        budget = rounded((resting + share * (start - resting)) / AIM)
        if group.leads:
            log.info(f"Sparser student {number} of {len(_SWEEP_SHARES)} aims at {budget:g} mJ.")
        steering = replace(first.steering, budgets={prices: budget}, binding=True)
        plan = replace(first, recipe=recipe, init=trained(runs[-1]), steering=steering)
        runs.append(folder / f"sparser-{number}")
        train(plan, runs[-1], group)
    return runs[1:]

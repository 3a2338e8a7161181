"""From data, and perhaps a teacher, to trained, exported and compared students."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro import defaults
from eas_neuro.api.exporting import export
from eas_neuro.api.profiling import profile, silent_profile
from eas_neuro.bundle import SUFFIX
from eas_neuro.energy.models import load_energy_models
from eas_neuro.errors import UserError
from eas_neuro.models import resolve
from eas_neuro.models.checkpoint import Checkpoint, load_checkpoint
from eas_neuro.optimization import tradeoff
from eas_neuro.optimization.box_folder import BoxFolder
from eas_neuro.optimization.comparison import AGREEMENT, Measured, Optimization, measure
from eas_neuro.optimization.data import StudentData, open_data
from eas_neuro.optimization.sizing import Design, Sizing, rounded
from eas_neuro.optimization.student_recipe import recipe_fields
from eas_neuro.optimization.teacher import ModelTeacher, Teacher
from eas_neuro.runtime.models import ModelOrPath
from eas_neuro.settings import MODEL_PRESET
from eas_neuro.targets.loihi2.boards import load_board
from eas_neuro.training import run_folder
from eas_neuro.training.energy_controller import AIM
from eas_neuro.training.loop import train
from eas_neuro.training.plan import Distillation, TrainingPlan
from eas_neuro.training.process_group import ProcessGroup, join
from eas_neuro.training.recipe import make_recipe, read_preset, separate
from eas_neuro.training.run_folder import BEST
from eas_neuro.training.splits import ReadingOptions
from eas_neuro.training.survey import ObjectSizes

log = logging.getLogger(__name__)

PRESET, REFERENCE_PRESET = "one-chip", "tiny"
BUNDLE, SWEEP_TABLE, SWEEP_PLOT = f"student{SUFFIX}", "sweep.csv", "sweep.png"
# Without a budget, the goals are these shares of the energy of the reference's ANN baseline.
_DEFAULT_SHARES = {"int8-memory": 0.25, "loihi": 0.5}
# A sweep's students keep these shares of the energy that the first one's spikes take.
_SWEEP_SHARES = 0.6, 0.35, 0.2
_SWEEP_BUDGET, _SWEEP_LR = 0.25, 0.5


def optimize(
    checkpoint: ModelOrPath | None = None,
    data: str | PathLike[str] | None = None,
    output: str | PathLike[str] = "run",
    *,
    teacher_boxes: str | PathLike[str] | None = None,
    board: str = defaults.STUDENT_BOARD,
    minutes: float | None = None,
    steps: int | None = None,
    energy_budget: float | None = None,
    prices: str = defaults.STUDENT_ENERGY_MODEL,
    sweep: bool = False,
    threads: int | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: ReadingOptions | None = None,
) -> Optimization | None:
    """Train a detector or a classifier whose spiking layers all fit a board, within an energy goal.

    `optimize(DATA, output=RUN)` learns from labels alone, and `optimize(CHECKPOINT, DATA, RUN)`
    from a teacher too.

    Args:
        checkpoint: The teacher: a checkpoint, a bundle, or an opened model. Given alone, this
            argument is the data.
        data: A data set with boxes or with class folders. With a teacher, it may also be
            recordings without labels.
        output: The run's folder, in which the same call resumes.
        teacher_boxes: A folder of another detector's boxes, which then are the teacher.
        board: A packaged board's name, or a TOML file.
        minutes: The time for training alone.
        steps: The number of batches. Without either limit, training takes the recipe's epochs.
        energy_budget: The most energy per window, in mJ. By default, the goals are a quarter of
            the teacher's ANN baseline under int8-memory and half of it under loihi, or without a
            teacher the same shares of `tiny`'s.
        prices: The energy model of that budget.
        sweep: Whether to go on to three sparser students.
        threads: The CPU threads of each process.
        settings: Settings of the student, and fields of its recipe.
        reading: How to read recordings whose files leave something open.

    Returns:
        The student's files, score, cores and energy. Under torchrun, only the first process gets
        them, and the others get None.

    Raises:
        UserError: An input cannot be read, the teacher does not suit the data, no student fits the
            board or the budget, or the folder holds another run.
    """
    checkpoint, data = _teacher_and_data(checkpoint, data, teacher_boxes)
    folder, title = Path(output), load_board(board)[0].title
    prices, _ = load_energy_models(prices)
    if energy_budget is not None and not 0 < energy_budget < math.inf:
        raise UserError(f"The energy budget must be above 0 mJ, not {energy_budget:g}.")
    length = {key: x for key, x in {"minutes": minutes, "steps": steps}.items() if x is not None}
    given, fields = separate({**(settings or {}), **length})
    run_folder.refuse_foreign(folder, BUNDLE, SWEEP_TABLE, SWEEP_PLOT)
    teacher = _open_teacher(checkpoint, teacher_boxes, data, given)
    if fixed := given.keys() & {"architecture", "num_classes", "task"}:
        raise UserError(f"A student is a chain for its data's classes. Leave out {min(fixed)}.")
    budget = {prices: energy_budget} if energy_budget else None

    with join(threads) as group:
        student = _Student(teacher, given, fields, data, reading or {}, folder, group)
        design, plan = student.plan(board, prices, budget)
        held_out = student.data.held_out
        if group.leads:
            _announce(design, plan)
            # Before training, so that data which cannot be scored is refused in time.
            baseline, teacher_score = student.measure_teacher(board, prices)
        trained = train(plan, folder, group)
        sparser = _sweep(plan, folder, group) if sweep else []
    if not group.leads:
        return None

    def exported(name: str, run: Path) -> Measured:
        log.info(f"Measuring the {name} on {len(held_out):,} windows of {held_out.name}.")
        bundle = export(run / BEST, run / BUNDLE)
        found = measure(name, bundle, held_out, board, prices, backend=group.backend)
        return replace(found, bundle=run / BUNDLE, checkpoint=run / BEST)

    own_metric = "accuracy" if design.config.classifies else "mAP"
    result = Optimization(
        teacher=baseline,
        student=exported("student", folder),
        sweep=[exported(run.name, run) for run in sparser],
        metric=AGREEMENT if "held_out" in student.data.model_labelled else own_metric,
        teacher_score=teacher_score,
        split=held_out.name,
        windows=len(held_out),
        split_is_from_train=student.data.held_out_is_from_train,
        board=title,
        prices=prices,
        reference_mj=student.reference_mj(prices, design.config.input.input_size),
        budgets_mj=dict(design.budget.limits_mj),
        steps=trained.steps,
        seconds=trained.seconds,
    )
    if not sweep:
        return result
    tradeoff.write_table(result, folder / SWEEP_TABLE)
    tradeoff.write_plot(result, folder / SWEEP_PLOT)
    return replace(result, sweep_table=folder / SWEEP_TABLE, sweep_plot=folder / SWEEP_PLOT)


class _Student:
    """The data of one call of `optimize`, and the choices that follow from it."""

    def __init__(
        self,
        teacher: Teacher | None,
        given: Mapping[str, Any],
        fields: Mapping[str, Any],
        data: Path,
        reading: ReadingOptions,
        folder: Path,
        group: ProcessGroup,
    ) -> None:
        self.teacher, self.given, self.group = teacher, given, group
        self.preset, self.preset_fields = separate(read_preset(PRESET))
        self.older = run_folder.older_design(folder)
        self.fields = {**(self.older.recipe if self.older else {}), **fields}
        recipe = make_recipe(self.preset_fields | self.fields)
        self.bits, self.windows = recipe.bits, teacher.affordable_windows(recipe) if teacher else 0
        self.data: StudentData = open_data(data, teacher, given, self.windows, reading, group)
        self.reference_mj = cache(self._reference_mj)

    def plan(
        self, board: str, energy_model: str, budget: Mapping[str, float] | None
    ) -> tuple[Design, TrainingPlan]:
        """Size the student, and fit its recipe to the data."""
        data, teacher, older = self.data, self.teacher, self.older
        layers = {"--set": self.given}
        if older and older.limits_mj:
            layers["the saved run"] = older.settings
        layers |= {"the data": data.settings, PRESET: self.preset}

        def goals(size: tuple[int, ...]) -> dict[str, float]:
            reference = self.reference_mj(energy_model, size)
            return {name: rounded(x * reference[name]) for name, x in _DEFAULT_SHARES.items()}

        objects = ObjectSizes.of(data.train, data.spec)
        sizing = Sizing(layers, board, (data.train, data.val), objects, self.bits)
        if older and older.limits_mj:
            design = sizing.as_given(budget or older.limits_mj)
        else:
            design = sizing.within(budget) if budget else sizing.towards(goals)
        fields = self.preset_fields | recipe_fields(design.config, objects) | self.fields
        if "flip_prob" not in self.fields:
            fields["flip_prob"] = self._flip_prob()
        if objects and self.group.leads:
            objects.warn_if_too_small(design.config.input)
        distillation = None
        if teacher:
            soft_classes = partial(data.soft_classes, teacher, self.windows, self.group)
            distillation = Distillation(teacher.fingerprint, soft_classes)
        metric = AGREEMENT if "val" in data.model_labelled else None
        run = data.train, data.val, design.config, make_recipe(fields), None
        return design, TrainingPlan(*run, distillation, design.budget, metric)

    def measure_teacher(
        self, board: str, energy_model: str
    ) -> tuple[Measured | None, float | None]:
        """The teacher's figures if it is a model, and its score if there are labels to score by."""
        teacher, split = self.teacher, self.data.held_out
        scored = "held_out" not in self.data.model_labelled
        if teacher and teacher.bundle:
            log.info(f"Measuring the teacher on {len(split):,} windows of {split.name}.")
            if split.may_overlap(teacher.bundle.sources):
                log.warning(
                    f"The teacher was probably trained on {split.name}, so it scores too high."
                )
            backend = self.group.backend
            found = measure("teacher", teacher.bundle, split, board, energy_model, scored, backend)
            return found, found.score
        if teacher and scored:
            pairs = teacher.detect(split, range(len(split)), self.group)
            if len(pairs) == len(split):
                task = resolve({"the data": self.data.settings, PRESET: self.preset})[0].task
                return None, task.score(pairs.values(), split).value
        return None, None

    def _flip_prob(self) -> float:
        """Mirror windows as the teacher did, or else only where that cannot change a class."""
        inherited = self.teacher.flip_prob(self.data.train, self.group) if self.teacher else None
        if inherited is not None:
            return inherited
        return 0.5 if self.data.settings["num_classes"] == 1 else 0

    def _reference_mj(self, energy_model: str, size: tuple[int, ...]) -> dict[str, float]:
        """The energy of the teacher's ANN baseline, or else of `tiny`'s at this input size."""
        if self.teacher and (bundle := self.teacher.bundle):
            found = profile(bundle, [self.data.train.frame(0, bundle.input)], prices=energy_model)
        else:
            shape = {"input_size": size, "num_classes": self.data.settings["num_classes"]}
            tiny, _ = separate(read_preset(REFERENCE_PRESET))
            config = resolve({"the student": shape, REFERENCE_PRESET: tiny})[0]
            found = silent_profile(config, energy_model)
        return {name: estimate.ann_energy_mj for name, estimate in found.estimates.items()}


def _teacher_and_data(
    first: ModelOrPath | None,
    second: str | PathLike[str] | None,
    boxes: str | PathLike[str] | None,
) -> tuple[ModelOrPath | None, Path]:
    """Tell `optimize DATA` from `optimize CHECKPOINT DATA`."""
    first_path = Path(first) if isinstance(first, str | PathLike) else None
    if second is None:
        if not first_path or (first_path.is_file() and not boxes):
            raise UserError(
                "Give a data set, as in `optimize DATA`, or a teacher and its data, as in "
                "`optimize CHECKPOINT DATA`. A single recording needs a teacher."
            )
        return None, first_path
    if first is not None and boxes:
        raise UserError("Give one teacher: a checkpoint, or --teacher-boxes.")
    if first_path and first_path.is_dir():
        raise UserError(
            f"{first_path} is a folder, and a teacher is a checkpoint or a bundle. The run's "
            "folder goes after -o, and a folder of boxes after --teacher-boxes."
        )
    return first, Path(second)


def _open_teacher(
    model: ModelOrPath | None,
    boxes: str | PathLike[str] | None,
    data: Path,
    given: dict[str, Any],
) -> Teacher | None:
    """Open the teacher, and take the setting that only it uses out of `given`."""
    if model is not None:
        teacher = ModelTeacher(model, given)
        given.pop(MODEL_PRESET, None)
        return teacher
    if MODEL_PRESET in given:
        raise UserError(f"{MODEL_PRESET} describes a teacher's checkpoint, and there is none.")
    return BoxFolder(Path(boxes), data) if boxes else None


def _announce(design: Design, plan: TrainingPlan) -> None:
    limits = design.budget.limits_mj.items()
    aims = " and ".join(f"{mj:g} mJ under {name}" for name, mj in limits)
    log.info(f"The student has {design.config.describe()}.")
    log.info(
        f"It takes {design.fit.cores:,} cores of {design.fit.board.title}, and aims at {aims}."
    )
    if not plan.recipe.flip_prob:
        log.info(
            "No window is mirrored. If a mirror changes none of your classes, --set flip_prob=0.5 "
            "gives more variety."
        )


def _sweep(first: TrainingPlan, folder: Path, group: ProcessGroup) -> list[Path]:
    """Train each sparser student from the one before, and give their folders."""
    assert first.budget
    recipe, runs = first.recipe, [folder]
    briefer = {
        "minutes": recipe.minutes and _SWEEP_BUDGET * recipe.minutes,
        "steps": recipe.steps and math.ceil(_SWEEP_BUDGET * recipe.steps),
        "max_epoch": _SWEEP_BUDGET * recipe.max_epoch,
        "validations": math.ceil(_SWEEP_BUDGET * recipe.validations),
        "lr": _SWEEP_LR * recipe.lr,
    }
    recipe, name = recipe.model_copy(update=briefer), next(iter(first.budget.limits_mj))

    def trained(run: Path) -> Checkpoint:
        return group.broadcast(load_checkpoint(run / BEST) if group.leads else None)

    resting, start = (
        first.budget.profile(first.config, weights).estimates[name].energy_mj.mean
        for weights in (None, trained(folder).weights)
    )
    for number, share in enumerate(_SWEEP_SHARES, 1):
        run = folder / f"sparser-{number}"
        older = run_folder.older_design(run)
        limits = older and older.limits_mj
        limits = limits or {name: rounded((resting + share * (start - resting)) / AIM)}
        if group.leads:
            log.info(
                f"Sparser student {number} of {len(_SWEEP_SHARES)} aims at {limits[name]:g} mJ."
            )
        budget = replace(first.budget, limits_mj=limits)
        train(replace(first, recipe=recipe, init=trained(runs[-1]), budget=budget), run, group)
        runs.append(run)
    return runs[1:]

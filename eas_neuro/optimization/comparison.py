"""A teacher and its students on the same held-out windows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from eas_neuro.api.profiling import profile
from eas_neuro.bundle import Bundle
from eas_neuro.display import Displayed, Table, number, times
from eas_neuro.evaluation import evaluate
from eas_neuro.events import Split
from eas_neuro.targets.loihi2.fit import fit

# About how far two seeds of one recipe lie apart.
_NOISE = 0.02
_POOR_AGREEMENT = 0.5


@dataclass(frozen=True)
class Measured:
    """One bundle. Energies are estimates for a window, by energy model.

    `ann_energy_mj` is its ANN baseline's. Without labels, `score` and `score50` are
    mAP and mAP50 against the teacher's boxes, and the teacher has none.
    """

    name: str
    score: float | None
    score50: float | None
    cores: int
    chips: int
    fits: bool
    energy_mj: dict[str, float]
    ann_energy_mj: dict[str, float]
    bundle: Path | None = None
    checkpoint: Path | None = None


def measure(
    name: str,
    bundle: Bundle,
    split: Split,
    board: str,
    prices: str,
    scored: bool = True,
    backend: str = "cpu",
) -> Measured:
    scores = evaluate(bundle, split, backend, allow_overlap=True) if scored else None
    estimates = profile(bundle, split.frames(bundle.input), backend, prices=prices).estimates
    needs = fit(bundle.graph, board)
    return Measured(
        name,
        scores.map if scores else None,
        scores.map50 if scores else None,
        needs.cores,
        needs.chips,
        needs.fits,
        {key: estimate.energy_mj.mean for key, estimate in estimates.items()},
        {key: estimate.ann_energy_mj for key, estimate in estimates.items()},
    )


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """`prices` is the energy model that the verdict quotes."""

    teacher: Measured
    student: Measured
    sweep: list[Measured]
    split: str
    windows: int
    board: str
    prices: str

    @property
    def labelled(self) -> bool:
        return self.teacher.score is not None

    @property
    def metric(self) -> str:
        return "mAP" if self.labelled else "agreement"

    @property
    def models(self) -> list[Measured]:
        return [self.teacher, self.student, *self.sweep]

    def tables(self) -> list[Table]:
        """A row for each model and for the two ANN baselines."""

        def energies(mj: Mapping[str, float]) -> list[str]:
            return list(map(number, mj.values()))

        def row(x: Measured) -> list[str]:
            score = "" if x.score is None else f"{x.score:.3f}"
            return [x.name, score, f"{x.cores:,}", f"{x.chips:,}", *energies(x.energy_mj)]

        rows = list(map(row, self.models))
        baselines = (self.teacher, self.student)
        rows += [
            [f"{x.name}'s ANN baseline", "", "", "", *energies(x.ann_energy_mj)] for x in baselines
        ]
        models = (f"mJ, {name}" for name in self.student.energy_mj)
        return [Table(["Model", self.metric, "Cores", "Chips", *models], rows)]

    def summary(self) -> str:
        """The answer in a few sentences, with any bad news first."""
        student, teacher = self.student, self.teacher
        assert student.score is not None
        where = f"on {self.windows:,} held-out windows of {self.split}"
        if teacher.score is None:
            accuracy = (
                f"Its agreement with the teacher is {student.score:.3f}, {where}. That is mAP "
                "against the teacher's boxes, since they have no labels."
            )
        else:
            accuracy = (
                f"It scores mAP {student.score:.3f}, and the teacher {teacher.score:.3f}, {where}."
            )
        energy = student.energy_mj[self.prices]
        theirs, own = (times(energy / x.ann_energy_mj[self.prices]) for x in (teacher, student))
        lines = [
            *self.shortfalls(),
            f"The student {'fits' if student.fits else 'does not fit'} {self.board}, on an "
            f"estimated {student.cores:,} cores. The teacher needs {teacher.cores:,}.",
            accuracy,
            f"Under {self.prices} it takes an estimated {number(energy)} mJ a window: {theirs} as "
            f"the teacher's ANN baseline, and {own} as its own.",
        ]
        return "\n".join(lines)

    def shortfalls(self) -> Iterator[str]:
        score, teacher = self.student.score or 0, self.teacher.score
        remedy = "Train for longer in a new folder, or give a larger energy budget."
        if teacher is None and score < _POOR_AGREEMENT:
            yield f"The student agrees poorly with the teacher. {remedy}"
        elif teacher is not None and score < teacher - _NOISE:
            yield f"The student is clearly worse, by {teacher - score:.3f} of mAP. {remedy}"


@dataclass(frozen=True, repr=False)
class Optimization(Comparison):
    """What `optimize` gives. `budgets_mj` is what training aimed at, by energy model."""

    budgets_mj: dict[str, float]
    steps: int
    seconds: float
    sweep_table: Path | None = None
    sweep_plot: Path | None = None

    @property
    def bundle(self) -> Path:
        assert self.student.bundle
        return self.student.bundle

    @property
    def checkpoint(self) -> Path:
        assert self.student.checkpoint
        return self.student.checkpoint

    @property
    def map(self) -> float | None:
        return self.student.score if self.labelled else None

    @property
    def teacher_map(self) -> float | None:
        return self.teacher.score

    @property
    def agreement(self) -> float | None:
        return None if self.labelled else self.student.score

    @property
    def cores(self) -> int:
        return self.student.cores

    @property
    def chips(self) -> int:
        return self.student.chips

    def shortfalls(self) -> Iterator[str]:
        yield from super().shortfalls()
        for prices, budget in self.budgets_mj.items():
            if (energy := self.student.energy_mj[prices]) > budget:
                yield f"The student takes {energy:.4g} mJ under {prices}, and aimed at {budget:g}."

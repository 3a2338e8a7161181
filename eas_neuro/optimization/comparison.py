"""Students on held-out windows, beside their teacher if they have one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from eas_neuro.api.profiling import profile
from eas_neuro.bundle import Bundle
from eas_neuro.display import Displayed, Table, counted, number, times
from eas_neuro.energy.verdict import LEADING_MODELS, energy_verdict
from eas_neuro.evaluation import evaluate
from eas_neuro.events import Split
from eas_neuro.targets.loihi2.fit import fit

AGREEMENT = "agreement"
"""The name of an mAP whose labels are a teacher's boxes."""
# About how far two seeds of one recipe lie apart.
_NOISE = 0.02
_POOR_AGREEMENT = 0.5


@dataclass(frozen=True)
class Measured:
    """One model on the held-out windows. Cores and energies are estimates.

    Attributes:
        name: What the tables call it.
        score: Its mAP, its accuracy or its agreement. Without labels, a teacher has none.
        score50: For a detector, the same at an IoU of 0.5.
        cores: The cores that it needs.
        chips: The chips that it needs.
        fits: Whether it fits the board.
        energy_mj: Its mean energy per window, by energy model.
        ann_energy_mj: The same for its ANN baseline.
        bundle: A student's bundle.
        checkpoint: A student's checkpoint.
        is_useless: Whether it scores hardly better than a model that learned nothing.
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
    is_useless: bool = False


def measure(
    name: str,
    bundle: Bundle,
    split: Split,
    board: str,
    energy_model: str,
    scored: bool = True,
    backend: str = "cpu",
) -> Measured:
    """Score a bundle on a split if it is to be `scored`, and estimate its energy and its cores."""
    scores = evaluate(bundle, split, backend, allow_overlap=True).scores if scored else None
    estimates = profile(bundle, split.frames(bundle.input), backend, prices=energy_model).estimates
    needs = fit(bundle.graph, board)
    return Measured(
        name,
        scores.value if scores else None,
        scores.as_json().get("map50") if scores else None,
        needs.cores,
        needs.chips,
        needs.fits,
        {key: estimate.energy_mj.mean for key, estimate in estimates.items()},
        {key: estimate.ann_energy_mj for key, estimate in estimates.items()},
        is_useless=bool(scores and scores.is_useless),
    )


@dataclass(frozen=True, repr=False)
class Optimization(Displayed):
    """What `optimize` returns. Printed, it gives the verdict and a table.

    Attributes:
        teacher: The teacher, if it is a model.
        student: The student.
        sweep: The sparser students, if they were asked for.
        metric: What the scores are: "mAP", "accuracy" or "agreement".
        teacher_score: The score of the teacher, or of its boxes, if there are labels to score by.
        split: The name of the held-out split.
        windows: How many of its windows were used.
        split_is_from_train: Whether that split is the end of train, which a teacher may have seen.
        board: The board's title.
        prices: The chosen energy model.
        reference_mj: The energy of which the default goals are shares, by energy model. It is that
            of the teacher's ANN baseline, or without such a model that of `tiny`'s.
        budgets_mj: The goals that the run announced, by energy model.
        steps: How many batches the student learned from.
        seconds: How long that took.
        sweep_table: The sweep as a CSV file.
        sweep_plot: The sweep as a picture.
    """

    teacher: Measured | None
    student: Measured
    sweep: list[Measured]
    metric: str
    teacher_score: float | None
    split: str
    windows: int
    split_is_from_train: bool
    board: str
    prices: str
    reference_mj: dict[str, float]
    budgets_mj: dict[str, float]
    steps: int
    seconds: float
    sweep_table: Path | None = None
    sweep_plot: Path | None = None

    @property
    def bundle(self) -> Path:
        """The student's bundle."""
        assert self.student.bundle
        return self.student.bundle

    @property
    def checkpoint(self) -> Path:
        """The student's checkpoint."""
        assert self.student.checkpoint
        return self.student.checkpoint

    @property
    def map(self) -> float | None:
        """A detector's mAP, if the held-out windows have labels."""
        return self.student.score if self.metric == "mAP" else None

    @property
    def teacher_map(self) -> float | None:
        """The teacher's mAP on the same windows."""
        return self.teacher_score if self.metric == "mAP" else None

    @property
    def accuracy(self) -> float | None:
        """A classifier's accuracy."""
        return self.student.score if self.metric == "accuracy" else None

    @property
    def agreement(self) -> float | None:
        """A detector's mAP against its teacher's boxes, if the held-out windows have no labels."""
        return self.student.score if self.metric == AGREEMENT else None

    @property
    def cores(self) -> int:
        return self.student.cores

    @property
    def chips(self) -> int:
        return self.student.chips

    @property
    def labelled(self) -> bool:
        """Whether the held-out windows have labels of their own."""
        return self.metric != AGREEMENT

    @property
    def models(self) -> list[Measured]:
        """The teacher if it is a model, the student, and the sweep."""
        return [*filter(None, [self.teacher]), self.student, *self.sweep]

    @property
    def reference(self) -> str:
        """What `reference_mj` is the energy of."""
        return f"{'teacher' if self.teacher else 'tiny'}'s ANN baseline"

    def shortfalls(self) -> Iterator[str]:
        """The bad news: a student that is useless or clearly worse, or a goal that it missed."""
        score, teacher = self.student.score or 0, self.teacher_score
        remedy = "Train for longer in a new folder, or give a larger energy budget."
        if self.student.is_useless:
            check = "the teacher, " * bool(self.teacher and self.teacher.is_useless)
            yield (
                f"The student has learned next to nothing: its {self.metric} is {score:.3f}. "
                f"Check {check}the labels and the window, and train for longer in a new folder."
            )
        elif not self.labelled and score < _POOR_AGREEMENT:
            yield f"The student agrees poorly with the teacher. {remedy}"
        elif teacher is not None and score < teacher - _NOISE:
            gap = f"by {teacher - score:.3f} of {self.metric}"
            yield f"The student is clearly worse than the teacher, {gap}. {remedy}"
        for name, budget in self.budgets_mj.items():
            if (energy := self.student.energy_mj[name]) > budget:
                yield f"The student takes {energy:.4g} mJ under {name}, and aimed at {budget:g}."

    def summary(self) -> str:
        """The answer in a few sentences, with any bad news first."""
        student = self.student
        energy = energy_verdict(student.energy_mj, student.ann_energy_mj, self.prices)
        shares = " and ".join(
            f"{times(student.energy_mj[name] / self.reference_mj[name])} under {name}"
            for name in LEADING_MODELS
        )
        theirs = f" The teacher needs {self.teacher.cores:,}." if self.teacher else ""
        lines = [
            *self.shortfalls(),
            *energy,
            f"Beside {'the ' * bool(self.teacher)}{self.reference}, it takes {shares}.",
            self._score_sentence(),
            f"It {'fits' if student.fits else 'does not fit'} {self.board}, on an estimated "
            f"{counted(student.cores, 'core')}.{theirs}",
        ]
        return "\n".join(lines)

    def tables(self) -> list[Table]:
        """A row for each model, for the two ANN baselines, and for the goals."""
        names = list(dict.fromkeys([*LEADING_MODELS, "loihi", self.prices]))

        def energies(mj: Mapping[str, float]) -> list[str]:
            return [number(mj[name]) if name in mj else "" for name in names]

        def row(x: Measured) -> list[str]:
            score = "" if x.score is None else f"{x.score:.3f}"
            return [x.name, score, f"{x.cores:,}", f"{x.chips:,}", *energies(x.energy_mj)]

        others = {
            "student's goal": self.budgets_mj,
            "student's ANN baseline": self.student.ann_energy_mj,
            self.reference: self.reference_mj,
        }
        rows = list(map(row, self.models))
        rows += [[name, "", "", "", *energies(mj)] for name, mj in others.items()]
        return [Table(["Model", self.metric, "Cores", "Chips", *(f"mJ, {x}" for x in names)], rows)]

    def _score_sentence(self) -> str:
        where = f"on {counted(self.windows, 'held-out window')} of {self.split}"
        if not self.labelled:
            return (
                f"Its agreement with the teacher is {self.student.score:.3f}, {where}. That is mAP "
                "against the teacher's boxes, since those windows have no labels."
            )
        if self.teacher_score is None:
            return f"It scores {self.metric} {self.student.score:.3f}, {where}."
        seen = " If the teacher was trained on them, its own score is too high."
        return (
            f"It scores {self.metric} {self.student.score:.3f}, and the teacher "
            f"{self.teacher_score:.3f}, {where}.{seen * self.split_is_from_train}"
        )

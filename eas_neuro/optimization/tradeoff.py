"""A sweep's table and plot: accuracy against energy and cores."""

import csv
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from eas_neuro.files import replacing
from eas_neuro.optimization.comparison import Optimization

_STUDENT, _TEACHER, _BASELINE = "#0072b2", "#d55e00", "#666666"


def write_table(comparison: Optimization, path: Path) -> None:
    """Write a row for each model, with its score, cores and energies."""
    metric = comparison.metric.lower()
    rows = [
        {"model": x.name, metric: x.score}
        | ({} if comparison.student.score50 is None else {f"{metric}50": x.score50})
        | {"cores": x.cores, "chips": x.chips}
        | {f"mj_{name}": mj for name, mj in x.energy_mj.items()}
        for x in comparison.models
    ]
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_plot(comparison: Optimization, path: Path) -> None:
    """Plot the score against the energy and against the cores."""
    teacher, students = comparison.teacher, [comparison.student, *comparison.sweep]
    names, models = list(dict.fromkeys([comparison.prices, "loihi"])), comparison.models
    panels = {f"Estimated mJ per window, {k}": [x.energy_mj[k] for x in models] for k in names}
    panels["Estimated cores"] = [x.cores for x in models]
    with matplotlib.style.context("default"):
        figure = Figure((3.6 * len(panels), 3.6), dpi=120, layout="constrained")
        row = figure.subplots(1, len(panels), sharey=True)
        for axes, (label, values) in zip(row, panels.items(), strict=True):
            scores = [x.score for x in students]
            axes.plot(values[-len(students) :], scores, "o-", color=_STUDENT, label="students")
            if teacher and teacher.score is not None:
                axes.plot(values[0], teacher.score, "s", color=_TEACHER, label="teacher")
            axes.set_xlabel(label)
            axes.spines[["top", "right"]].set_visible(False)
        for axes, name in zip(row, names, strict=False):
            baseline = comparison.reference_mj[name]
            axes.axvline(baseline, color=_BASELINE, linestyle=":", label=comparison.reference)
            axes.set_xscale("log")
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter()
            )
            axes.xaxis.set_major_formatter("{x:g}")
        row[0].set_ylabel(comparison.metric)
        row[-1].set_xlim(left=0, right=1.1 * max(panels["Estimated cores"]))
        figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        with replacing(path) as draft:
            figure.savefig(draft)

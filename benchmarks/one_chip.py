"""Train and check the one-chip students whose figures are in docs/optimize.md.

    python benchmarks/one_chip.py RUNS --people DIR --cars DIR --ncars DIR --digits DIR \\
        --digit-teacher best_ckpt.pth --shapes DIR

Each run is one command on one thread. A run whose data is not given is left out, and `--only` picks
runs by name. Finished runs are kept in RUNS, so the same command goes on where it stopped. Each
student is then run on `chip-sim` and through lava-dl, which need Lava. The whole table takes about
four hours, and `--only ablation` takes the longest.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from eas_neuro.events import find_splits

ROOT = Path(__file__).parents[1]
BUDGET = "--energy-budget", 0.21, "--energy-model", "loihi"
CARS_WINDOW = "--set", "window=-100"
ABLATED = "--method", "event-count", "--method", "arsnn-rpd-sat", "--set", "input_size=128x160"
SEEDS = 3


class Run(NamedTuple):
    """A command, without its folder and its length. It is left out if an argument is None."""

    name: str
    arguments: tuple[Any, ...]


def runs(given: argparse.Namespace) -> Iterator[Run]:
    """The table's runs, with the most important first."""
    people, cars, folder = given.people, given.cars, given.runs
    yield Run("people", ("optimize", people, *BUDGET))
    yield Run("cars", ("optimize", cars, *CARS_WINDOW, *BUDGET))
    for seed in range(SEEDS):
        yield Run(f"ncars-{seed}", ("optimize", given.ncars, "--seed", seed))
    yield Run("digits", ("optimize", given.digit_teacher, given.digits))
    yield Run("shapes", ("optimize", ROOT / "models/demo/checkpoint.pth", given.shapes))
    for name, data, window in (("people", people, ()), ("cars", cars, CARS_WINDOW)):
        yield Run(f"tiny-{name}", ("train", data, *window))
        yield Run(f"{name}-taught", ("optimize", folder / f"tiny-{name}/best_ckpt.pth", data))
    bare = people and without_labels(people, folder / "people-without-labels")
    yield Run("people-label-free", ("optimize", folder / "tiny-people/best_ckpt.pth", bare))
    yield Run("cars-larger-budget", ("optimize", cars, *CARS_WINDOW, *BUDGET[2:], BUDGET[0], 0.32))
    yield Run("ablation", ("ablate", cars, *CARS_WINDOW, *ABLATED, "--seeds", SEEDS))


def without_labels(data: Path, view: Path) -> Path:
    """Link a data set's files into another folder, but for the labels of train and val."""
    for path in (x for x in data.rglob("*") if x.is_file()):
        link = view / path.relative_to(data)
        if not link.exists() and (path.parent.name == "test" or "_bbox" not in path.name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.absolute())
    return view


def python(*arguments: Any, check: bool = True) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=check).stdout


def kept(path: Path, *arguments: Any, check: bool = True) -> str:
    """What a Python command prints. It is run only if that is not in this file yet."""
    if not (path.exists() and path.stat().st_size):
        path.write_text(python(*arguments, check=check))
    return path.read_text()


def differing_spikes(folder: Path, data: Path) -> str:
    """How many spikes differ on chip-sim in test windows, and through lava-dl in test vectors."""
    bundle, netx = folder / "student.eas.h5", folder / "student.net"
    test = find_splits(data)["test"]
    verify = "-m", "eas_neuro", "verify", test, "-m", bundle, "--backend", "chip-sim", "--json"
    found = json.loads(kept(folder / "chip-sim.json", *verify, check=False))
    if not netx.exists():
        python("-m", "eas_neuro", "export", bundle, "-o", netx)
    printed = kept(folder / "lava-dl.txt", ROOT / "examples/netx_detector.py", netx, check=False)
    wrong, spikes = re.findall(r"\d+", printed)[:2]
    return f"{found['mismatches']} of {found['spikes']:,} | {wrong} of {int(spikes):,}"


def student_row(run: Run, result: dict[str, Any], folder: Path) -> str:
    *_, data = (x for x in run.arguments if isinstance(x, Path))
    student, teacher = result["student"], result["teacher_score"]
    energies = (
        f"{student['energy_mj'][name]:.3g} ({result['budgets_mj'].get(name, 'none')})"
        for name in ("int8-memory", "loihi")
    )
    scores = f"{student['score']:.3f}", "" if teacher is None else f"{teacher:.3f}"
    cells = run.name, f"{result['steps']:,}", *scores, student["cores"], *energies
    return f"| {' | '.join(map(str, cells))} | {differing_spikes(folder, data)} |"


def spread(name: str, scores: list[float]) -> str:
    each = ", ".join(f"{x:.3f}" for x in scores)
    return f"{name}: {each}. The mean is {fmean(scores):.3f}, the deviation {stdev(scores):.3f}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path)
    for name in ("people", "cars", "ncars", "digits", "digit-teacher", "shapes"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--ablation-steps", type=int, default=5000)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    given = parser.parse_args()
    given.runs.mkdir(parents=True, exist_ok=True)
    print("| Run | Steps | Score | Teacher | Cores | int8-memory | loihi | chip-sim | lava-dl |")
    print("| --- |" + " ---: |" * 8)
    scores: dict[str, list[float]] = {}
    for run in runs(given):
        if None in run.arguments or run.name not in (given.only or [run.name]):
            continue
        command, folder = run.arguments[0], given.runs / run.name
        length = (
            ("--steps", given.ablation_steps)
            if command == "ablate"
            else ("--minutes", given.minutes)
        )
        arguments = *run.arguments, "-o", folder, *length, "--threads", 1, "--json"
        result = json.loads(kept(folder.with_suffix(".json"), "-m", "eas_neuro", *arguments))
        if command == "optimize":
            print(student_row(run, result, folder), flush=True)
        if "accuracy" in result:
            scores.setdefault("N-CARS", []).append(result["accuracy"])
        for row in result.get("rows", ()):
            scores.setdefault(row["method"], []).append(row["map"])
    print("", *(spread(name, each) for name, each in scores.items() if each[1:]), sep="\n")


if __name__ == "__main__":
    main()

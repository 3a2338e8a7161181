from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_result, say, say_next
from eas_neuro.cli.train import Minutes, RunFolder, Seed, Steps, Threads, as_reading, overrides

if TYPE_CHECKING:
    from eas_neuro.optimization import Optimization


def command(
    checkpoint: Annotated[
        Path,
        Argument(
            metavar="[CHECKPOINT]",
            help="The teacher: a checkpoint, or its bundle. Without one, labels alone are used.",
        ),
    ],
    data: Annotated[
        Path | None,
        Argument(
            metavar="DATA",
            help="A data set with boxes or class folders. With a teacher, it needs no labels.",
        ),
    ] = None,
    output: RunFolder = Path("run"),
    teacher_boxes: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Another detector's NAME_bbox.npy files, as the teacher."),
    ] = None,
    board: options.Board = defaults.STUDENT_BOARD,
    minutes: Minutes = None,
    steps: Steps = None,
    energy_budget: Annotated[
        float | None,
        Option(
            metavar="MJ",
            help="Per window. Default: a quarter of the ANN baseline of the teacher, or of tiny.",
        ),
    ] = None,
    prices: options.EnergyModel = defaults.STUDENT_ENERGY_MODEL,
    sweep: Annotated[
        bool, Option("--sweep", help="Go on to three sparser students, and plot them.")
    ] = False,
    assignments: options.Assignments = None,
    seed: Seed = None,
    threads: Threads = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Train a detector or a classifier that fits one chip, with or without a teacher.

    Example: eas-neuro optimize DATA -o run --minutes 15
    """
    from eas_neuro.optimization import optimize

    result = optimize(
        checkpoint,
        data,
        output,
        teacher_boxes=teacher_boxes,
        board=board,
        minutes=minutes,
        steps=steps,
        energy_budget=energy_budget,
        prices=prices,
        sweep=sweep,
        threads=threads,
        settings=overrides(assignments, seed=seed),
        reading=as_reading(reading),
    )
    if result is None:
        return
    if as_json:
        print_json(_as_json(result))
        return
    print_result(result)
    if result.sweep:
        say(f"The sweep is in {result.sweep_table} and {result.sweep_plot}.")
    if result.student.is_useless:
        say("\nNext: run the same command with more --minutes and another -o.")
    else:
        say_next("verify", "-m", result.bundle, "--backend", "chip-sim")


def _as_json(result: "Optimization") -> dict[str, Any]:
    def plain(values: dict[str, Any]) -> dict[str, Any]:
        return {key: str(x) if isinstance(x, Path) else x for key, x in values.items()}

    scores = ("accuracy",) if result.metric == "accuracy" else ("map", "agreement")
    keys = "bundle", "checkpoint", *scores, "teacher_map", "cores", "chips"
    teacher = result.teacher and plain(vars(result.teacher))
    return (
        plain({key: getattr(result, key) for key in keys} | vars(result))
        | {"teacher": teacher, "student": plain(vars(result.student))}
        | {"sweep": [plain(vars(x)) for x in result.sweep], "shortfalls": [*result.shortfalls()]}
    )

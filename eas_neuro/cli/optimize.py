import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_result, say
from eas_neuro.cli.train import Minutes, RunFolder, Seed, Steps, Threads, overrides

if TYPE_CHECKING:
    from eas_neuro.optimization import Optimization


def command(
    checkpoint: Annotated[Path, Argument(help="The teacher: a checkpoint, or its bundle.")],
    data: Annotated[
        Path, Argument(help="A data set with train and val splits, or recordings without labels.")
    ],
    output: RunFolder = Path("run"),
    board: options.Board = defaults.STUDENT_BOARD,
    minutes: Minutes = None,
    steps: Steps = None,
    energy_budget: Annotated[
        float | None,
        Option(
            metavar="MJ", help="For a window. Default: a quarter of the teacher's ANN baseline."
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
    """Train a student of a detector whose spiking layers all fit the board, for less energy.

    Example: eas-neuro optimize checkpoint.pt DATA -o run --board oheo-gulch --minutes 30
    """
    from eas_neuro.optimization import optimize

    result = optimize(
        checkpoint,
        data,
        output,
        board=board,
        minutes=minutes,
        steps=steps,
        energy_budget=energy_budget,
        prices=prices,
        sweep=sweep,
        threads=threads,
        settings=overrides(assignments, seed=seed),
        reading=reading,
    )
    if result is None:
        return
    if as_json:
        print_json(_as_json(result))
        return
    print_result(result)
    if result.sweep:
        say(f"The sweep is in {result.sweep_table} and {result.sweep_plot}.")
    say(f"Next: eas-neuro verify -m {shlex.quote(str(result.bundle))} --backend chip-sim")


def _as_json(result: "Optimization") -> dict[str, Any]:
    def plain(values: dict[str, Any]) -> dict[str, Any]:
        return {key: str(x) if isinstance(x, Path) else x for key, x in values.items()}

    keys = "bundle", "checkpoint", "map", "teacher_map", "agreement", "cores", "chips"
    models = {"teacher": plain(vars(result.teacher)), "student": plain(vars(result.student))}
    return (
        plain({key: getattr(result, key) for key in keys} | vars(result))
        | models
        | {"sweep": [plain(vars(x)) for x in result.sweep], "shortfalls": [*result.shortfalls()]}
    )

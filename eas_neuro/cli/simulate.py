from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eas_neuro.cli.console import say, say_next, track

Recordings = Annotated[int, Option(min=0, max=100_000, help="Recordings in this split.")]


def command(
    folder: Annotated[Path, Argument(help="A new folder for the data set.")],
    train: Recordings = 200,
    val: Recordings = 5,
    test: Recordings = 20,
    seconds: Annotated[float, Option(help="The length of each recording.")] = 2,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same scenes.")] = 0,
) -> None:
    """Simulate labelled recordings of moving shapes, in the Gen1 layout.

    Example: eas-neuro simulate shapes --train 200
    """
    from eas_neuro.training.simulator import write_data_set

    counts = {"train": train, "val": val, "test": test}
    write_data_set(folder, counts, seconds, seed, lambda jobs: track(jobs, "Simulating", len(jobs)))
    say(f"Wrote {train + val + test} simulated recordings to {folder}.")
    say_next("train", folder, "-o", "run", "--minutes", 10)

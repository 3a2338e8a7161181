from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_table, say
from eas_neuro.cli.train import Data, Preset, Threads, as_reading, overrides


def command(
    data: Data,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for the runs. The same command resumes.")
    ] = Path("ablation"),
    model: Preset = "tiny",
    assignments: options.Assignments = None,
    steps: Annotated[
        int | None, Option(help="Batches for each run. Default: the model's epochs.")
    ] = None,
    seeds: Annotated[
        int, Option(min=1, max=100, help="Runs of the full method, to measure the noise.")
    ] = 3,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="NAME", help="Train only this one, with all seeds. Repeatable."),
    ] = None,
    split: Annotated[
        str | None, Option(help="The split to score. Default: test if there is one, else val.")
    ] = None,
    threads: Threads = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Train, export and score every row of the paper's Tables 1 and 2.

    Example: eas-neuro ablate shapes -o ablation --steps 1000
    """
    from eas_neuro.training.ablation import noise, plan_trials, run_trials
    from eas_neuro.training.process_group import join
    from eas_neuro.training.splits import split_folders

    given, folders = overrides(assignments, steps=steps), split_folders(data)
    trials = plan_trials(data, output, model, given, seeds, as_reading(reading), methods or ())
    split = split or ("test" if "test" in folders else "val")
    scored = folders.get(split, data / split)
    with join(threads) as group:
        rows = run_trials(trials, scored, group, as_reading(reading))
    if not group.leads:
        return
    results = [
        {"method": row.method.name, "seed": row.seed, "map": row.map, "map50": row.map50}
        | {"paper_gen1": row.method.gen1, "paper_n_caltech": row.method.n_caltech}
        for row in rows
    ]
    if as_json:
        print_json({"split": split, "rows": results, "map_std": noise(rows)})
        return
    print_table(
        ["Method", "Seed", "mAP", "mAP50", "Paper: Gen1", "Paper: N-Caltech101"],
        [[_cell(value) for value in result.values()] for result in results],
    )
    say(f"Scored after export, on {scored}. The paper's figures are mAP.")
    if (deviation := noise(rows)) is not None:
        say(f"Over {seeds} seeds, the full method's mAP has a deviation of {deviation:.3f}.")


def _cell(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else "" if value is None else value

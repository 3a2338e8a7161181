from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say_next


def command(
    events: options.Events = None,
    model: options.Model = None,
    backend: options.Backend = "cpu",
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Boxes or classes as .npy, .csv or .json. Arrays as .npy."),
    ] = None,
    video: Annotated[Path | None, Option(help="Draw boxes over the events: .mp4 or .gif.")] = None,
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Run a model on a recording: a detector's boxes, a classifier's class, or plain arrays.

    Example: eas-neuro run drive_td.dat --backend sim -o boxes.csv
    """
    from eas_neuro.cli.inputs import choose, repeated
    from eas_neuro.cli.running import run_model
    from eas_neuro.errors import UserError
    from eas_neuro.events.formats import is_recording

    if events and events.is_dir() and not is_recording(events):
        raise UserError(f"{events} is a folder. `run` takes one recording, and `evaluate` a split.")
    inputs = choose(
        model,
        events,
        reading=reading,
        assignments=assignments,
        outputs=[output, video],
    )
    finished = run_model(inputs, backend, every, threads, output, video)
    if as_json:
        print_json(finished.as_json())
    else:
        print_result(finished)
        same = *([events] if events else ()), *inputs.model_option, *repeated(assignments, reading)
        if output or video:
            say_next("profile-energy", *same, purpose="what these events cost")
        else:
            results = "results.csv" if inputs.model.task.labels else "results.npy"
            say_next("run", *same, "-o", results, purpose="save them")
    for path in filter(None, (output, video)):
        notice(f"Wrote {path}.")

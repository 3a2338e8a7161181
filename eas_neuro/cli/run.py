from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result


def command(
    events: options.Events = None,
    model: options.Model = None,
    backend: options.Backend = "cpu",
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Boxes as .npy, .csv or .json, or arrays as .npy."),
    ] = None,
    video: Annotated[Path | None, Option(help="Draw boxes over the events: .mp4 or .gif.")] = None,
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Detect objects in a recording, or give an imported network's output for each window.

    Example: eas-neuro run drive_td.dat --backend sim -o boxes.csv
    """
    from eas_neuro.cli.detecting import detect
    from eas_neuro.cli.inputs import choose
    from eas_neuro.cli.outputs import run_to_array
    from eas_neuro.errors import UserError
    from eas_neuro.events.formats import is_recording
    from eas_neuro.runtime.models import require_boxes

    if events and events.is_dir() and not is_recording(events):
        raise UserError(f"{events} is a folder. `run` takes one recording, and `evaluate` a split.")
    inputs = choose(
        model,
        events,
        reading=reading,
        assignments=assignments,
        outputs=[output, video],
    )
    if video:
        require_boxes(inputs.model)
    if not inputs.model.settings.detects:
        return run_to_array(inputs, backend, every, threads, output, as_json)
    tally = detect(inputs, backend, every, threads, output, video)
    if as_json:
        print_json(tally.as_json())
    else:
        print_result(tally)
    for path in filter(None, (output, video)):
        notice(f"Wrote {path}.")

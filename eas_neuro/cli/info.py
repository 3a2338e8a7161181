from pathlib import Path
from typing import Annotated

from typer import Argument

from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, say, say_next
from eas_neuro.errors import UserError


def command(
    file: Annotated[Path, Argument(help="A recording, a checkpoint or a bundle.")],
    details: options.Details = False,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Describe a recording, a checkpoint or a bundle.

    Example: eas-neuro info drive_td.dat
    """
    from eas_neuro.api.exporting import CHECKPOINT_SUFFIXES
    from eas_neuro.bundle import is_bundle

    if file.suffix.lower() in CHECKPOINT_SUFFIXES or is_bundle(file):
        _describe_model(file, assignments or [], details, as_json)
    elif assignments:
        raise UserError(f"--set is for a model, and {file} is none.")
    else:
        _describe_recording(file, reading, as_json)


def _describe_model(file: Path, assignments: list[str], details: bool, as_json: bool) -> None:
    from eas_neuro.cli import summary
    from eas_neuro.cli.inputs import repeated
    from eas_neuro.runtime.models import open_model
    from eas_neuro.settings import parse_assignments

    model = open_model(file, parse_assignments(assignments))
    if as_json:
        print_json({"kind": model.kind, **summary.as_json(model)})
        return
    bundle = model.exported
    opening = f"{file} is a " + "checkpoint, which exports as a " * (model is not bundle)
    say(opening + bundle.summary().removeprefix("A "))
    summary.print_stages(bundle)
    if details:
        summary.print_details(bundle)
    else:
        say_next("info", file, *repeated(assignments), "--verbose", purpose="settings and layers")


def _describe_recording(file: Path, reading: options.Reading, as_json: bool) -> None:
    from eas_neuro.cli.inputs import repeated
    from eas_neuro.events import open_recording

    recording = open_recording(file, **reading)
    facts = recording.summary()
    if as_json:
        print_json({"kind": "recording", **facts})
        return
    first, last = facts["t_first"], facts["t_last"]
    say(f"{file} is a recording of {facts['events']:,} events, {facts['on']:,} of them ON.")
    say(f"Time: {first} to {last} microseconds, which is {(last - first) / 1e6:.3f} s.")
    say(f"Sensor: {recording.sensor}, from {recording.sensor_source}.")
    say_next("run", file, *repeated(None, reading), "-m", "MODEL")

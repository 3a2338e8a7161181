from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_result, say_next, tracker
from eas_neuro.limits import MAX_WINDOWS

if TYPE_CHECKING:
    from eas_neuro.cli.inputs import Inputs


def command(
    events: options.Events = None,
    model: options.Model = None,
    backend: options.Backend = "sim",
    windows: Annotated[
        int,
        Option(min=1, max=MAX_WINDOWS, help="How many windows, from the first that holds events."),
    ] = 3,
    checkpoint: options.Checkpoint = None,
    details: options.Details = False,
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Compare a backend with cpu at every layer and step. Exits with 1 if they differ.

    Example: eas-neuro verify -m detector.eas.h5 --backend chip-sim --windows 3
    """
    from dataclasses import asdict

    from eas_neuro.api.checks import verify
    from eas_neuro.cli.inputs import choose, repeated

    inputs = choose(model, events, reading=reading, assignments=assignments)
    result = verify(
        inputs.model,
        inputs.source,
        backend,
        windows=windows,
        checkpoint=checkpoint,
        every=every,
        threads=threads,
        track=tracker("Verifying"),
    )
    result.synthetic = inputs.synthetic
    if as_json:
        summary = {
            "windows": result.windows,
            "layers": len(result.layers),
            "spikes": result.spikes,
            "mismatches": result.mismatches,
            "passed": result.passed,
            "first": result.first and asdict(result.first),
            "unread": result.unread,
            "source_compared": bool(checkpoint),
            "losses": [loss._asdict() for loss in inputs.model.provenance.losses],
            "backend": backend,
            "synthetic": inputs.synthetic,
        }
        layers = {
            name: alone._asdict() | {"wrong_chained": result.chained[name].wrong}
            for name, alone in result.given_float.items()
        }
        print_json(summary | ({"float": layers} if checkpoint else {}))
    else:
        print_result(result, details)
        if result.passed:
            _say_next(inputs, repeated(assignments))
    if not result.passed:
        raise typer.Exit(1)


def _say_next(inputs: "Inputs", options: list[str]) -> None:
    from eas_neuro.api.next_steps import netx_command, optimize_command

    model, path = inputs.model, str(inputs.model_path)
    if netx := inputs.model_option and netx_command(model, path):
        say_next(*netx, *options, purpose="the file for lava-dl and Loihi 2")
    elif optimize := inputs.model_option and optimize_command(model, path):
        say_next(*optimize, purpose="a student for one chip")
    else:
        say_next("profile-energy", *inputs.model_option, *options)

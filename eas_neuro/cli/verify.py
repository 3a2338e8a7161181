from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_table, say, track
from eas_neuro.limits import MAX_WINDOWS

if TYPE_CHECKING:
    from eas_neuro.runtime.verification import Verification


def command(
    events: options.Events = None,
    model: options.Model = None,
    backend: options.Backend = "sim",
    windows: Annotated[
        int, Option(min=1, max=MAX_WINDOWS, help="How many, from the first that holds events.")
    ] = 3,
    checkpoint: Annotated[
        Path | None, Option(help="Also compare each layer with this float model.")
    ] = None,
    every: options.Every = defaults.EVERY_MS,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Compare a backend with cpu at every layer and step. Exits with 1 if they differ.

    Example: eas-neuro verify -m detector.eas.h5 --backend chip-sim --windows 3
    """
    from dataclasses import asdict
    from functools import partial

    from eas_neuro.cli.inputs import choose
    from eas_neuro.runtime.checks import verify

    inputs = choose(model, events, reading=reading, assignments=assignments)
    total = min(windows, inputs.source.frame_count(inputs.model.settings, every) or windows)
    result = verify(
        inputs.model,
        inputs.source,
        backend,
        windows=windows,
        checkpoint=checkpoint,
        every=every,
        track=partial(track, total=total),
    )
    if as_json:
        summary = {
            "windows": result.windows,
            "layers": len(result.layers),
            "spikes": result.spikes,
            "mismatches": result.mismatches,
            "passed": result.passed,
            "first": result.first and asdict(result.first),
            "unread": result.unread,
            "backend": backend,
            "synthetic": inputs.synthetic,
        }
        layers = {
            name: alone._asdict() | {"wrong_chained": result.chained[name].wrong}
            for name, alone in result.given_float.items()
        }
        print_json(summary | ({"float": layers} if checkpoint else {}))
    else:
        say(repr(result))
        if inputs.synthetic:
            say("The events were synthetic.")
        if result.chained:
            _print_float(result)
    if not result.passed:
        raise typer.Exit(1)


def _print_float(result: "Verification") -> None:
    from eas_neuro.runtime.verification import total

    rows = [(name, alone, result.chained[name]) for name, alone in result.given_float.items()]
    rows.append(("all", total(result.given_float), total(result.chained)))
    say("")
    print_table(
        ("Layer", "Float spikes", "Differ, given float inputs", "Differ, layers chained"),
        [(name, f"{alone.spikes:,}", alone.share, chain.share) for name, alone, chain in rows],
    )

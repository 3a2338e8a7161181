from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, print_table, say, track
from eas_neuro.limits import MAX_WINDOWS

if TYPE_CHECKING:
    from eas_neuro.runtime.verification import Disagreement, Verification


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
    from itertools import dropwhile, islice

    from eas_neuro.bundle import Bundle
    from eas_neuro.cli.inputs import choose
    from eas_neuro.errors import UserError
    from eas_neuro.runtime.verification import float_disagreement, source_network, verify

    inputs = choose(model, events, reading=reading, assignments=assignments)
    bundle = inputs.model
    if not isinstance(bundle, Bundle):
        raise UserError("verify takes a bundle as -m. Export it, and give this as --checkpoint.")
    network = source_network(bundle, checkpoint) if checkpoint else None
    total = min(windows, inputs.source.frame_count(bundle.settings, every) or windows)

    def bins(activity: str) -> Iterator[Any]:
        frames = dropwhile(lambda f: f.silent, inputs.source.frames(bundle.settings, every))
        return (frame.bins() for frame in track(islice(frames, windows), activity, total))

    result = verify(bundle.graph, bins("Comparing with cpu"), backend)
    alone, chained = (
        float_disagreement(bundle.graph, network, bins("Comparing with float"), chain)
        if network is not None
        else {}
        for chain in (False, True)
    )
    if as_json:
        summary = {
            "windows": result.windows,
            "layers": len(result.layers),
            "spikes": result.spikes,
            "mismatches": result.mismatches,
            "passed": result.passed,
            "first": result.first and asdict(result.first),
            "backend": backend,
            "synthetic": inputs.synthetic,
        }
        layers = {n: alone[n]._asdict() | {"wrong_chained": chained[n].wrong} for n in alone}
        print_json(summary | ({"float": layers} if checkpoint else {}))
    else:
        if alone:
            _print_float(alone, chained)
        _print_verdict(result, backend, inputs.synthetic)
    if not result.passed:
        raise typer.Exit(1)


def _print_float(alone: dict[str, "Disagreement"], chained: dict[str, "Disagreement"]) -> None:
    def row(name: str, spikes: int, *wrong: int) -> list[str]:
        return [name, f"{spikes:,}", *(f"{n / spikes:.2%}" if spikes else f"{n:,}" for n in wrong)]

    counts = {name: (*alone[name], chained[name].wrong) for name in alone}
    totals = map(sum, zip(*counts.values(), strict=True))
    print_table(
        ("Layer", "Float spikes", "Wrong, given float inputs", "Wrong, layers chained"),
        [*(row(name, *numbers) for name, numbers in counts.items()), row("all", *totals)],
    )


def _print_verdict(result: "Verification", backend: str, synthetic: bool) -> None:
    events = " of synthetic events" if synthetic else ""
    say(
        f"{backend} against cpu: {result.mismatches:,} differences in {result.spikes:,} spikes, "
        f"over {len(result.layers)} spiking layers and {result.windows:,} windows{events}."
    )
    if first := result.first:
        say(
            f"The first is in {first.layer}, window {first.window}, step {first.step}, at row "
            f"{first.row}, column {first.column}, channel {first.channel} (all from 0): "
            f"cpu gives {first.expected} and {backend} gives {first.found}."
        )
    elif not result.passed:
        say("Nothing fired, so this proves nothing. Give a recording with more events.")

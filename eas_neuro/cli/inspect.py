from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say_next, tracker


def command(
    events: options.Events = None,
    model: options.Model = None,
    layer: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Trace these layers, such as dark3.0 or 'dark2.*'."),
    ] = None,
    window: Annotated[
        int | None, Option(help="Trace this window, from 0. Default: where they fire most.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A picture (.png, .svg, .pdf) or arrays (.npz).")
    ] = None,
    backend: options.Backend = "cpu",
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    verbose: options.Details = False,
    as_json: options.Json = False,
) -> None:
    """Show each layer's firing rate, and chosen layers' spikes and membrane potentials.

    Example: eas-neuro inspect drive_td.dat --layer dark3.0 -o dark3.png
    """
    from eas_neuro.analysis.inspection import SUFFIXES, inspect
    from eas_neuro.cli.inputs import choose, repeated
    from eas_neuro.report.figures import check_suffix

    if output:
        check_suffix(output, SUFFIXES)
    inputs = choose(model, events, reading=reading, assignments=assignments, outputs=[output])
    result = inspect(
        inputs.model,
        inputs.source,
        backend,
        layers=layer or (),
        window=window,
        every=every,
        threads=threads,
        track=tracker("Running"),
    )
    if as_json:
        facts = "name", "neurons", "firing_rate", "dead_channels", "saturated_channels"
        print_json(
            {
                "dead": result.dead,
                "saturated": result.saturated,
                "layers": [{key: getattr(each, key) for key in facts} for each in result.layers],
                "traced": list(result.traces),
                "window": result.window if result.traces else None,
                "windows": result.windows,
                "synthetic": inputs.synthetic,
            }
        )
    else:
        print_result(result, verbose)
        if not (layer or output):
            same = *([events] if events else ()), *inputs.model_option
            busiest = max(result.layers, key=lambda each: each.firing_rate).name
            trace = "--layer", busiest, "-o", "layer.png"
            say_next(
                "inspect", *same, *repeated(assignments, reading), *trace, purpose="its spikes"
            )
    if output:
        result.save(output)
        notice(f"Wrote {output}.")

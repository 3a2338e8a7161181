from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, track

Prices = Annotated[
    str, Option(metavar="NAME", help="paper, int8, int8-memory, loihi, or your own TOML file.")
]


def command(
    events: options.Events = None,
    model: options.Model = None,
    prices: Prices = defaults.PRICES,
    layers: Annotated[bool, Option("--layers", help="Print a row for every layer too.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write every figure to a .csv or .json file.")
    ] = None,
    model_preset: Annotated[
        str | None,
        Option(metavar="s|m", help="Count what an architecture alone decides, with no model."),
    ] = None,
    backend: options.Backend = "cpu",
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Count a window's operations, and estimate its energy beside the same network as an ANN.

    Example: eas-neuro profile-energy drive_td.dat --prices loihi -o energy.csv
    """
    from eas_neuro.assumptions import assumed
    from eas_neuro.cli import energy_summary
    from eas_neuro.cli.inputs import choose
    from eas_neuro.errors import UserError
    from eas_neuro.files import check_output
    from eas_neuro.report import energy_files
    from eas_neuro.runtime import profiling
    from eas_neuro.settings import parse_assignments

    if output:
        energy_files.check_format(output)
        check_output(output)
    if model_preset:
        if events or model or reading:
            raise UserError(
                "--model-preset counts an architecture, so it takes no model or events."
            )
        settings = profiling.table_settings(model_preset, parse_assignments(assignments or ()))
        profile, synthetic = profiling.silent_profile(settings, prices), False
        show = partial(energy_summary.print_architecture, profile, model_preset, settings, layers)
    else:
        inputs = choose(
            model,
            events,
            reading=reading,
            assignments=assignments,
            outputs=[output],
        )
        settings, source, synthetic = inputs.model.settings, inputs.source, inputs.synthetic
        total = source.frame_count(settings, every)
        frames = track(source.frames(settings, every), "Profiling", total)
        profile = profiling.profile(
            inputs.model, frames, backend, prices=prices, threads=threads, every=every
        )
        show = partial(energy_summary.print_profile, profile, source, synthetic, layers)
    if output:
        energy_files.write_profile(
            output, profile, synthetic, {} if model_preset else assumed(inputs.model)
        )
        notice(f"Wrote {output}.")
    if as_json:
        print_json(energy_files.as_json(profile, synthetic))
    else:
        show()

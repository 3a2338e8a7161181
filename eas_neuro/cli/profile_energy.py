"""The `profile-energy` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say, tracker


def command(
    events: options.Events = None,
    model: options.Model = None,
    energy_model: options.EnergyModel = defaults.ENERGY_MODEL,
    details: options.Details = False,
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
    """Count the operations per window, and estimate their energy beside the ANN baseline's.

    Example: eas-neuro profile-energy drive_td.dat --energy-model loihi -o energy.csv
    """
    from dataclasses import replace

    from eas_neuro.api import profiling
    from eas_neuro.bundle.assumptions import assumed
    from eas_neuro.cli.inputs import choose
    from eas_neuro.errors import UserError
    from eas_neuro.files import check_output
    from eas_neuro.report import energy_files
    from eas_neuro.settings import parse_assignments

    if output:
        energy_files.check_format(output)
        check_output(output)
    if model_preset:
        if events or model or reading:
            raise UserError(
                "--model-preset counts an architecture, so it takes no model or events."
            )
        config = profiling.table_settings(model_preset, parse_assignments(assignments or ()))
        notice(f"Architecture: {config.describe()}.")
        profile, unstated = profiling.silent_profile(config, energy_model), {}
        next_step = "eas-neuro profile-energy RECORDING -m MODEL  # to count the ACs"
    else:
        inputs = choose(model, events, reading=reading, assignments=assignments, outputs=[output])
        profile = profiling.profile(
            inputs.model,
            inputs.source,
            backend,
            prices=energy_model,
            every=every,
            threads=threads,
            track=tracker("Profiling"),
        )
        profile, unstated = replace(profile, synthetic=inputs.synthetic), assumed(inputs.model)
        given = [*([events] if events else []), *(["-m", model] if model else [])]
        next_step = shlex.join(["eas-neuro", "report", *map(str, given)])
        if reading or assignments:
            next_step += "  # with the options that describe this recording and model"
    if output:
        energy_files.write_profile(output, profile, unstated)
    if as_json:
        print_json(energy_files.as_json(profile))
    else:
        print_result(profile, details)
        say(f"\nNext: {next_step}")
        if not details:
            say("Add --verbose to this command to see every layer.")
    if output:
        notice(f"Wrote {output}.")

from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import say, track
from eas_neuro.cli.profile_energy import Prices


def command(
    events: options.Events = None,
    model: options.Model = None,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("report.html"),
    prices: Prices = defaults.PRICES,
    board: Annotated[str, Option(metavar="NAME", help="A board, as for fit.")] = defaults.BOARD,
    backend: options.Backend = "cpu",
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
) -> None:
    """Write one self-contained page: detections, the sampler, energy, the chip fit and settings.

    Example: eas-neuro report drive_td.dat -o drive.html
    """
    from eas_neuro.cli.inputs import choose
    from eas_neuro.errors import UserError
    from eas_neuro.report.page import write_report

    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, so its name ends in .html, unlike {output.name}.")
    inputs = choose(model, events, reading=reading, assignments=assignments, outputs=[output])
    write_report(
        output,
        inputs.model,
        inputs.source,
        synthetic=inputs.synthetic,
        every_ms=every,
        backend=backend,
        prices=prices,
        board=board,
        threads=threads,
        track=lambda frames, count: track(frames, "Running", count),
    )
    say(f"Wrote {output}.")

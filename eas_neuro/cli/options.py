"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Events = Annotated[
    Path | None,
    Argument(help="A recording or a data set's split. Default: the sample in the bundle."),
]
Model = Annotated[
    Path | None,
    Option("--model", "-m", help="A bundle. Default: the one in this folder."),
]
Backend = Annotated[str, Option(help="cpu, sim, chip-sim or loihi.")]
Every = Annotated[float, Option(metavar="MS", help="Milliseconds between windows.")]
Threads = Annotated[int | None, Option(help="Default: one for each core, up to 8.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Sensor = Annotated[
    str | None, Option(metavar="WIDTHxHEIGHT", help="The sensor's size, if the file has none.")
]
TimeUnit = Annotated[
    str | None, Option(metavar="s|ms|us|ns", help="The unit of a file's times, if it is unclear.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

"""The arguments that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

Events = Annotated[
    Path | None,
    Argument(
        metavar="[EVENTS]",
        help="A recording or a data set's split. Default: the sample in the bundle.",
    ),
]
Model = Annotated[
    Path | None,
    Option(
        "--model",
        "-m",
        metavar="MODEL",
        help="A bundle or a checkpoint. Default: this folder's bundle.",
    ),
]
Checkpoint = Annotated[Path | None, Option(help="Also compare with the bundle's float checkpoint.")]
Backend = Annotated[str, Option(metavar="NAME", help="cpu, cuda, sim, chip-sim or loihi.")]
Every = Annotated[float, Option(metavar="MS", help="Milliseconds between windows.")]
Threads = Annotated[int | None, Option(help="CPU threads. Default: one per core, up to 8.")]
Board = Annotated[
    str, Option(metavar="NAME", help="oheo-gulch, kapoho-point, hala-point, or a TOML file.")
]
EnergyModel = Annotated[
    str,
    Option(
        "--energy-model",
        "--prices",
        metavar="NAME",
        help="paper, int8, int8-memory, loihi, or a TOML file.",
    ),
]
Details = Annotated[
    bool,
    Option(
        "--verbose",
        "-v",
        "--layers",
        "--details",
        help="Also print the settings, every layer and the finer tables.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
_reading_option = partial(Option, rich_help_panel="Reading a recording")
Sensor = Annotated[
    str | None,
    _reading_option(metavar="WIDTHxHEIGHT", help="The sensor's size, if the file states none."),
]
TimeUnit = Annotated[
    str | None,
    _reading_option(metavar="s|ms|us|ns", help="The unit of its times, if that is unclear."),
]
Camera = Annotated[
    str | None,
    _reading_option(metavar="NAME", help="Which camera of a stereo file. Default: left."),
]
SwapXy = Annotated[bool, _reading_option("--swap-xy", help="For a file whose x is the row.")]
Clock = Annotated[
    str | None,
    _reading_option(
        metavar="camera|metavision",
        help="Keep a RAW file's times, or start them near zero as Metavision does.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

# Those of `open_recording`'s options that the user gave. A command that reads recordings has the
# parameter `reading: Reading = AS_STATED`, which `expand` turns into the options.
Reading = Mapping[str, Any]
AS_STATED: Reading = MappingProxyType({})
_READING: dict[str, tuple[Any, Any]] = {
    "sensor": (Sensor, None),
    "time_unit": (TimeUnit, None),
    "camera": (Camera, None),
    "swap_xy": (SwapXy, False),
    "clock": (Clock, None),
}


class PlainFlagsCommand(TyperCommand):
    """A command whose help shows no type beside its flags, which take no value."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


class PlainFlagsGroup(TyperGroup):
    """The same, for the help that lists the commands."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


def _without_flag_types(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


def expand(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` parameter by the separate options that Typer should show."""
    parameters = list(inspect.signature(command).parameters.values())
    if (at := next((n for n, p in enumerate(parameters) if p.name == "reading"), None)) is None:
        return command

    @wraps(command)
    def gathering(**values: Any) -> None:
        given = {name: value for name in _READING if (value := values.pop(name))}
        command(**values, reading=given)

    parameters[at : at + 1] = [
        parameters[at].replace(name=name, annotation=annotation, default=default)
        for name, (annotation, default) in _READING.items()
    ]
    vars(gathering)["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering

"""The command line. Each command is a thin module that imports its work only when it runs."""

import atexit
import gc
import importlib
import io
import signal
import sys
from typing import Annotated

import typer

from eas_neuro.cli import options
from eas_neuro.cli.console import notice, showing_log
from eas_neuro.errors import UserError

COMMANDS = {
    "Deploy": ("demo", "export", "run", "info"),
    "Measure": ("evaluate", "verify", "profile-energy", "fit", "report"),
    "Look inside": ("inspect", "compare"),
    "Train": ("optimize", "train", "ablate", "simulate"),
}

app = typer.Typer(
    cls=options.PlainFlagsGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

for panel, names in COMMANDS.items():
    for name in names:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        register = app.command(name, cls=options.PlainFlagsCommand, rich_help_panel=panel)
        register(options.expand(module.command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("eas-neuro"))
        raise typer.Exit


@app.callback()
def _group(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Quantize a spiking network, run it in Lava or on Loihi 2, and estimate its energy.

    Example: eas-neuro demo
    """


def main() -> None:
    # Python's last collection, over all of Numba's objects, would add 0.2 s to every command.
    atexit.register(gc.freeze)
    # Unwind as for Ctrl-C, so that workers and drafts are cleaned up.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with showing_log():
            app()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except MemoryError:
        _fail("There is not enough memory. Try a smaller input_size, or fewer threads.")


def _fail(message: str) -> None:
    notice(f"error: {message}")
    sys.exit(2)

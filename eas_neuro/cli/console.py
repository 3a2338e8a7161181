"""Printing: results go to standard output, and notices and progress to standard error.

Nothing is read as markup, so file and class names stay text.
"""

import json
import logging
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich import box, progress
from rich.console import Console
from rich.table import Table

from eas_neuro.display import Displayed

Item = TypeVar("Item")

_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
_results = Console(**_PLAIN)
notices = Console(stderr=True, **_PLAIN)
_CONTROL_CHARACTERS = {code: "?" for code in (*range(32), *range(127, 160)) if code != ord("\n")}
_assumptions: list[logging.LogRecord] = []


def _printable(text: object) -> str:
    return str(text).translate(_CONTROL_CHARACTERS)


def say(text: str = "") -> None:
    _results.print(_printable(text), soft_wrap=True)


def notice(text: str) -> None:
    notices.print(_printable(text), soft_wrap=True)


def print_json(result: dict[str, Any]) -> None:
    while _assumptions:
        record = _assumptions.pop(0)
        notice(record.getMessage())
        result = result | {"assumed": result.get("assumed", {}) | vars(record)["assumed"]}
    print(json.dumps(result, allow_nan=False))


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "assumed"):
            _assumptions.append(record)
        else:
            notice(record.getMessage())


@contextmanager
def showing_log() -> Iterator[None]:
    """Show a command's log as notices. Assumed settings go with its result, as text or in JSON."""
    logger = logging.getLogger("eas_neuro")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_LogHandler()], False
    _assumptions.clear()
    try:
        yield
    except SystemExit:  # How Typer ends every command that reached a result.
        for record in _assumptions:
            say(f"\n{record.getMessage()}")
        raise


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1, title: str = ""
) -> None:
    """Print a table, with its first `text_columns` set left and its numbers right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, header in enumerate(headers):
        justify: Any = "left" if index < text_columns else "right"
        table.add_column(header, justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    if not _results.is_terminal:
        _results.width = 160
    if table.rows:
        say(f"\n{title}:" if title else "")
        _results.print(table)


def print_result(result: Displayed, details: bool = False) -> None:
    say(result.summary())
    for table in (*result.tables(), *(result.details() if details else ())):
        print_table(*table)


def say_next(*command: object, purpose: str = "") -> None:
    """Print the command to run next, quoted for a shell."""
    comment = f"    # {purpose}" if purpose else ""
    say(f"\nNext: {shlex.join(['eas-neuro', *map(str, command)])}{comment}")


def tracker(description: str) -> Callable[[Iterable[Item], int], Iterator[Item]]:
    return lambda items, total: track(items, description, total)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Show a bar on a terminal. It starts no thread, since Lava forks."""
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=notices,
        transient=True,
        auto_refresh=False,
        disable=not notices.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total)
        drawn = 0.0
        for item in items:
            yield item
            bar.advance(task)
            if bar.get_time() - drawn > 0.1:
                bar.refresh()
                drawn = bar.get_time()

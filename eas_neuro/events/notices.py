"""Telling the user what was assumed about a file, or left out of it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_said: ContextVar[set[str] | None] = ContextVar("said", default=None)
_muted = ContextVar("muted", default=False)


def notify(name: str, text: str, level: int = logging.INFO) -> None:
    """Log something about the file with this name."""
    if _muted.get():
        return
    if (said := _said.get()) is not None:
        if (kind := re.sub(r"\d[\d,.]*", "", text)) in said:
            return
        said.add(kind)
        text += " This is not repeated for other files."
    log.log(level, f"{name}: {text}")


@contextmanager
def each_kind_once(said: set[str]) -> Iterator[None]:
    """Skip the kinds of notice in `said`, and add new ones, for a split of thousands of files."""
    token = _said.set(said)
    try:
        yield
    finally:
        _said.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """Skip every notice, while files are only surveyed and will be read again."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)

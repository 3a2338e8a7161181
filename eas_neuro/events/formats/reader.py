"""What every format's reader gives."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.columns import copy_events

log = logging.getLogger(__name__)

# Small enough to stay in a core's cache from one pass to the next.
CHUNK_EVENTS = 1 << 16


class Reader(ABC):
    """Events as a file has them. It holds no file open, so it can be sent to another process."""

    format: str
    sensor: Sensor | None = None

    @abstractmethod
    def chunks(self) -> Iterator[NDArray]:
        """New EVENT arrays, none empty, in the file's order and with its clock's wrapping."""


class FileReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._said: set[str] = set()

    def warn(self, text: str) -> None:
        """Say something once, however often the file is read."""
        if text not in self._said:
            self._said.add(text)
            log.warning(f"{self.path.name}: {text}")


class MemoryReader(Reader):
    format = "events in memory"

    def __init__(self, events: NDArray | Mapping[str, Any], sensor: Sensor) -> None:
        self._events, self.sensor = copy_events(events), sensor

    def chunks(self) -> Iterator[NDArray]:
        for start in range(0, len(self._events), CHUNK_EVENTS):
            yield self._events[start : start + CHUNK_EVENTS].copy()


class Records:
    """The records of one size that fill a file from `offset` on."""

    def __init__(self, path: Path, offset: int, dtype: DTypeLike) -> None:
        self.path, self.offset, self.dtype = path, offset, np.dtype(dtype)
        self.count, spare = divmod(path.stat().st_size - offset, self.dtype.itemsize)
        if spare and self.count:
            log.warning(f"{path.name}: the last record is cut short, and is left out.")

    def read(self, start: int, stop: int) -> NDArray:
        offset = self.offset + start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, min(stop, self.count) - start, offset=offset)

    def __iter__(self) -> Iterator[NDArray]:
        for start in range(0, self.count, CHUNK_EVENTS):
            yield self.read(start, start + CHUNK_EVENTS)


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Around a library's reading. Bad bytes can raise any error there, even a Rust panic."""
    try:
        yield
    except (UserError, PermissionError, FileNotFoundError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UserError(f"It is corrupt, cut short or not {kind}: {reason:.200}.") from error


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Name the file in any error from reading it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror or error}.") from error
    except UserError as error:
        raise UserError(f"{name}: {error}") from error

"""The interface that every format's reader implements, and helpers for writing one."""

import errno
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, joined
from eas_neuro.events.columns import words
from eas_neuro.events.formats.file_bytes import FileBytes
from eas_neuro.events.notices import notify

# Small enough to stay in a core's cache from one pass to the next.
CHUNK_EVENTS = 1 << 16


# Ranges of a file's events, each as the index of its first and of the one after its last.
Spans = Iterable[tuple[int, int]]


class SensorGuess(NamedTuple):
    """A sensor's size, and the `source` that suggests it, such as "the camera's name"."""

    sensor: Sensor
    source: str

    @classmethod
    def from_camera(cls, sensor: Sensor | None) -> "SensorGuess | None":
        return cls(sensor, "the camera's name") if sensor else None


class Reader(ABC):
    """Decodes events as their source has them. Checking and sorting them is left to `Recording`.

    A reader holds no file open, so it can be sent to another process. A subclass implements
    `chunks`, or else implements `read` and sets `count`.

    Attributes:
        format: The format's name, for messages.
        sensor: The sensor's size, if the file states it.
        guess: A size that is only inferred, which gives way to the user's.
        time_unit: The unit of the file's times, where its format leaves that open.
        count: The number of events, for a reader that implements `read`.
        seeks: Whether `read` goes straight to any event.
        worth_caching: Whether decoding takes longer than copying its result.
    """

    format: str
    sensor: Sensor | None = None
    guess: SensorGuess | None = None
    time_unit: str | None = None
    count = 0
    seeks = False
    worth_caching = True

    def chunks(self) -> Iterator[NDArray]:
        """Decode the whole file.

        Yields:
            New `EVENT` arrays in the file's order, in microseconds. Outliers are left in, and a
            32-bit clock is left to wrap.

        Raises:
            UserError: If the file is damaged.
        """
        return self.read((at, at + CHUNK_EVENTS) for at in range(0, self.count, CHUNK_EVENTS))

    def read(self, spans: Spans) -> Iterator[NDArray]:
        """Decode each span of events as `chunks` would. A span may reach past the file's end."""
        raise NotImplementedError

    def metavision_shift(self) -> int:
        """The microseconds that Metavision's readers take off this file's times by default."""
        return 0


class FileReader(Reader):
    """The base class for a format's reader. A subclass reads the header in `_inspect`.

    Args:
        file: The file.
        time_unit: The unit of time that the user gave, if any.
        camera: The camera that the user asked for, if any.
        sensor: The size that the user gave, if any, in the file's own axes.

    Raises:
        UserError: If the file is not in this format, or has no such camera.
    """

    def __init__(
        self,
        file: FileBytes,
        time_unit: str | None = None,
        camera: str | None = None,
        sensor: Sensor | None = None,
    ) -> None:
        self.file, self.path, self.files = file, file.path, [file.path]
        self.given_unit, self._camera, self.given_sensor = time_unit, camera, sensor
        self._cameras: Sequence[str] = ()
        self._said: set[str] = set()
        self._inspect()
        if camera and not self._cameras:
            self.choose_camera(["its only one"])

    @abstractmethod
    def _inspect(self) -> None:
        """Learn what the file holds, from its header or its first events."""

    def warn(self, text: str) -> None:
        """Say something once, however often the file is read."""
        if text not in self._said:
            self._said.add(text)
            notify(self.path.name, text, logging.WARNING)

    def choose_camera(self, names: Sequence[str], in_order: bool = True) -> int:
        """The index of the camera to read, among the file's.

        With `in_order`, cameras whose names give no side are the left one and then the right.
        """
        self._cameras, wanted = names, self._camera or "left"
        found = [n for n, name in enumerate(names) if name == wanted]
        found = found or [n for n, name in enumerate(names) if words(wanted) <= words(name)]
        sides = ["left", "right"][: len(names)]
        if len(names) == 1 and not self._camera:
            found = [0]
        elif wanted.lower() in sides and not words(" ".join(names)) & {"left", "right"}:
            found = [sides.index(wanted.lower())] if in_order or len(names) == 1 else []
        if len(found) != 1:
            asked = f"no one camera '{self._camera}'" if self._camera else "several sets of events"
            raise UserError(f"It holds {asked}. Choose with --camera: {', '.join(names):.300}.")
        if len(names) > 1 and not self._camera:
            self.warn(
                f"of {len(names)} cameras, {names[found[0]]} is used. --camera picks another."
            )
        return found[0]


class MemoryReader(Reader):
    """Serves events that are already in memory."""

    format = "events in memory"
    seeks, worth_caching = True, False

    def __init__(self, events: NDArray, sensor: Sensor) -> None:
        self._events, self.sensor = events, sensor
        self.count = len(self._events)

    def read(self, spans: Spans) -> Iterator[NDArray]:
        return (joined([self._events[start:stop]]) for start, stop in spans)


class Records:
    """Reads the fixed-size records that fill a file from `offset` to its end."""

    def __init__(self, file: FileBytes, offset: int, dtype: DTypeLike) -> None:
        self._file, self.offset, self.dtype = file, offset, np.dtype(dtype)
        self.count, spare = divmod(file.size - offset, self.dtype.itemsize)
        if spare and self.count:
            text = "the last record is cut short, and is left out."
            notify(file.path.name, text, logging.WARNING)

    def read(self, start: int, stop: int) -> NDArray:
        """The records from index `start` up to `stop`, which may be past the end."""
        size = self.dtype.itemsize
        stored = self._file.read(self.offset + start * size, (min(stop, self.count) - start) * size)
        return np.frombuffer(stored, self.dtype, len(stored) // size)

    def __iter__(self) -> Iterator[NDArray]:
        for start in range(0, self.count, CHUNK_EVENTS):
            yield self.read(start, start + CHUNK_EVENTS)


def in_chunks(packets: Iterable[NDArray]) -> Iterator[NDArray]:
    """Join small packets of events into chunks of the usual size."""
    held, count = [], 0
    for packet in packets:
        held.append(packet)
        if (count := count + len(packet)) >= CHUNK_EVENTS:
            yield joined(held)
            held, count = [], 0
    if count:
        yield joined(held)


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Report any failure of a library as a damaged file. Bad bytes can even cause a Rust panic."""
    try:
        yield
    except (UserError, PermissionError, FileNotFoundError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UserError(f"It is corrupt, cut short or not {kind}: {reason:.200}.") from error


class reading:
    """A context that names the file in any error from reading it."""

    def __init__(self, name: str | Path) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UserError):
            raise UserError(f"{self._name}: {error}") from error
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk of the temporary folder is full, so {self._name} cannot be decoded "
                "there. Free some space, or set TMPDIR."
            ) from error
        if isinstance(error, OSError):
            raise UserError(f"Cannot read {self._name}: {error.strerror or error}.") from error

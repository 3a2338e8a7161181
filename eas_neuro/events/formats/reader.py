"""What every format's reader gives."""

import errno
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, joined
from eas_neuro.events.columns import copy_events, words

log = logging.getLogger(__name__)

# Small enough to stay in a core's cache from one pass to the next.
CHUNK_EVENTS = 1 << 16


# From where to where, counted in events.
Spans = Iterable[tuple[int, int]]


class SensorGuess(NamedTuple):
    """A sensor's size, and the `source` that suggests it, such as "the camera's name"."""

    sensor: Sensor
    source: str

    @classmethod
    def from_camera(cls, sensor: Sensor | None) -> "SensorGuess | None":
        return cls(sensor, "the camera's name") if sensor else None


class Reader(ABC):
    """Events as a file has them. It holds no file open, so it can be sent to another process.

    A reader gives `chunks`, or else `read` and a `count`.
    """

    format: str
    # The size that the file states.
    sensor: Sensor | None = None
    # A size that is only inferred, which gives way to the user's.
    guess: SensorGuess | None = None
    # The unit of the file's times, where its format leaves that open.
    time_unit: str | None = None
    count = 0
    # Whether `read` goes straight to any event.
    seeks = False
    # Whether decoding takes longer than copying its result.
    worth_caching = True

    def chunks(self) -> Iterator[NDArray]:
        """New EVENT arrays in the file's order, with its clock's wrapping and its outliers."""
        return self.read((at, at + CHUNK_EVENTS) for at in range(0, self.count, CHUNK_EVENTS))

    def read(self, spans: Spans) -> Iterator[NDArray]:
        """Such an array for each span, which may reach past the end."""
        raise NotImplementedError

    def metavision_shift(self) -> int:
        """The microseconds that Metavision's readers take off this file's times by default."""
        return 0


class FileReader(Reader):
    """The reader of one file. `time_unit`, `camera` and `sensor` are what the user said of it."""

    def __init__(
        self,
        path: Path,
        time_unit: str | None = None,
        camera: str | None = None,
        sensor: Sensor | None = None,
    ) -> None:
        self.path, self.files = path, [path]
        self.given_unit, self._camera, self.given_sensor = time_unit, camera, sensor
        self._cameras: Sequence[str] = ()
        self._said: set[str] = set()
        self._inspect()
        if not self._cameras:
            self.choose_camera(["its only one"])

    @abstractmethod
    def _inspect(self) -> None:
        """Learn what the file holds, from its header or its first events."""

    def warn(self, text: str) -> None:
        """Say something once, however often the file is read."""
        if text not in self._said:
            self._said.add(text)
            log.warning(f"{self.path.name}: {text}")

    def choose_camera(self, names: Sequence[str], in_order: bool = True) -> int:
        """Which of the file's cameras to read. `in_order` makes unnamed ones left, then right."""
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
    format = "events in memory"
    seeks, worth_caching = True, False

    def __init__(self, events: NDArray | Mapping[str, Any], sensor: Sensor) -> None:
        self._events, self.sensor = copy_events(events), sensor
        self.count = len(self._events)

    def read(self, spans: Spans) -> Iterator[NDArray]:
        return (joined([self._events[start:stop]]) for start, stop in spans)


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


def in_chunks(packets: Iterable[NDArray]) -> Iterator[NDArray]:
    """Small packets of events, joined into chunks."""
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
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk of the temporary folder is full, so {name} cannot be decoded there. "
                "Free some space, or set TMPDIR."
            ) from error
        raise UserError(f"Cannot read {name}: {error.strerror or error}.") from error
    except UserError as error:
        raise UserError(f"{name}: {error}") from error

"""Random access to a recording's chunks, which are decoded only once where there is room."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from tempfile import TemporaryFile, gettempdir
from weakref import WeakKeyDictionary, finalize

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import EVENT, swap_axes
from eas_neuro.events.formats.reader import CHUNK_EVENTS, Reader
from eas_neuro.events.statistics import CLOCK_PERIOD, Clock, unwrap

# What all of a process's recordings may take in the temporary folder. The oldest give way. That
# folder is often in memory, and other programs need it too.
_CACHE_BYTES, _CACHE_SHARE, _CACHE_FILES = 4 << 30, 0.25, 200
_MIN_LANDMARK_STRIDE = 2048


class _Cache:
    """Decoded chunks in a file that has no name, so that not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        finalize(self, self._file.close)
        self.ends = [0]

    def append(self, events: NDArray) -> None:
        if self._file.write(events.view(np.uint8).data) != events.nbytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.ends.append(self.ends[-1] + events.nbytes)

    def read(self, number: int) -> NDArray:
        start, end = self.ends[number : number + 2]
        data = np.empty(end - start, np.uint8)
        # By position, since threads and forks share the file.
        os.preadv(self._file.fileno(), [data.data], start)
        return data.view(EVENT)


# Apart from the recordings, so that those can be sent to other processes.
_caches: WeakKeyDictionary["Chunks", _Cache] = WeakKeyDictionary()
_caches_lock = threading.RLock()


def _held() -> int:
    with _caches_lock:
        return sum(cache.ends[-1] for cache in _caches.values())


def _room() -> float:
    return min(_CACHE_BYTES, _CACHE_SHARE * (shutil.disk_usage(gettempdir()).free + _held()))


class Chunks:
    """Gives a reader's events in numbered chunks, with `shift` taken off their times."""

    def __init__(self, reader: Reader, swap_xy: bool, shift: int = 0) -> None:
        self._reader, self._swap_xy, self._shift = reader, swap_xy, shift
        # Before each chunk and after the last, once `first_pass` has run.
        self.clocks: list[Clock | None] = []
        self._landmarks: dict[int, tuple[NDArray, NDArray, NDArray]] = {}

    def first_pass(self) -> Iterator[NDArray]:
        """Decode every chunk, and cache them if there is room. Otherwise `load` decodes again."""
        cache, room = None, 0.0
        with suppress(OSError):
            if self._reader.worth_caching:
                room, cache = _room(), _Cache()
        for events in self.decode():
            try:
                if cache:
                    cache.append(events)
                    cache = cache if cache.ends[-1] <= room else None
            except OSError:
                cache = None
            yield events
        if cache:
            self._remember(cache)

    def load(self, numbers: Sequence[int], again: bool = False) -> Iterator[NDArray]:
        """Read these chunks, after the first pass. `again` says that more calls will follow."""
        cache = _caches.get(self)
        if not cache and self._reader.seeks:
            spans = [(n * CHUNK_EVENTS, (n + 1) * CHUNK_EVENTS) for n in numbers]
            for number, events in zip(numbers, self._reader.read(spans), strict=True):
                unwrap(events, self.clocks[number])
                yield self._turn(events)
        elif not cache and not again and list(numbers) == sorted(numbers):
            wanted = set(numbers)
            yield from (events for n, events in enumerate(self.decode()) if n in wanted)
        else:
            if not cache:
                cache = _Cache()
                for events in self.decode():
                    cache.append(events)
                self._remember(cache)
            yield from map(cache.read, numbers)

    def landmarks(self, most: int) -> tuple[NDArray, NDArray, NDArray]:
        """Sample a file that can seek: event indices, and the time and clock wraps at each."""
        if most not in self._landmarks:
            count = self._reader.count
            stride = max(count // most, _MIN_LANDMARK_STRIDE)
            starts = np.append(np.arange(0, max(count - 3, 1), stride), max(count - 3, 0))
            # The median of three, in case one is a stray.
            triples = self._reader.read([(start, start + 3) for start in starts.tolist()])
            stamps = [np.sort(events["t"])[len(events) // 2] for events in triples]
            marks = np.zeros(len(stamps), EVENT)
            marks["t"] = stamps
            unwrap(marks)
            self._landmarks[most] = starts, marks["t"].copy(), (marks["t"] - stamps) // CLOCK_PERIOD
        return self._landmarks[most]

    def around(self, start: int, end: int) -> NDArray:
        """Read from the landmark before `start` to the one after `end`, with no first pass."""
        positions, times, wraps = self.landmarks(1024)
        first = max(np.searchsorted(times, start) - 1, 0)
        last = np.searchsorted(times, end)
        stop = positions[last] + 3 if last < len(times) else self._reader.count
        (events,) = self._reader.read([(int(positions[first]), int(stop))])
        unwrap(events, Clock(int(wraps[first]), int(times[first]), int(times[first])))
        return self._turn(events)

    def decode(self) -> Iterator[NDArray]:
        """Every chunk, straight from the file."""
        clocks: list[Clock | None] = [None]
        for events in self._reader.chunks():
            clocks.append(unwrap(events, clocks[-1]))
            yield self._turn(events)
        self.clocks = clocks

    def _turn(self, events: NDArray) -> NDArray:
        if self._shift:
            events["t"] -= self._shift
        return swap_axes(events) if self._swap_xy else events

    def _remember(self, cache: _Cache) -> None:
        with _caches_lock:
            _caches[self] = cache
            room = _room()
            while len(_caches) > _CACHE_FILES or (len(_caches) > 1 and _held() > room):
                del _caches[next(iter(_caches))]

"""ECF, the compression in Metavision's HDF5 files. Only Metavision ships its filter.

A chunk has a count and two flags, the first time, runs of times, and then the pixels in one of
three packings.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import EVENT, joined
from eas_neuro.events.columns import copy_events
from eas_neuro.jit import compiled

ECF_FILTER = 36559
_MOST_EVENTS = 65535


class EcfArray:
    """An HDF5 data set of events whose chunks are unpacked here."""

    dtype = EVENT

    def __init__(self, dataset: Any, position: int) -> None:
        """`position` is ECF's among the data set's filters."""
        self._skipped = 1 << position
        self._dataset, self.shape = dataset, dataset.shape

    def __getitem__(self, rows: slice) -> NDArray:
        start, stop, _ = rows.indices(self.shape[0])
        (length,) = self._dataset.chunks
        first = start - start % length
        events = joined(self._chunk(at, length) for at in range(first, stop, length))
        return events[start - first : stop - first]

    def _chunk(self, start: int, length: int) -> NDArray:
        mask, stored = self._dataset.id.read_direct_chunk((start,))
        if mask & self._skipped:  # The filter is optional, and HDF5 reads such a chunk without it.
            return copy_events(self._dataset[start : start + length])
        header = int.from_bytes(stored[:4], "little")
        count, needed = header >> 2, min(length, self.shape[0] - start)
        if not needed <= count <= _MOST_EVENTS:
            raise ValueError(f"an ECF chunk has {count} events, not {needed}")
        events = np.empty(count, EVENT)
        _unpack(np.frombuffer(stored, np.uint8), header & 3, events)
        return events[:needed]


@compiled
def _number(data: NDArray, at: int, size: int) -> int:
    if at + size > len(data):
        raise ValueError("an ECF chunk ends early")
    value = 0
    for index in range(size):
        value |= int(data[np.uint64(at + index)]) << 8 * index
    return value


@compiled
def _runs(data: NDArray, at: int, size: int, bits: int, values: NDArray) -> int:
    """Decode run lengths into `values`, and give the position after them.

    Each word is a value above a count of `bits` bits. A full count means that a longer one follows.
    """
    done, full = 0, (1 << bits) - 1
    while done < len(values):
        word = _number(data, at, size)
        count, at = word & full, at + size
        if count == full:
            count, at = _number(data, at, 2), at + 2
        values[done : done + count] = word >> bits
        done += count
    return at


@compiled
def _times(data: NDArray, times: NDArray) -> int:
    """Decode the times, and give the position after them.

    Each byte is a step above a count. A step of 15 instead marks four bits of a longer step.
    """
    time, at, done, shift = _number(data, 4, 8), 12, 0, 0
    while done < len(times):
        byte = _number(data, at, 1)
        step, count, at = byte >> 4, byte & 15, at + 1
        if step == 15:
            time, shift = time + (count << min(shift, 60)), shift + 4
            continue
        if count == 15:
            count, at = _number(data, at, 2), at + 2
        time, shift = time + step, 0
        for index in range(done, min(done + count, len(times))):
            times[index] = time
        done += count
    return at


@compiled
def _packed(data: NDArray, at: int, size: int, events: NDArray) -> None:
    """Decode pixels that are packed four to three words of `size` bytes.

    Each is x above p, with y on top if it fits.
    """
    quarter = 2 * size
    for first in range(0, len(events), 4):
        a, b, c = (
            _number(data, at, size),
            _number(data, at + size, size),
            _number(data, at + 2 * size, size),
        )
        values = (
            a >> quarter,
            a & (1 << quarter) - 1 | b >> 2 * quarter << quarter,
            b & (1 << 2 * quarter) - 1 | c >> 3 * quarter << 2 * quarter,
            c & (1 << 3 * quarter) - 1,
        )
        at += 3 * size
        for index in range(min(4, len(events) - first)):
            event, value = events[first + index], values[index]
            event.x, event.p = value >> 1 & 0x7FF, value & 1
            if size == 4:
                event.y = value >> 12 & 0x7FF


@compiled
def _unpack(data: NDArray, packing: int, events: NDArray) -> None:
    at = _times(data, events["t"])
    if packing & 2:
        _packed(data, at, 4, events)
        return
    at = _runs(data, at, 2, 5, events["y"])
    if packing & 1:
        _packed(data, at, 2, events)
        return
    done = 0
    while done < len(events):
        # An x, above a mask of the five pixels after it.
        word = _number(data, at, 2)
        at += 2
        for offset in range(6):
            if (word | 32) >> 5 - offset & 1 and done < len(events):
                events[done].x = (word >> 5) + offset
                done += 1
    _runs(data, at, 1, 7, events["p"])

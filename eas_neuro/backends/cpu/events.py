"""Spikes as a list of events, which is how the layers read them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.arrays import pad_channels
from eas_neuro.backends.cpu.simd import LANES, bits, kernel, load, store

# For each byte, the places of its set bits, and their number.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_PLACES = np.ascontiguousarray(np.argsort(1 - _BITS, axis=1, kind="stable"), np.uint32)
_COUNTS = _BITS.sum(1, dtype=np.uint8)


class Events(NamedTuple):
    """Spikes in the order of steps, rows and columns. A sum of n spikes is listed n times.

    An event is `column * channels + channel`, with the channels padded to whole vectors.
    Those of pixel i are `events[starts[i]:starts[i + 1]]`.
    """

    events: NDArray[np.uint32]
    starts: NDArray[np.int64]
    height: int
    width: int


def list_events(x: NDArray[np.uint8]) -> Events:
    x = pad_channels(x)
    steps, height, width, _ = x.shape
    total, peak = _survey(x.ravel())
    events, starts = (
        np.empty(total + LANES, np.uint32),
        np.empty(steps * height * width + 1, np.int64),
    )
    _list(x, peak, events, starts)
    return Events(events, starts, height, width)


@kernel
def _survey(x: NDArray) -> tuple[int, np.uint8]:
    """The sum and the greatest value. Subtotals of 32 bits make the sum fast."""
    total, peak = 0, np.uint8(0)
    for start in range(0, len(x), 1 << 16):
        part, subtotal = x[start : start + (1 << 16)], np.uint32(0)
        for index in range(len(part)):
            subtotal = np.uint32(subtotal + part[index])
            peak = max(peak, part[index])
        total += subtotal
    return total, peak


@kernel
def _list(x: NDArray, peak: int, events: NDArray, starts: NDArray) -> None:
    steps, height, width, channels = x.shape
    count = pixel = 0
    for _ in range(steps * height):
        for column in range(width):
            starts[pixel] = count
            level, more = 0, 1
            while more:
                more = 0
                for channel in range(0, channels, LANES):
                    values = load(x, pixel * channels + channel, LANES)
                    spiking = bits(values > level)
                    if peak > 1:
                        more |= bits(values > level + 1)
                    # Eight places are always written, and the count keeps the true ones: no branch.
                    for half in (0, 8):
                        byte = np.uint8(spiking >> half)
                        first = column * channels + channel + half
                        store(events, count, load(_PLACES, 8 * byte, 8) + first)
                        count += _COUNTS[byte]
                level += 1
            pixel += 1
    starts[pixel] = count

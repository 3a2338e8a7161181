"""Turning a window's events into bins of shape [Tm, C, H, W].

Sums are of integers and no library function rounds, so every machine gives the same bits.
"""

import math
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.columns import LATEST_TIME
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.timeline import between
from eas_neuro.jit import compiled
from eas_neuro.limits import MAX_BIN_VALUES

# The length of each histogram in 1Mpx as RVT prepares it. A model with Tl > 1 reads those.
HISTOGRAM_US = 50_000
_DECAY_STRIDE = 4096


def window_start(end: int, settings: InputSpec) -> int:
    """The first microsecond of the window that ends just before `end`."""
    if settings.Tl > 1:
        return end - settings.Tm * HISTOGRAM_US
    return end + settings.window * 1000 if settings.window else -LATEST_TIME


def bin_events(events: NDArray, end: int, sensor: Sensor, settings: InputSpec) -> NDArray:
    """Bin the sorted events, all within the sensor, of the window that ends at `end`."""
    shape = (settings.Tm, settings.in_dim, sensor.height, sensor.width)
    if math.prod(shape) > MAX_BIN_VALUES:
        raise UserError(
            f"{settings.Tm} bins of a {sensor} sensor hold {math.prod(shape):,} values, and the "
            f"limit is {MAX_BIN_VALUES:,}. Check the sensor's size, or lower Tm."
        )
    bins = np.zeros(shape, np.float32)
    if not len(events):
        return bins
    start, length = _binned_span(events, end, settings)
    fixed = settings.binning == "fixed"
    if settings.aggregation == "voxel_grid":
        if length:
            shares = np.zeros(shape, np.int64)
            _share(events, start, length, fixed, shares)
            np.divide(shares, length, out=bins)
    elif settings.aggregation == "timesurface":
        latest = np.zeros(shape[1:], np.int64)
        decay = _decay_tables(tau=10_000 if settings.data_name == "n-caltech" else 50_000)
        edges = [_edge(start, length, fixed, n, settings.Tm) for n in range(settings.Tm + 1)]
        spans = pairwise(edges) if edges[-1] > start else ()
        for (low, high), surface in zip(spans, bins, strict=False):
            _fade(between(events, low, high), high, latest, *decay, surface)
    else:
        _count(events, start, length, fixed, settings.aggregation == "voxel_cube", bins)
    return bins


def _binned_span(events: NDArray, end: int, settings: InputSpec) -> tuple[int, int]:
    """The start and the length of the time that the bins divide."""
    fixed = settings.binning == "fixed"
    if settings.Tl > 1 or (fixed and settings.window):
        start = window_start(end, settings)
        return start, end - start
    first, last = int(events[0]["t"]), int(events[-1]["t"])
    return first, last - first + fixed


@compiled
def _edge(start: int, length: int, fixed: bool, index: int, count: int) -> int:
    """The first microsecond of one of `count` bins."""
    # Stretched bins round their width down, which leaves out the last events, as the authors do.
    return start + (-(-index * length // count) if fixed else index * (length // count))


@compiled
def _count(
    events: NDArray, first: int, length: int, fixed: bool, in_halves: bool, bins: NDArray
) -> None:
    """Count each event in the bin whose edges it lies between."""
    end = first
    for index in range(len(bins)):
        start, end = end, _edge(first, length, fixed, index + 1, len(bins))
        middle = (start + end + 1) // 2 if in_halves else end
        # A voxel cube's channel is the authors' (p + 1) * (half + 1) - 1.
        _add_ones(events[_search(events, start) : _search(events, middle)], 0, 1, bins[index])
        _add_ones(events[_search(events, middle) : _search(events, end)], 1, 2, bins[index])


@compiled
def _search(events: NDArray, time: int) -> int:
    """How many of the sorted events come before this time."""
    low, high = 0, len(events)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if events[middle].t < time else (low, middle)
    return low


@compiled
def _add_ones(events: NDArray, off_channel: int, channels_apart: int, counts: NDArray) -> None:
    for index in range(len(events)):
        event = events[index]
        counts[np.uint32(off_channel + channels_apart * event.p), event.y, event.x] += np.float32(1)


@compiled
def _share(events: NDArray, first: int, span: int, keep_all: bool, shares: NDArray) -> None:
    """Split each event's sign between its two nearest bins, in parts of 1 / span.

    The authors drop the part that falls after the last bin. `keep_all` leaves it in that bin.
    """
    count = len(shares)
    for event in events:
        index, beyond = divmod((event.t - first) * count, span)
        sign = 2 * np.int64(event.p) - 1
        if index < count:
            shares[index, 0, event.y, event.x] += sign * (span - beyond)
        if index + 1 < count or keep_all:
            shares[min(index + 1, count - 1), 0, event.y, event.x] += sign * beyond


@cache
def _decay_tables(tau: int) -> tuple[NDArray, NDArray]:
    """exp(-age / tau) as coarse[age // stride] * fine[age % stride], until float32 ends."""
    step = 1 - (1 - (1 - 1 / (3 * tau)) / (2 * tau)) / tau
    fine = np.cumprod([1.0] + [step] * _DECAY_STRIDE)
    return np.cumprod([1.0] + [fine[-1]] * (87 * tau // _DECAY_STRIDE)), fine


@compiled
def _fade(
    events: NDArray, end: int, latest: NDArray, coarse: NDArray, fine: NDArray, surface: NDArray
) -> None:
    """Note these events' times in `latest`, and draw how each pixel has faded by `end`."""
    for event in events:
        latest[event.p, event.y, event.x] = event.t
    values = surface.ravel()
    for pixel, time in enumerate(latest.ravel()):
        strides, rest = divmod(end - time, _DECAY_STRIDE)
        if 0 <= strides < len(coarse):
            values[pixel] = coarse[strides] * fine[rest]

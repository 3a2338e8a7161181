"""A window's events as bins [Tm, C, H, W] at the sensor's size.

Sums are of integers and no library function rounds, so every machine gives the same bits.
"""

from functools import cache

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
    if settings.Tl > 1:
        return end - settings.Tm * HISTOGRAM_US
    return end + settings.window * 1000 if settings.window else -LATEST_TIME


def bin_events(events: NDArray, end: int, sensor: Sensor, settings: InputSpec) -> NDArray:
    """Bin the sorted events, all within the sensor, of the window that ends at `end`."""
    shape = (settings.Tm, settings.in_dim, sensor.height, sensor.width)
    if np.prod(shape) > MAX_BIN_VALUES:
        raise UserError(
            f"{settings.Tm} bins of a {sensor} sensor hold {np.prod(shape):,} values, and the "
            f"limit is {MAX_BIN_VALUES:,}. Check the sensor's size, or lower Tm."
        )
    bins = np.zeros(shape, np.float32)
    if not len(events):
        return bins
    first, last = int(events[0]["t"]), int(events[-1]["t"])
    if settings.Tl > 1 or (settings.window and settings.binning == "fixed"):
        first, last = window_start(end, settings), end
    if settings.aggregation == "voxel_grid":
        if last > first:
            shares = np.zeros(shape, np.int64)
            _share(events, first, last - first, shares)
            np.divide(shares, last - first, out=bins)
        return bins
    # The division leaves the last few events outside every bin, as in the authors' code.
    width = (last - first) // settings.Tm
    if width == 0:
        return bins
    starts = range(first, first + settings.Tm * width, width)
    if settings.aggregation == "timesurface":
        latest = np.zeros(shape[1:], np.int64)
        decay = _decay_tables(tau=10_000 if settings.data_name == "n-caltech" else 50_000)
        for start, surface in zip(starts, bins, strict=True):
            _fade(between(events, start, start + width), start + width, latest, *decay, surface)
    elif settings.aggregation == "voxel_cube":
        for start, cube in zip(starts, bins, strict=True):
            # The authors' channel is (p + 1) * (half + 1) - 1: 0 and 1, then 1 and 3.
            middle = start + (width + 1) // 2
            _count(between(events, start, middle), cube, 0, 1)
            _count(between(events, middle, start + width), cube, 1, 3)
    else:
        for start, counts in zip(starts, bins, strict=True):
            _count(between(events, start, start + width), counts, 0, 1)
    return bins


@compiled
def _count(events: NDArray, counts: NDArray, off_channel: int, on_channel: int) -> None:
    for event in events:
        counts[off_channel + (on_channel - off_channel) * event.p, event.y, event.x] += 1


@compiled
def _share(events: NDArray, first: int, span: int, shares: NDArray) -> None:
    """Split each event's sign between its two nearest bins, in parts of 1 / span."""
    count = len(shares)
    for event in events:
        index, beyond = divmod((event.t - first) * count, span)
        sign = 2 * np.int64(event.p) - 1
        if index < count:
            shares[index, 0, event.y, event.x] += sign * (span - beyond)
        if index + 1 < count:
            shares[index + 1, 0, event.y, event.x] += sign * beyond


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
    for event in events:
        latest[event.p, event.y, event.x] = event.t
    values = surface.ravel()
    for pixel, time in enumerate(latest.ravel()):
        strides, rest = divmod(end - time, _DECAY_STRIDE)
        if 0 <= strides < len(coarse):
            values[pixel] = coarse[strides] * fine[rest]

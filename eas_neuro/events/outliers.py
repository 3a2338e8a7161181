"""Events that are off the sensor, or far from all others in time. Cameras make a few."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.jit import compiled

# A gap sets outliers apart when this many events would fill it, at the density beside it.
_GAP_EVENTS = 50
_NEIGHBOURS = 8


class Dropped(NamedTuple):
    """How many events were left out, by cause.

    Attributes:
        late: Events of a live stream that came after their window had closed.
        off_sensor: Events whose pixel is not on the sensor.
        mistimed: Events far from all others in time.
    """

    late: int = 0
    off_sensor: int = 0
    mistimed: int = 0


def most_strays(total: int) -> int:
    """How many of `total` events may be outliers, where nothing states what is right."""
    return max(total // 1000, min(total // 10, 10))


def edge(values: NDArray, counts: NDArray, outliers: int, gap: int) -> int:
    """Where the bulk of some events ends along one axis.

    `values` are sorted, and `counts` says how many events have each. Up to `outliers` events do not
    count, if they lie beyond a gap that is wider than `gap`.
    """
    beyond, gaps = counts[::-1].cumsum()[::-1][1:], abs(np.diff(values))
    for index in np.flatnonzero((beyond <= outliers) & (gaps > gap)).tolist():
        near = max(index - _NEIGHBOURS, 0)
        density = counts[near : index + 1].sum() / (abs(values[index] - values[near]) + 1)
        if density * gaps[index] >= _GAP_EVENTS:
            return int(values[index])
    return int(values[-1])


def check_few_off(off: int, total: int, sensor: Sensor, allowed: int = 100) -> None:
    """Refuse more than one event in 20 off the sensor, once there are more than `allowed`."""
    if off > max(total // 20, allowed):
        raise wrong_axes(off, total, sensor)


def wrong_axes(off: int, total: int, sensor: Sensor) -> UserError:
    """The error for a recording with too many events off its sensor."""
    return UserError(
        f"{off:,} of {total:,} events are off the {sensor} sensor, so its size or the axes must be "
        "wrong. Check the size (--sensor), or give --swap-xy if x is the row."
    )


def on_sensor(events: NDArray, sensor: Sensor) -> NDArray:
    """Drop, in place, the events that are off the sensor."""
    return events[: _compact(events, *sensor)]


@compiled
def _compact(events: NDArray, width: int, height: int) -> int:
    count = 0
    for index in range(len(events)):
        if events[index].x < width and events[index].y < height:
            if count < index:
                events[count] = events[index]
            count += 1
    return count

"""How events, boxes and sensors are held in memory."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.spec import InputSpec
from eas_neuro.limits import MAX_SENSOR_SIDE

# Times are in microseconds. Polarity is 0 for darker and 1 for brighter.
EVENT = np.dtype([("t", "<i8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")])
# Prophesee's fields. x and y are the top left corner.
BOX = np.dtype(
    [
        ("t", "<i8"),
        ("x", "<f4"),
        ("y", "<f4"),
        ("w", "<f4"),
        ("h", "<f4"),
        ("class_id", "<u4"),
        ("track_id", "<u4"),
        ("class_confidence", "<f4"),
    ]
)
# The class of a whole window: a sample's label, or a classifier's prediction.
CLASS = np.dtype([("t", "<i8"), ("class_id", "<u4"), ("class_confidence", "<f4")])


class Sensor(NamedTuple):
    """A camera's size in pixels. It prints as WIDTHxHEIGHT."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


GEN1_SENSOR = Sensor(304, 240)
GEN4_SENSOR = Sensor(1280, 720)
CALTECH_SENSOR = Sensor(240, 180)


def trained_sensor(spec: InputSpec) -> Sensor | None:
    """The sensor that a model was trained for, if its input specification records or implies it."""
    size = spec.sensor or spec.implied_sensor
    return Sensor(*size) if size else None


def parse_sensor(size: str | tuple[int, int]) -> Sensor:
    """Check a sensor's size.

    Args:
        size: Text such as "304x240", or a width and a height.

    Raises:
        UserError: If it is not two whole numbers within the limits.
    """
    if isinstance(size, Sensor) and 1 <= min(size) <= max(size) <= MAX_SENSOR_SIDE:
        return size
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7,]\s*(\d{1,9})\s*", text)
    if not match:
        raise UserError(f"A sensor's size is WIDTHxHEIGHT, such as 304x240, not '{text:.40}'.")
    sensor = Sensor(*map(int, match.groups()))
    if min(sensor) < 1 or max(sensor) > MAX_SENSOR_SIDE:
        raise UserError(f"A sensor's sides are from 1 to {MAX_SENSOR_SIDE} pixels, not {sensor}.")
    return sensor


def orient(sides: tuple[int, int], x: NDArray, y: NDArray, given: Sensor | None) -> Sensor:
    """Settle a size whose order is in doubt.

    The order is the user's, if the `given` size has these sides. Otherwise it is landscape, unless
    more of these pixels fit it upright.
    """
    wide, tall = Sensor(max(sides), min(sides)), Sensor(min(sides), max(sides))
    if given and given in (wide, tall):
        return given
    return min(wide, tall, key=lambda size: np.count_nonzero((x >= size[0]) | (y >= size[1])))


def swap_axes(events: NDArray) -> NDArray:
    """Exchange x and y, in place."""
    events["x"], events["y"] = events["y"].copy(), events["x"].copy()
    return events


def joined(chunks: Iterable[NDArray]) -> NDArray:
    """Concatenate `EVENT` arrays. It copies bytes, since NumPy copies records a field at a time."""
    pieces = [chunk.view(np.uint8) for chunk in chunks]
    return np.concatenate([np.empty(0, np.uint8), *pieces]).view(EVENT)

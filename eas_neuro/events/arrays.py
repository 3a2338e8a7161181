"""How events, boxes and sensors are held in memory."""

import re
from typing import NamedTuple

import numpy as np

from eas_neuro.errors import UserError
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


class Sensor(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


GEN1_SENSOR = Sensor(304, 240)
GEN4_SENSOR = Sensor(1280, 720)


def parse_sensor(size: str | tuple[int, int]) -> Sensor:
    """Check a sensor's size, given as "WIDTHxHEIGHT" or as a pair."""
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7,]\s*(\d{1,9})\s*", text)
    if not match:
        raise UserError(f"A sensor's size is WIDTHxHEIGHT, such as 304x240, not '{text:.40}'.")
    sensor = Sensor(*map(int, match.groups()))
    if min(sensor) < 1 or max(sensor) > MAX_SENSOR_SIDE:
        raise UserError(f"A sensor's sides are from 1 to {MAX_SENSOR_SIDE} pixels, not {sensor}.")
    return sensor

"""Reading and cropping labels in Prophesee's fields."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import BOX, Sensor
from eas_neuro.events.columns import LATEST_TIME
from eas_neuro.limits import MAX_CLASSES

_OLD_NAMES = {"ts": "t", "confidence": "class_confidence"}
_FAR = 10**6
_RANGES = {
    "t": (0, LATEST_TIME),
    "x": (-_FAR, _FAR),
    "y": (-_FAR, _FAR),
    "w": (0, _FAR),
    "h": (0, _FAR),
    "class_id": (0, MAX_CLASSES - 1),
}


def to_labels(stored: NDArray) -> NDArray:
    """Convert a file's array, under new field names or old, keeping its order."""
    names = {_OLD_NAMES.get(name, name): name for name in stored.dtype.names or ()}
    if missing := [name for name in _RANGES if name not in names]:
        raise UserError(f"It lacks Prophesee's label fields: {', '.join(missing)}.")
    labels = np.zeros(stored.size, BOX)
    labels["class_confidence"] = 1
    for name in (name for name in BOX.fields or () if name in names):
        values = stored[names[name]].reshape(-1)
        if values.dtype.kind not in "iuf" or len(values) != len(labels):
            raise UserError(f"Its field {name} does not hold one number a label.")
        if name in _RANGES:
            lowest, highest = _RANGES[name]
            if len(wrong := values[~((values >= lowest) & (values <= highest))]):
                raise UserError(f"A label's {name} is {wrong[0]}, not from {lowest} to {highest}.")
        labels[name] = values
    return labels


def crop(labels: NDArray, sensor: Sensor) -> NDArray:
    """Cut labels at the last row and column, as the authors do. Some are left with no area."""
    cropped = labels.copy()
    for corner, side, size in zip("xy", "wh", sensor, strict=True):
        cropped[corner] = np.clip(labels[corner], 0, size - 1)
        cropped[side] = np.clip(labels[corner] + labels[side], 0, size - 1) - cropped[corner]
    return cropped


def with_area(labels: NDArray) -> NDArray:
    """The labels that have both a width and a height."""
    return labels[(labels["w"] > 0) & (labels["h"] > 0)]


def off_sensor(labels: NDArray, sensor: Sensor) -> NDArray:
    """Which labels do not touch the sensor."""
    x, y, w, h = (labels[name] for name in "xywh")
    return (x >= sensor.width) | (y >= sensor.height) | (x + w < 0) | (y + h < 0)

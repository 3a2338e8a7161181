"""Checking what a user's `decode` function returns, and turning it into boxes on the sensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events import BOX

_EXPECTED = (
    "decode must return an array of [boxes, 6]: left, top, right and bottom in the network's input "
    "pixels, the score and the class."
)


def as_boxes(found: Any, time: int, scale: float, classes: int) -> NDArray:
    """Give `BOX` records in the sensor's pixels, with the best first.

    Args:
        found: Rows of left, top, right, bottom, score and class. torchvision's dictionary of
            `boxes`, `scores` and `labels` serves too, as do records with Prophesee's fields.
        time: The window's end.
        scale: The network's input pixels for each pixel of the sensor.
        classes: How many classes there may be.
    """
    try:
        rows = _rows(found)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{_EXPECTED} It returned {type(found).__name__}: {error}") from error
    left, top, right, bottom, scores, class_ids = rows[np.argsort(-rows[:, 4], kind="stable")].T
    if not np.isfinite(rows).all() or (right < left).any() or (bottom < top).any():
        raise UserError(f"{_EXPECTED} One of its boxes is not finite, or ends before it starts.")
    if len(wrong := class_ids[(class_ids % 1 != 0) | (class_ids < 0) | (class_ids >= classes)]):
        raise UserError(
            f"{_EXPECTED} It gave the class {wrong[0]:g}, and classes are from 0 to {classes - 1}."
        )
    boxes = np.zeros(len(rows), BOX)
    boxes["t"], boxes["class_id"], boxes["class_confidence"] = time, class_ids, scores
    boxes["x"], boxes["y"] = left / scale, top / scale
    boxes["w"], boxes["h"] = (right - left) / scale, (bottom - top) / scale
    return boxes


def _rows(found: Any) -> NDArray:
    if isinstance(found, list | tuple) and len(found) == 1 and isinstance(found[0], Mapping):
        (found,) = found  # torchvision gives a list, with an entry for each image of the batch.
    if isinstance(found, Mapping):
        corners = np.asarray(found["boxes"]).reshape(-1, 4)
        found = np.column_stack([corners, np.asarray(found["scores"]), np.asarray(found["labels"])])
    elif isinstance(found, np.ndarray) and found.dtype.names:
        x, y, w, h = (found[field] for field in "xywh")
        found = np.column_stack([x, y, x + w, y + h, found["class_confidence"], found["class_id"]])
    rows = np.asarray(found).astype(np.float64)
    if rows.size and (rows.shape[-1:] != (6,) or rows.shape[:-2] not in ((), (1,))):
        raise ValueError(f"its shape is {list(rows.shape)}.")
    return rows.reshape(-1, 6)

"""Placing the tags of boxes on a picture, so that no tag covers another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_LONGEST_NAME = 24


def tag_text(name: str, confidence: float | None = None) -> str:
    """A class's name on one short line, with a prediction's confidence."""
    name = " ".join(name.split())[:_LONGEST_NAME]
    return name if confidence is None else f"{name} · {confidence:.0%}"


def box_corners(boxes: NDArray, sensor: Sequence[int]) -> NDArray:
    """Each box's left, top, right and bottom, as shares of the picture."""
    x, y, w, h = (boxes[field] for field in "xywh")
    return (np.stack([x, y, x + w, y + h], 1) / np.tile(sensor, 2)).clip(0, 1)


def place_tags(corners: NDArray, sizes: Sequence[tuple[float, float]]) -> list[NDArray | None]:
    """Give each box's tag the first place around the box that no earlier tag has taken.

    Args:
        corners: What `box_corners` gives, with the most important box first.
        sizes: Each tag's width and height, as shares of the picture.

    Returns:
        Each tag's left, top, right and bottom, or None if there is no room for it.
    """
    placed: list[NDArray | None] = []
    taken = np.empty((0, 4))
    for (left, top, right, bottom), (width, height) in zip(corners, sizes, strict=True):
        above, beside = top - height, right - width
        starts = [(left, above), (beside, bottom), (left, top), (beside, bottom - height)]
        inside = np.clip(starts, 0, np.maximum((1 - width, 1 - height), 0))
        places = np.hstack([inside, inside + np.array([width, height])])[:, None]
        meets = ((places[..., :2] < taken[:, 2:]) & (taken[:, :2] < places[..., 2:])).all(2).any(1)
        placed.append(None if meets.all() else places[meets.argmin(), 0])
        if placed[-1] is not None:
            taken = np.vstack([taken, placed[-1]])
    return placed

"""Choosing boxes among the network's rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import BOX
from eas_neuro.jit import compiled

# A side is an exponential, which a flash of events can overflow.
_LONGEST_SIDE = 1e6


def to_boxes(rows: NDArray, time: int, scale: float, min_score: float, overlap: float) -> NDArray:
    """Rows of cx, cy, w, h, objectness and classes, as boxes on the sensor with the best first.

    `scale` is the network's input pixels for each pixel of the sensor. A box that overlaps a better
    one of its class by an IoU above `overlap` is suppressed.
    """
    rows = np.ascontiguousarray(rows, np.float32)
    boxes = np.zeros(len(rows), BOX)
    boxes = boxes[: _choose(rows, np.float32(min_score), time, boxes)]
    order = np.argsort(-boxes["class_confidence"], kind="stable")
    kept = np.zeros(len(boxes), BOX)
    return kept[: _suppress(boxes, order, overlap, np.float32(scale), kept)].copy()


@compiled
def _choose(rows: NDArray, threshold: float, time: int, boxes: NDArray) -> int:
    """Write the rows whose score reaches the threshold as boxes, and give their number."""
    count, two, longest = 0, np.float32(2), np.float32(_LONGEST_SIDE)
    for row in rows:
        # A score cannot exceed its objectness, and most rows fail on that alone.
        if row[4] < threshold:
            continue
        best = 0
        for other in range(1, len(row) - 5):
            best = other if row[5 + other] > row[5 + best] else best
        score = row[4] * row[5 + best]
        if score >= threshold:
            box = boxes[count]
            box.t, box.class_id, box.class_confidence = time, best, score
            box.w, box.h = min(row[2], longest), min(row[3], longest)
            box.x, box.y = row[0] - box.w / two, row[1] - box.h / two
            count += 1
    return count


@compiled
def _suppress(boxes: NDArray, order: NDArray, overlap: float, scale: float, kept: NDArray) -> int:
    """Keep each box unless an earlier kept one of its class overlaps it by more than `overlap`.

    The kept boxes are divided by `scale`. It gives their number.
    """
    count = 0
    for index in order:
        box = boxes[index]
        for earlier in kept[:count]:
            if earlier.class_id == box.class_id and _overlaps(earlier, box, overlap):
                break
        else:
            kept[count] = box
            count += 1
    for box in kept[:count]:
        box.x, box.y, box.w, box.h = box.x / scale, box.y / scale, box.w / scale, box.h / scale
    return count


@compiled
def _overlaps(a: Any, b: Any, overlap: float) -> bool:
    width = min(a.x + a.w, b.x + b.w) - max(a.x, b.x)
    height = min(a.y + a.h, b.y + b.h) - max(a.y, b.y)
    shared = max(width, 0) * max(height, 0)
    return shared > overlap * (a.w * a.h + b.w * b.h - shared)

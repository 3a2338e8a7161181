"""Choosing boxes among the network's rows."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import BOX, Sensor, letterbox_scale
from eas_neuro.jit import compiled
from eas_neuro.settings import Settings

# A side is an exponential, which a flash of events can overflow.
_LONGEST_SIDE = 1e6


def to_boxes(rows: NDArray, time: int, sensor: Sensor, settings: Settings) -> NDArray:
    """Rows of cx, cy, w, h, objectness and classes, as boxes on the sensor with the best first."""
    rows = np.asarray(rows, np.float32)
    # A score cannot exceed its objectness, and most rows fail on that alone.
    rows = rows[rows[:, 4] >= settings.test_conf]
    scores = rows[:, 4] * rows[:, 5:].max(axis=1)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= settings.test_conf)]
    rows, scores = rows[order], scores[order]
    classes = rows[:, 5:].argmax(axis=1)
    sides = np.minimum(rows[:, 2:4], np.float32(_LONGEST_SIDE))
    corners = rows[:, :2] - sides / 2
    kept = _suppress(np.hstack([corners, corners + sides]), classes, settings.nmsthre)

    scale = letterbox_scale(sensor, settings)
    boxes = np.zeros(np.count_nonzero(kept), BOX)
    boxes["t"], boxes["class_id"], boxes["class_confidence"] = time, classes[kept], scores[kept]
    boxes["x"], boxes["y"] = corners[kept].T / scale
    boxes["w"], boxes["h"] = sides[kept].T / scale
    return boxes


@compiled
def _suppress(edges: NDArray, classes: NDArray, overlap: float) -> NDArray:
    """Keep each box unless an earlier kept one of its class overlaps it by more than `overlap`."""
    kept = np.ones(len(edges), np.bool_)
    areas = (edges[:, 2] - edges[:, 0]) * (edges[:, 3] - edges[:, 1])
    for best in range(len(edges)):
        if not kept[best]:
            continue
        for other in range(best + 1, len(edges)):
            if kept[other] and classes[other] == classes[best]:
                width = min(edges[best, 2], edges[other, 2]) - max(edges[best, 0], edges[other, 0])
                height = min(edges[best, 3], edges[other, 3]) - max(edges[best, 1], edges[other, 1])
                shared = max(width, 0) * max(height, 0)
                kept[other] = shared <= overlap * (areas[best] + areas[other] - shared)
    return kept

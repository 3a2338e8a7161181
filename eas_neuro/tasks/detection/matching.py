"""Pairing two models' detections in one window."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from eas_neuro.events import Frame
from eas_neuro.tasks.detection.precision import iou

OUTCOMES = ("lost", "gained", "same")
MATCH_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Matched:
    """`boxes` by outcome. With labels, `correct` counts those that each or both models found."""

    frame: Frame
    boxes: dict[str, NDArray]
    correct: Counter[str] | None

    @property
    def weight(self) -> float:
        """The more confident the unpaired detections, the worse the window."""
        return float(sum(self.boxes[each]["class_confidence"].sum() for each in ("lost", "gained")))


def match_window(frame: Frame, a: NDArray, b: NDArray) -> Matched:
    ours, theirs = paired(a, b)
    boxes = {"lost": a[~ours], "gained": b[~theirs], "same": a[ours]}
    if frame.labels is None:
        return Matched(frame, boxes, None)
    by_a, by_b = (paired(frame.labels, found)[0] for found in (a, b))
    counts = (int(each.sum()) for each in (by_a & ~by_b, by_b & ~by_a, by_a & by_b))
    return Matched(frame, boxes, Counter(dict(zip(OUTCOMES, counts, strict=True))))


def paired(a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
    """Which boxes of each are in a pair. The pairs are the most, and then the closest."""
    overlaps = iou(a, b)
    close = overlaps >= MATCH_IOU
    rows, columns = linear_sum_assignment(close * (len(a) + overlaps), maximize=True)
    kept = close[rows, columns]
    return np.isin(np.arange(len(a)), rows[kept]), np.isin(np.arange(len(b)), columns[kept])

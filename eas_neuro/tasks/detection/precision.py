"""COCO's matching and average precision, in a few bytes for each box.

The COCO libraries need every box as a dictionary first, which takes gigabytes on a driving set.
"""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.jit import compiled

# Bit i of `hits` says that the box found a label at the i-th IoU threshold.
MATCH = np.dtype([("score", "<f4"), ("class_id", "<u2"), ("hits", "<u2")])

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_BOXES_PER_CLASS = 100


def match(labels: NDArray, boxes: NDArray) -> NDArray:
    """Match one window's boxes to its labels, and give a `MATCH` for each box that counts."""
    boxes = boxes[np.lexsort((-boxes["class_confidence"], boxes["class_id"]))]
    rank = np.arange(len(boxes)) - np.searchsorted(boxes["class_id"], boxes["class_id"])
    boxes = boxes[rank < _MAX_BOXES_PER_CLASS]
    matches = np.empty(len(boxes), MATCH)
    matches["score"], matches["class_id"] = boxes["class_confidence"], boxes["class_id"]
    matches["hits"] = _assign(iou(boxes, labels), _IOU_THRESHOLDS)
    return matches


def average_precision(matches: NDArray, labels: int) -> NDArray:
    """One class's AP at each IoU threshold, from 0.5 to 0.95."""
    hits = matches["hits"][np.argsort(-matches["score"], kind="stable")]
    averages = np.empty(len(_IOU_THRESHOLDS))
    for bit in range(len(averages)):
        # Precision peaks only at a true positive, so the false ones need no entry.
        ranks = np.flatnonzero(hits & (1 << bit)) + 1
        found = np.arange(1, len(ranks) + 1)
        envelope = np.maximum.accumulate((found / ranks)[::-1])[::-1]
        averages[bit] = np.append(envelope, 0)[np.searchsorted(found / labels, _RECALLS)].mean()
    return averages


def iou(boxes: NDArray, labels: NDArray, any_class: bool = False) -> NDArray:
    """The intersection over union of each box with each label.

    [boxes, labels], and 0 where their classes differ unless `any_class` will do.
    """
    x, y, w, h = (boxes[field].astype(float)[:, None] for field in "xywh")
    left, top, width, height = (labels[field].astype(float) for field in "xywh")
    across = np.minimum(x + w, left + width) - np.maximum(x, left)
    down = np.minimum(y + h, top + height) - np.maximum(y, top)
    alike = any_class or boxes["class_id"][:, None] == labels["class_id"]
    meet = (across > 0) & (down > 0) & alike
    shared = across * down
    return np.divide(shared, w * h + width * height - shared, np.zeros_like(shared), where=meet)


@compiled
def _assign(ious: NDArray, thresholds: NDArray) -> NDArray:
    """Match boxes to labels at each IoU threshold, and give each box's hits as bits.

    Each box in turn takes the free label that it overlaps most, or the last of equals.
    """
    hits = np.zeros(len(ious), np.uint16)
    for bit, threshold in enumerate(thresholds):
        free = np.ones(ious.shape[1], np.bool_)
        for box in range(len(ious)):
            best, overlap = -1, threshold
            for label in range(len(free)):
                if free[label] and ious[box, label] >= overlap:
                    best, overlap = label, ious[box, label]
            if best >= 0:
                free[best] = False
                hits[box] |= 1 << bit
    return hits

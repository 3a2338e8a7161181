"""Pairing two sets of boxes in one window."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.tasks.detection.precision import iou

MATCH_IOU = 0.5


def paired(a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
    """Make as many pairs as possible, and of those the closest. Give a mask of each set's."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    overlaps = iou(a, b)
    close = overlaps >= MATCH_IOU
    rows, columns = linear_sum_assignment(close * (len(a) + overlaps), maximize=True)
    kept = close[rows, columns]
    return np.isin(np.arange(len(a)), rows[kept]), np.isin(np.arange(len(b)), columns[kept])

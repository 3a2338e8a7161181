"""What a sample of training windows shows: how large the objects are, and how dense the events."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import InputSpec, Sensor, Split, letterbox_scale
from eas_neuro.models.layers import STRIDES
from eas_neuro.settings import display

log = logging.getLogger(__name__)

LEAST_OBJECT = STRIDES[0]
"""In input pixels. An object under one cell of the finest grid is hardly ever found."""
_SURVEYED_WINDOWS, _COUNTED_WINDOWS = 200, 32
_SMALL_QUANTILE, _LARGE_QUANTILE = 0.1, 0.9


@dataclass(frozen=True)
class ObjectSizes:
    """The widths and heights of the boxes in a sample of a split, in the sensor's pixels."""

    sensor: Sensor
    widths: NDArray
    heights: NDArray

    @classmethod
    def of(cls, split: Split, spec: InputSpec) -> "ObjectSizes | None":
        """Survey a split. The result is None if its labels are not boxes, or there are none."""
        first = split.frame(0, spec).labels
        if first is None or not has_boxes(first):
            return None
        frames = (split.frame(index, spec) for index in split.spread(_SURVEYED_WINDOWS))
        labels = np.concatenate([frame.labels for frame in frames if frame.labels is not None])
        return cls(split.sensor, labels["w"], labels["h"]) if len(labels) else None

    @property
    def sides(self) -> NDArray:
        """The side of a square of each box's area."""
        return np.sqrt(self.widths * self.heights)

    @property
    def small(self) -> float:
        """The side that nine objects in ten exceed."""
        return max(float(np.quantile(self.sides, _SMALL_QUANTILE)), 1)

    def large_share(self, spec: InputSpec) -> float:
        """The share of the input's width or height within which nine objects in ten stay."""
        height, width = spec.input_size
        shares = np.maximum(self.widths / width, self.heights / height)
        return float(np.quantile(shares, _LARGE_QUANTILE)) * letterbox_scale(self.sensor, spec)

    def warn_if_too_small(self, spec: InputSpec) -> None:
        """Warn if shrinking to this input leaves over a tenth of the objects too small to find."""
        scale = letterbox_scale(self.sensor, spec)
        lost = np.mean((self.sides * scale < LEAST_OBJECT) & (self.sides >= LEAST_OBJECT))
        if lost > _SMALL_QUANTILE:
            log.warning(
                f"At an input_size of {display(spec.input_size)}, {lost:.0%} of the objects shrink "
                f"below {LEAST_OBJECT} pixels, which is too small to find. Give a larger "
                "input_size, and if need be a larger board or energy budget."
            )


def has_boxes(labels: NDArray) -> bool:
    """Whether these labels have a place and a size, and not only a class."""
    return "w" in (labels.dtype.names or ())


def clipped_shares(split: Split, spec: InputSpec, limits: tuple[int, ...]) -> list[float]:
    """For each limit, the share of the input's counts that it would clip, of those not zero."""
    bins = (split.frame(index, spec).bins() for index in split.spread(_COUNTED_WINDOWS))
    counts = np.concatenate([x[x > 0] for x in bins])
    return [np.count_nonzero(counts > limit) / max(len(counts), 1) for limit in limits]

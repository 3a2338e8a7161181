"""Checking a split's labels against their recordings.

Published sets hold a few odd labels, so a file is refused only when it is plainly off. The rest are
counted, and left out unless the paper's scores include them.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.datasets.labels import off_sensor

log = logging.getLogger(__name__)

Labels = Mapping[Path, NDArray]
# A mask over each file's labels, or over its label times.
Masks = Mapping[Path, NDArray]
# The times of a recording's first and last events.
Span = tuple[int, int]

_FILE_SHARE, _SPLIT_SHARE, _FEW = 0.2, 0.1, 2
# Gen1 as published has labels off the sensor, and some of its files hold little else.
_PUBLISHED_SHARE = 0.01
_CORNER_EVIDENCE = 10
# The paper's window, and the two before it that the loader tries.
_LOOK_BACK_US = 600_000
_UNITS = {"milliseconds": 1e3, "seconds": 1e6, "nanoseconds": 1e-3}
# Label times this early or this close are those of a coarser unit, if they fit the events in it.
_EARLY_US, _CLOSE_US = 100_000, 10_000
# Label times are one frame's if they span less than this, and no other is as near to them.
_FRAME_US = 2000


def check_boxes(labels: Labels, sensor: Sensor, published: bool) -> Labels:
    """Refuse boxes that are not a corner and two sides in pixels. Give the labels to keep."""
    _refuse_fractions(labels)
    _refuse_corners(labels, sensor)
    odd = {path: off_sensor(boxes, sensor) for path, boxes in labels.items()}
    if (path := _plainly_off(odd)) and not (published and _share(odd) < _PUBLISHED_SHARE):
        first = labels[path][odd[path]][0]
        raise UserError(
            f"{path}: {odd[path].sum():,} of its {len(odd[path]):,} labels are outside the "
            f"{sensor} sensor, the first at x = {first['x']:g}, y = {first['y']:g}, "
            f"t = {first['t']}."
        )
    return _counted(labels, odd, f"outside the {sensor} sensor", published)


def misses_recordings(labels: Labels, spans: Mapping[Path, Span]) -> Path | None:
    """A label file whose times plainly miss its recording's events, if there is one."""
    times = {path: np.unique(boxes["t"]) for path, boxes in labels.items()}
    return _plainly_off({path: _astray(times[path], spans[path]) for path in labels})


def check_times(labels: Labels, spans: Mapping[Path, Span], published: bool) -> Labels:
    """Refuse times that are not microseconds on the recording's clock. Give the labels to keep."""
    times = {path: np.unique(boxes["t"]) for path, boxes in labels.items()}
    if path := misses_recordings(labels, spans):
        (first, last), ends = spans[path], times[path][[0, -1]]
        raise UserError(
            f"{path}: its labels, at t = {ends[0]} to {ends[1]}, miss its recording's events, at "
            f"t = {first} to {last}. {_diagnosis(ends, spans[path])}"
        )
    labels = _join_frames(labels, times, published)
    odd = {
        path: (boxes["t"] <= spans[path][0]) | _astray(boxes["t"], spans[path])
        for path, boxes in labels.items()
    }
    return _counted(labels, odd, "before or after their recording's events", published)


def _plainly_off(odd: Masks) -> Path | None:
    """A file with too many odd entries, or the worst file of a split with too many."""
    total = sum(map(len, odd.values()))
    few = min(_FEW, _FILE_SHARE * total)
    if _count(odd) > max(few, _SPLIT_SHARE * total):
        return max(odd, key=lambda path: _share({path: odd[path]}))
    for path, mask in odd.items():
        if mask.sum() > max(few, _FILE_SHARE * len(mask)):
            return path
    return None


def _count(masks: Masks) -> int:
    return sum(int(mask.sum()) for mask in masks.values())


def _share(masks: Masks) -> float:
    return _count(masks) / max(sum(map(len, masks.values())), 1)


def _counted(labels: Labels, odd: Masks, where: str, published: bool) -> Labels:
    if count := _count(odd):
        first = next(path for path, mask in odd.items() if mask.any())
        fate = "kept, as in the paper" if published else "left out"
        log.warning(f"Labels {where}: {count:,}, the first in {first}. They are {fate}.")
    if published:
        return labels
    return {path: boxes[~odd[path]] for path, boxes in labels.items()}


def _refuse_fractions(labels: Labels) -> None:
    def tiny(boxes: NDArray) -> NDArray:
        return np.all([abs(boxes[field]) <= 1 for field in "xywh"], axis=0) & (boxes["w"] > 0)

    if path := _plainly_off({path: tiny(boxes) for path, boxes in labels.items()}):
        raise UserError(
            f"{path}: its boxes run from 0 to 1. Give x, y, w and h in the sensor's pixels, with "
            "x and y at the top left."
        )


def _refuse_corners(labels: Labels, sensor: Sensor) -> None:
    """Refuse w and h that hold the far corner: most boxes then overhang, yet none is too large."""
    count = overhanging = 0
    for boxes in labels.values():
        x, y, w, h = (boxes[field] for field in "xywh")
        if not ((x < w) & (w <= sensor.width) & (y < h) & (h <= sensor.height)).all():
            return
        count += len(boxes)
        overhanging += np.count_nonzero((x + w > sensor.width) | (y + h > sensor.height))
    if count >= _CORNER_EVIDENCE and 2 * overhanging > count:
        raise UserError(
            f"{next(iter(labels))}: its w and h hold each box's far corner, as in the split's "
            "other files. Give the width and the height."
        )


def _astray(times: NDArray, span: Span) -> NDArray:
    """Which label times are far from the events. All are, if they are in a coarser unit."""
    distinct = np.unique(times)
    if len(distinct) and int(distinct[-1]) * 1000 <= span[1] + _LOOK_BACK_US:
        crowded = len(distinct) > 1 and np.median(np.diff(distinct)) < _CLOSE_US
        if crowded or distinct[-1] < _EARLY_US:
            return np.ones(len(times), bool)
    return ~_near(times, span)


def _near(times: NDArray, span: Span) -> NDArray:
    return (span[0] - _LOOK_BACK_US <= times) & (times <= span[1] + _LOOK_BACK_US)


def _diagnosis(ends: NDArray, span: Span) -> str:
    def fits(scale: float) -> bool:
        # Labels squeezed into an instant would fit anywhere.
        covered = (ends[1] - ends[0] or ends[1]) * scale
        return bool(_near(ends * scale, span).all() and covered > (span[1] - span[0]) / 10)

    units = [unit for unit, scale in _UNITS.items() if fits(scale)]
    guess = f"They would fit as {units[0]}. " if units else ""
    return f"{guess}Give t in microseconds, on the recording's clock."


def _join_frames(labels: Labels, times: Labels, published: bool) -> Labels:
    """Give one time to the labels of a frame that were stamped one by one."""
    joined = {path: _frame_times(each) for path, each in times.items()}
    moved = {path: joined[path] != times[path] for path in labels}
    if not _count(moved) or (published and not _plainly_off(moved)):
        return labels
    log.info(
        f"Label times under {_FRAME_US // 1000} ms after another: {_count(moved):,}. Their labels "
        "are taken as part of its frame."
    )
    retimed = {path: boxes.copy() for path, boxes in labels.items()}
    for path, boxes in retimed.items():
        boxes["t"] = joined[path][np.searchsorted(times[path], boxes["t"])]
    return retimed


def _frame_times(times: NDArray) -> NDArray:
    """Each sorted time's frame time. A long run of close times is a fast label rate, and stays."""
    run = np.cumsum(np.diff(times, prepend=times[:1]) > _FRAME_US)
    first, last = times[np.searchsorted(run, run)], times[np.searchsorted(run, run, "right") - 1]
    return np.where(last - first < _FRAME_US, first, times)

"""Choosing the clock that a split's labels are on, where its recordings are RAW files.

Metavision's readers shift a RAW file's times to start near zero, and other readers do not. A label
file does not say which of them it was made with.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets.checking import Labels, Span, misses_recordings
from eas_neuro.events.recording import ClockName, Recording
from eas_neuro.events.spec import InputSpec

# Stands in where no model, or one without a window length, is known.
_USUAL_WINDOW_MS = -200


def choose_clock(
    labels: Labels, recordings: Mapping[Path, Recording], settings: InputSpec | None
) -> ClockName:
    """The only clock that the labels fit, given their recordings on the camera's clock.

    Where they fit neither, or both and those differ by no more than a bin, it is the camera's.
    """
    shifts = {path: each.reader.metavision_shift() for path, each in recordings.items()}
    if not any(shifts.values()):
        return "camera"
    settings = settings if settings and settings.window else InputSpec(window=_USUAL_WINDOW_MS)
    window_us = -window_start(0, settings)
    spans = {path: each.span for path, each in recordings.items()}
    shifted = {path: (a - shifts[path], b - shifts[path]) for path, (a, b) in spans.items()}
    if misses_recordings(labels, shifted):
        return "camera"
    if misses_recordings(labels, spans):
        return "metavision"
    path = max(shifts, key=shifts.__getitem__)
    if shifts[path] <= window_us / settings.Tm:
        return "camera"
    # Both are near. So a clock is ruled out by labels whose windows have events only on the other.
    camera, metavision = (_with_events(labels, each, window_us) for each in (spans, shifted))
    only_camera, only_metavision = (camera & ~metavision).any(), (metavision & ~camera).any()
    if only_camera != only_metavision:
        return "camera" if only_camera else "metavision"
    raise UserError(
        f"{path}: its labels may be on the camera's clock, or on Metavision's, which starts "
        f"{shifts[path] / 1000:g} ms later. Give --clock metavision if they were made from what "
        "the Metavision SDK or OpenEB reads by default, and otherwise --clock camera."
    )


def _with_events(labels: Labels, spans: Mapping[Path, Span], window_us: int) -> NDArray:
    """For every label, whether its window overlaps its recording."""
    return np.concatenate(
        [
            (spans[path][0] < boxes["t"]) & (boxes["t"] <= spans[path][1] + window_us)
            for path, boxes in labels.items()
        ]
    )

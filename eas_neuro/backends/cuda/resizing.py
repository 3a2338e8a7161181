"""The launch that takes a batch of bins to the graph's input."""

from dataclasses import dataclass

import numpy as np
import torch

from eas_neuro.backends.cuda.kernels.elementwise import read_bins
from eas_neuro.backends.cuda.launch import Launch, upload
from eas_neuro.backends.cuda.memory import Constants, GpuView
from eas_neuro.events.letterbox import Letterbox


@dataclass(frozen=True)
class Resize(Constants):
    """The size that bins are resized to. Its tables are [taps, height] and then [taps, width]."""

    height: int
    width: int
    taps: int


def reading(
    shape: tuple[int, ...], letterbox: Letterbox | None, y: GpuView, peak: int, device: torch.device
) -> Launch:
    """Make the launch that reads float32 bins of `shape`, which are its first view, into y."""
    steps, channels, height, width = shape
    bins = GpuView.new("float", steps * channels, height, width, 1)
    indices = weights = resize = None
    if letterbox:
        rows, row_weights, columns, column_weights = letterbox.taps(height, width)
        indices = upload(np.concatenate([*rows, *columns]), np.int32, device)
        weights = upload(np.concatenate([*row_weights, *column_weights]), np.float32, device)
        resize = Resize(len(rows[0]), len(columns[0]), len(rows))
    return Launch.over(y, read_bins, (bins, y), indices, weights, resize, int(peak))

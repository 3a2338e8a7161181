"""Windows at the network's size, resampled on the host or on the GPU from one description.

Letterboxing, zooming, cropping and flipping are all linear, and act on each axis alone. So together
they are a few taps for each row and column, and the sensor's bins are resampled only once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame
from eas_neuro.events.letterbox import resize


class Axis(NamedTuple):
    """The pixels that each pixel of a line reads, and their weights. Both are [taps, pixels]."""

    indices: NDArray
    weights: NDArray

    @classmethod
    def nearest(cls, centres: NDArray) -> "Axis":
        return cls(np.floor(centres).astype(np.intp)[None], np.ones((1, len(centres)), np.float32))

    @classmethod
    def linear(cls, centres: NDArray) -> "Axis":
        first, beyond = np.divmod(centres - 0.5, 1)
        weights = np.array([1 - beyond, beyond], np.float32)
        return cls(np.array([first, first + 1], np.intp), weights)

    def after(self, inner: "Axis") -> "Axis":
        """Reads the line that `inner` makes, and zero beyond its ends."""
        at = self.indices.clip(0, inner.indices.shape[1] - 1)
        weights = inner.weights.take(at, 1) * (self.weights * (at == self.indices))
        return Axis(*(x.reshape(-1, at.shape[1]) for x in (inner.indices.take(at, 1), weights)))

    def part(self, pixels: slice) -> "Axis":
        return Axis(self.indices[:, pixels].copy(), self.weights[:, pixels].copy())


class View(NamedTuple):
    """Bins [Tm, C, H, W] at the sensor's size, and how to read them."""

    bins: NDArray
    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, frame: Frame, rows: Axis, columns: Axis, compact: bool) -> "View":
        """The axes read the frame as inference sees it. `compact` suits a view that is packed."""
        bins, letterbox = frame.unscaled()
        taps = [np.array(part) for part in letterbox.taps(*bins.shape[2:])]
        axes = rows.after(Axis(*taps[:2])), columns.after(Axis(*taps[2:]))
        return cls(_as_bytes_if_exact(bins) if compact else bins, *axes)

    @classmethod
    def whole(cls, frame: Frame, compact: bool) -> "View":
        rows, columns = (Axis.nearest(np.arange(side)) for side in frame.settings.input_size)
        return cls.of(frame, rows, columns, compact)

    def quarters(self) -> list["View"]:
        def halves(axis: Axis) -> tuple[Axis, Axis]:
            middle = axis.indices.shape[1] // 2
            return axis.part(slice(middle)), axis.part(slice(middle, None))

        return [View(self.bins, y, x) for y in halves(self.rows) for x in halves(self.columns)]

    def render(self) -> NDArray:
        size = self.rows.indices.shape[1], self.columns.indices.shape[1]
        image = np.empty((*self.bins.shape[:2], *size), np.float32)
        taps = map(tuple, (*self.rows, *self.columns))
        resize(self.bins.reshape(-1, *self.bins.shape[2:]), *taps, image.reshape(-1, *size))
        return image


# One view, or a mosaic's four in reading order.
Sample = Sequence[View]


class Packed(NamedTuple):
    """Samples as they cross the bus. Each tensor has the same number of views for each sample."""

    samples: int
    tensors: list[Tensor]
    """The bins, the rows' indices and weights, and the columns'."""

    def to(self, device: torch.device, non_blocking: bool) -> Tensor:
        """Copy them, and resample them there to float32 [B, Tm, C, H, W]."""
        bins, *taps = (x.to(device, non_blocking=non_blocking) for x in self.tensors)
        views, steps, channels, height, width = bins.shape
        rows, columns = _matrices(taps[0], taps[1], height), _matrices(taps[2], taps[3], width)
        wide = bins.flatten(1, 3).float() @ columns
        tiles = rows.mT[:, None] @ wide.unflatten(1, (-1, height))
        side = math.isqrt(views // self.samples)
        grid = tiles.view(self.samples, side, side, steps, channels, *tiles.shape[2:])
        return grid.permute(0, 3, 4, 1, 5, 2, 6).flatten(5).flatten(3, 4)


def collate(samples: Sequence[Sample], packed: bool) -> Tensor | Packed:
    """The samples' bins, whose `to` gives [B, Tm, C, H, W]. If not `packed`, that is made here."""
    if not packed:
        return torch.from_numpy(np.stack([_render(sample) for sample in samples]))
    if any(len(sample) > 1 for sample in samples):
        samples = [sample if len(sample) > 1 else sample[0].quarters() for sample in samples]
    fields = ((x.bins, *x.rows, *x.columns) for sample in samples for x in sample)
    return Packed(len(samples), [stacked(arrays, 0, True) for arrays in zip(*fields, strict=True)])


def stacked(arrays: Sequence[NDArray], padding: int, pinned: bool) -> Tensor:
    """Arrays of any lengths as one tensor. From `pinned` memory, a GPU copies in the background."""
    shape = len(arrays), max(1, *map(len, arrays)), *arrays[0].shape[1:]
    dtype = np.result_type(*{array.dtype for array in arrays})
    tensor = torch.empty(
        shape,
        dtype=torch.int32 if dtype == np.uint32 else getattr(torch, dtype.name),
        pin_memory=pinned and torch.cuda.is_available(),
    )
    for row, array in zip(tensor.numpy(), arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, padding
    return tensor


def _render(sample: Sample) -> NDArray:
    tiles = [view.render() for view in sample]
    return tiles[0] if len(tiles) == 1 else np.block([tiles[:2], tiles[2:]])


def _matrices(indices: Tensor, weights: Tensor, sources: int) -> Tensor:
    """Taps [views, taps, pixels] as [views, sources, pixels]."""
    views, _, pixels = weights.shape
    return weights.new_zeros(views, sources, pixels).scatter_add_(1, indices.long(), weights)


def _as_bytes_if_exact(bins: NDArray) -> NDArray:
    with np.errstate(invalid="ignore"):
        counts = bins.astype(np.uint8)
    return counts if np.array_equal(counts, bins) else bins

"""Resampling windows to the network's size, on the host or on the GPU, from one description.

Letterboxing, zooming, cropping and flipping are all linear, and act on each axis alone. So together
they are a few taps for each row and column, and the sensor's bins are resampled only once. The host
visits only the values that are not zero. A GPU multiplies whole bins by matrices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.training.sparse_bins import SparseBins


class Axis(NamedTuple):
    """The pixels that each pixel of a line reads, and their weights. Both are [taps, pixels]."""

    indices: NDArray
    weights: NDArray

    @classmethod
    def nearest(cls, centres: NDArray) -> "Axis":
        """Each pixel reads the one in which its centre lies."""
        return cls(np.floor(centres).astype(np.intp)[None], np.ones((1, len(centres)), np.float32))

    @classmethod
    def linear(cls, centres: NDArray) -> "Axis":
        """Each pixel interpolates between the two that are nearest to its centre."""
        first, beyond = np.divmod(centres - 0.5, 1)
        weights = np.array([1 - beyond, beyond], np.float32)
        return cls(np.array([first, first + 1], np.intp), weights)

    @classmethod
    def summing(cls, pixels: NDArray, sources: int, scaled: int, zoom: float) -> "Axis":
        """Some pixels of a line that is resized from `sources` to `scaled` pixels, and zoomed.

        This is the letterbox's "sum" filter, which loses no event: shrinking adds pixels up, and
        enlarging repeats them. Every zoom displaces the events from their labels as inference does.
        """
        # The filter rounds down, so unless its factor is whole it moves events by so many sources.
        common = math.gcd(sources, scaled)
        moved = (sources - common if scaled > sources else common - scaled) / (2 * scaled)
        step = sources / (scaled * zoom)
        if step <= 1:
            indices, read = np.floor((pixels + 0.5) * step - moved)[None], True
        else:
            first, end = (np.ceil(edge * step - 0.5 - moved) for edge in (pixels, pixels + 1))
            indices = first + np.arange(math.ceil(step))[:, None]
            read = indices < end
        inside = np.minimum(np.maximum(indices, 0), sources - 1)
        return cls(inside.astype(np.intp), (read & (inside == indices)).astype(np.float32))

    def after(self, inner: "Axis") -> "Axis":
        """Read the line that `inner` makes, and zero beyond its ends."""
        at = self.indices.clip(0, inner.indices.shape[1] - 1)
        weights = inner.weights.take(at, 1) * (self.weights * (at == self.indices))
        return Axis(*(x.reshape(-1, at.shape[1]) for x in (inner.indices.take(at, 1), weights)))

    def part(self, pixels: slice) -> "Axis":
        return Axis(self.indices[:, pixels].copy(), self.weights[:, pixels].copy())


class Crop(NamedTuple):
    """A window's bins [Tm, C, H, W] at the sensor's size, and how to resample them."""

    bins: NDArray | SparseBins
    rows: Axis
    columns: Axis

    def quarters(self) -> list["Crop"]:
        """Its four tiles, in reading order."""

        def halves(axis: Axis) -> tuple[Axis, Axis]:
            middle = axis.indices.shape[1] // 2
            return axis.part(slice(middle)), axis.part(slice(middle, None))

        return [Crop(self.bins, y, x) for y in halves(self.rows) for x in halves(self.columns)]


class BinnedWindow(NamedTuple):
    """A frame's bins before resizing, and the letterbox that inference would apply to them."""

    bins: NDArray | SparseBins
    letterbox: Letterbox

    @classmethod
    def of(cls, frame: Frame, packed: bool) -> "BinnedWindow":
        """Bin a frame, in the form that suits a GPU if `packed`, and else the host."""
        bins, letterbox = frame.unscaled()
        return cls(_as_bytes_if_exact(bins) if packed else SparseBins.of(bins), letterbox)

    def whole(self) -> Crop:
        """The window as inference sees it."""
        height, width = self.letterbox.padded
        return self.crop(np.arange(height), np.arange(width))

    def crop(self, rows: NDArray, columns: NDArray, zoom: tuple[float, float] = (1, 1)) -> Crop:
        """These rows and columns of the letterboxed window, once it is zoomed down and across."""
        letterbox, size = self.letterbox, self.bins.shape[2:]
        if letterbox.method == "sum":
            lines = zip((rows, columns), size, letterbox.scaled, zoom, strict=True)
            return Crop(self.bins, *(Axis.summing(*line) for line in lines))
        whole_counts = letterbox.method == "nearest" or zoom == (1, 1)
        resample = Axis.nearest if whole_counts else Axis.linear
        taps = [np.array(part) for part in letterbox.taps(*size)]
        taps[::2] = (indices.astype(np.intp) for indices in taps[::2])
        y = resample((rows + 0.5) / zoom[0]).after(Axis(*taps[:2]))
        return Crop(self.bins, y, resample((columns + 0.5) / zoom[1]).after(Axis(*taps[2:])))


Sample = Sequence[Crop]
"""One crop, or a mosaic's four in reading order."""


class Packed(NamedTuple):
    """Samples as they cross the bus to a GPU, which resamples them.

    Attributes:
        samples: How many there are. Each has the same number of crops in every tensor.
        tensors: The bins, the rows' indices and weights, and the columns'.
    """

    samples: int
    tensors: list[Tensor]

    def tensor_split(self, parts: int) -> list["Packed"]:
        """Split the samples as a tensor's would be, without copying or widening anything."""
        by_sample = (x.unflatten(0, (self.samples, -1)).tensor_split(parts) for x in self.tensors)
        shares = zip(*by_sample, strict=True)
        return [Packed(len(share[0]), [x.flatten(0, 1) for x in share]) for share in shares]

    def to(self, device: torch.device, non_blocking: bool) -> Tensor:
        """Copy them, and resample them there to float32 [B, Tm, C, H, W]."""
        bins, *taps = (x.to(device, non_blocking=non_blocking) for x in self.tensors)
        crops, steps, channels, height, width = bins.shape
        rows, columns = _matrices(taps[0], taps[1], height), _matrices(taps[2], taps[3], width)
        wide = bins.flatten(1, 3).float() @ columns
        tiles = rows.mT[:, None] @ wide.unflatten(1, (-1, height))
        side = math.isqrt(crops // self.samples)
        grid = tiles.view(self.samples, side, side, steps, channels, *tiles.shape[2:])
        return grid.permute(0, 3, 4, 1, 5, 2, 6).flatten(5).flatten(3, 4)


def collate(samples: Sequence[Sample]) -> Tensor | Packed:
    """Gather samples into something whose `to` gives float32 [B, Tm, C, H, W] on a device."""
    if isinstance(samples[0][0].bins, SparseBins):
        return _rendered(samples)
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


def _rendered(samples: Sequence[Sample]) -> Tensor:
    """Resample on the host. In memory the channels come last, as the first layer wants them."""
    first, side = samples[0][0], math.isqrt(len(samples[0]))
    height, width = (side * axis.indices.shape[1] for axis in (first.rows, first.columns))
    steps, channels = first.bins.shape[:2]
    images = np.zeros((len(samples), steps, height, width, channels), np.float32)
    for image, sample in zip(images, samples, strict=True):
        for number, (bins, rows, columns) in enumerate(sample):
            assert isinstance(bins, SparseBins)
            corner = number // 2 * height // 2, number % 2 * width // 2
            bins.add_to(image, corner, rows, columns)
    return torch.from_numpy(images).movedim(-1, 2)


def _matrices(indices: Tensor, weights: Tensor, sources: int) -> Tensor:
    """Taps [crops, taps, pixels] as [crops, sources, pixels]."""
    crops, _, pixels = weights.shape
    return weights.new_zeros(crops, sources, pixels).scatter_add_(1, indices.long(), weights)


def _as_bytes_if_exact(bins: NDArray) -> NDArray:
    with np.errstate(invalid="ignore"):
        counts = bins.astype(np.uint8)
    return counts if np.array_equal(counts, bins) else bins

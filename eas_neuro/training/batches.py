"""Augmented training batches. Each depends only on the seed and its step, so a run can resume."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame, Split, letterbox_scale
from eas_neuro.jit import compiled
from eas_neuro.settings import Settings
from eas_neuro.training.recipe import Recipe

# A box of which a crop leaves less than this is no longer a label.
_LEAST_VISIBLE = 0.4


class Batch(NamedTuple):
    bins: Tensor
    """[B, Tm, C, H, W]"""
    labels: Tensor
    """[B, most labels, 5 + classes]. -1 pads.

    A row is left, top, right and bottom in input pixels, the class, and a target for each class.
    """


class Batches:
    """`soft_classes` holds, for some windows, a teacher's probabilities [labels, classes]."""

    def __init__(
        self,
        split: Split,
        settings: Settings,
        recipe: Recipe,
        soft_classes: Mapping[int, NDArray] | None = None,
    ) -> None:
        self.split, self.settings, self.recipe = split, settings, recipe
        self.soft_classes = soft_classes or {}

    def make(self, step: int, mosaic: bool = True, rank: int = 0, processes: int = 1) -> Batch:
        """This process's share of a step's samples."""
        size = self.recipe.batch_size
        numbers = range(step * size, (step + 1) * size)[rank::processes]
        bins, labels = zip(*(self._sample(number, mosaic) for number in numbers), strict=True)
        shape = len(labels), max(1, *map(len, labels)), 5 + self.settings.num_classes
        padded = np.full(shape, -1, np.float32)
        for row, boxes in zip(padded, labels, strict=True):
            row[: len(boxes)] = boxes
        return Batch(torch.stack(bins), torch.from_numpy(padded))

    def _sample(self, number: int, mosaic: bool) -> tuple[Tensor, NDArray]:
        random = np.random.default_rng((self.recipe.seed, 1, number))
        epoch, place = divmod(number, len(self.split))
        first = _shuffled(len(self.split), self.recipe.seed, epoch)[place]
        size = np.array(self.settings.input_size[::-1])
        if not (mosaic and random.random() < self.recipe.mosaic_prob):
            return self._view(first, size, random)
        # Most of a window is empty. A quarter from each of four shows more objects for the work.
        indices = first, *random.integers(len(self.split), size=3)
        tiles, labels = zip(*(self._view(i, size // 2, random) for i in indices), strict=True)
        for boxes, corner in zip(labels, ((0, 0), (1, 0), (0, 1), (1, 1)), strict=True):
            boxes[:, :4] += np.tile(size // 2 * corner, 2)
        rows = torch.cat(tiles[:2], -1), torch.cat(tiles[2:], -1)
        return torch.cat(rows, -2), np.concatenate(labels)

    def _view(
        self, index: int, size: NDArray, random: np.random.Generator
    ) -> tuple[Tensor, NDArray]:
        """Zoom a window, cut out a part of this width and height around a label, and flip it."""
        recipe, frame = self.recipe, self.split.frame(int(index), self.settings)
        zoom = np.ones(2)
        if random.random() < recipe.zoom_prob:
            zoom *= np.exp(random.uniform(np.log(recipe.zoom_min), np.log(recipe.zoom_max)))
        if recipe.stretch > 1:
            zoom *= recipe.stretch ** random.uniform(-1, 1, 2)
        boxes = np.tile(zoom, 2) * _corners(frame)
        spare = zoom * np.array(self.settings.input_size[::-1]) - size
        corner = random.random(2) * spare
        if len(boxes):
            box = boxes[random.integers(len(boxes))]
            corner = box[:2] + random.random(2) * (box[2:] - box[:2] - size)
        corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0)).round()

        resample = _nearest if self.settings.is_chain else _bilinear
        bins = resample(frame.bins(), zoom, corner, size)
        cut = (boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
        # A box larger than the view counts as whole when it fills the view.
        whole = np.minimum(boxes[:, 2:] - boxes[:, :2], size).prod(1)
        visible = (cut[:, 2:] - cut[:, :2]).prod(1) > _LEAST_VISIBLE * whole
        if random.random() < recipe.flip_prob:
            bins, cut[:, [0, 2]] = bins.flip(-1), size[0] - cut[:, [2, 0]]
        assert frame.labels is not None
        classes = frame.labels["class_id"]
        targets = classes[:, None] == np.arange(self.settings.num_classes)
        if (soft := self.soft_classes.get(index)) is not None:
            targets = targets + recipe.distillation * (soft - targets)
        return bins, np.column_stack([cut, classes, targets])[visible]


def _corners(frame: Frame) -> NDArray:
    """The part of each label that is on the sensor, in input pixels."""
    assert frame.labels is not None
    x, y, w, h = (frame.labels[name].astype(float) for name in "xywh")
    corners = np.stack([x, y, x + w, y + h], 1).clip(0, np.tile(frame.sensor, 2))
    return corners * letterbox_scale(frame.sensor, frame.settings)


def _bilinear(bins: NDArray, zoom: NDArray, corner: NDArray, size: NDArray) -> Tensor:
    if (zoom == 1).all():
        return _nearest(bins, zoom, corner, size)
    x, y = (
        (torch.arange(count) + float(start) + 0.5) * float(2 / factor / side) - 1
        for count, start, factor, side in zip(size, corner, zoom, bins.shape[:1:-1], strict=True)
    )
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    planes = torch.from_numpy(bins).flatten(0, 1)[None]
    return F.grid_sample(planes, grid[None], align_corners=False)[0].unflatten(0, bins.shape[:2])


def _nearest(bins: NDArray, zoom: NDArray, corner: NDArray, size: NDArray) -> Tensor:
    columns, rows = (
        np.floor((np.arange(count) + start + 0.5) / factor).astype(np.int64)
        for count, start, factor in zip(size, corner, zoom, strict=True)
    )
    view = np.zeros((*bins.shape[:2], len(rows), len(columns)), np.float32)
    _gather(bins.reshape(-1, *bins.shape[2:]), rows, columns, view.reshape(-1, *view.shape[2:]))
    return torch.from_numpy(view)


@compiled
def _gather(planes: NDArray, rows: NDArray, columns: NDArray, view: NDArray) -> None:
    _, height, width = planes.shape
    for plane in range(len(planes)):
        for y, row in enumerate(rows):
            if 0 <= row < height:
                for x, column in enumerate(columns):
                    if 0 <= column < width:
                        view[plane, y, x] = planes[plane, row, column]


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray:
    return np.random.default_rng((seed, 0, epoch)).permutation(count)

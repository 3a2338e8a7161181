"""Augmented training batches. Each depends only on the seed and its step, so a run can resume."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame, Split, letterbox_scale
from eas_neuro.models import ModelConfig
from eas_neuro.training.recipe import Recipe
from eas_neuro.training.resampling import Axis, Packed, Sample, View, collate, stacked

# A box of which a crop leaves less than this is no longer a label.
_LEAST_VISIBLE = 0.4


class Batch(NamedTuple):
    bins: Tensor | Packed
    """[B, Tm, C, H, W]"""
    labels: Tensor
    """[B, most labels, 5 + classes]. -1 pads.

    A row is left, top, right and bottom in input pixels, the class, and a target for each class.
    """


class Batches:
    """`soft_classes` holds, for some windows, a teacher's probabilities [labels, classes].

    `packed` batches are for a GPU, which resamples them itself.
    """

    def __init__(
        self,
        split: Split,
        config: ModelConfig,
        recipe: Recipe,
        soft_classes: Mapping[int, NDArray] | None = None,
        packed: bool = False,
    ) -> None:
        self.split, self.settings, self.recipe = split, config.input, recipe
        self.classes = len(config.task.labels)
        self.soft_classes, self.packed = soft_classes or {}, packed

    def make(self, step: int, mosaic: bool = True, rank: int = 0, processes: int = 1) -> Batch:
        """This process's share of a step's samples."""
        size = self.recipe.batch_size
        numbers = range(step * size, (step + 1) * size)[rank::processes]
        samples, labels = zip(*(self._sample(number, mosaic) for number in numbers), strict=True)
        padded = stacked([rows.astype(np.float32) for rows in labels], -1, self.packed)
        return Batch(collate(samples, self.packed), padded)

    def _sample(self, number: int, mosaic: bool) -> tuple[Sample, NDArray]:
        random = np.random.default_rng((self.recipe.seed, 1, number))
        epoch, place = divmod(number, len(self.split))
        first = _shuffled(len(self.split), self.recipe.seed, epoch)[place]
        size = np.array(self.settings.input_size[::-1])
        if not (mosaic and random.random() < self.recipe.mosaic_prob):
            view, boxes = self._view(first, size, random)
            return [view], boxes
        # Most of a window is empty. A quarter from each of four shows more objects for the work.
        indices = first, *random.integers(len(self.split), size=3)
        tiles, labels = zip(*(self._view(i, size // 2, random) for i in indices), strict=True)
        for boxes, corner in zip(labels, ((0, 0), (1, 0), (0, 1), (1, 1)), strict=True):
            boxes[:, :4] += np.tile(size // 2 * corner, 2)
        return tiles, np.concatenate(labels)

    def _view(self, index: int, size: NDArray, random: np.random.Generator) -> tuple[View, NDArray]:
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

        resample = Axis.nearest if self.settings.max_count or (zoom == 1).all() else Axis.linear
        x, y = ((np.arange(size[axis]) + corner[axis] + 0.5) / zoom[axis] for axis in (0, 1))
        cut = (boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
        # A box larger than the view counts as whole when it fills the view.
        whole = np.minimum(boxes[:, 2:] - boxes[:, :2], size).prod(1)
        visible = (cut[:, 2:] - cut[:, :2]).prod(1) > _LEAST_VISIBLE * whole
        if random.random() < recipe.flip_prob:
            x, cut[:, [0, 2]] = x[::-1], size[0] - cut[:, [2, 0]]
        assert frame.labels is not None
        classes = frame.labels["class_id"]
        targets = classes[:, None] == np.arange(self.classes)
        if (soft := self.soft_classes.get(index)) is not None:
            targets = targets + recipe.distillation * (soft - targets)
        view = View.of(frame, resample(y), resample(x), self.packed)
        return view, np.column_stack([cut, classes, targets])[visible]


def _corners(frame: Frame) -> NDArray:
    """The part of each label that is on the sensor, in input pixels."""
    assert frame.labels is not None
    x, y, w, h = (frame.labels[name].astype(float) for name in "xywh")
    corners = np.stack([x, y, x + w, y + h], 1).clip(0, np.tile(frame.sensor, 2))
    return corners * letterbox_scale(frame.sensor, frame.settings)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray:
    return np.random.default_rng((seed, 0, epoch)).permutation(count)

"""Augmented training batches. Each depends only on the seed and its step, so a run can resume."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame, Split, letterbox_scale
from eas_neuro.models import ModelConfig
from eas_neuro.training.recipe import Recipe
from eas_neuro.training.resampling import Axis, BinnedWindow, Crop, Packed, Sample, collate, stacked
from eas_neuro.training.survey import has_boxes

# A box of which a crop leaves less than this is no longer a label.
_LEAST_VISIBLE = 0.4
# Reading and binning a window takes longer than all the rest, so each process keeps this much.
_KEPT_BYTES = 2 << 30


class Batch(NamedTuple):
    """The samples of one training step.

    Attributes:
        bins: [B, Tm, C, H, W], or what a GPU makes them from.
        labels: For samples that have one class, the probability of each, as [B, classes]. For
            boxes, [B, most labels, 5 + classes], padded with -1. A row then holds left, top, right
            and bottom in input pixels, the class, and a target for each class.
    """

    bins: Tensor | Packed
    labels: Tensor

    def micro_batches(self, count: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the bins and labels of so many parts. Each goes to the device in its turn."""
        parts: Sequence[Tensor | Packed] = self.bins.tensor_split(count)
        for bins, labels in zip(parts, self.labels.tensor_split(count), strict=True):
            yield bins.to(device, non_blocking=True), labels.to(device, non_blocking=True)


class _Example(NamedTuple):
    """A binned window, its labels' corners in input pixels if they are boxes, and their targets."""

    window: BinnedWindow
    boxes: NDArray | None
    targets: NDArray


class Batches:
    """Makes the batch of any step.

    Args:
        split: The training windows.
        config: The model that will read them.
        recipe: The batch size, the seed and the augmentation.
        soft_classes: For some windows, a teacher's probabilities as [labels, classes].
        packed: Whether the batches are for a GPU, which resamples them itself.
    """

    def __init__(
        self,
        split: Split,
        config: ModelConfig,
        recipe: Recipe,
        soft_classes: Mapping[int, NDArray] | None = None,
        packed: bool = False,
    ) -> None:
        self.split, self.spec, self.recipe = split, config.input, recipe
        self.classes = len(config.task.labels)
        self.soft_classes, self.packed = soft_classes or {}, packed
        self._size = np.array(self.spec.input_size[::-1])
        self._kept: dict[int, _Example] = {}
        self._room = _KEPT_BYTES

    def make(self, step: int, mosaic: bool = True, rank: int = 0, processes: int = 1) -> Batch:
        """This process's share of a step's samples."""
        size = self.recipe.batch_size
        numbers = range(step * size, (step + 1) * size)[rank::processes]
        samples, labels = zip(*(self._sample(number, mosaic) for number in numbers), strict=True)
        padded = stacked([rows.astype(np.float32) for rows in labels], -1, self.packed)
        return Batch(collate(samples), padded)

    def _sample(self, number: int, mosaic: bool) -> tuple[Sample, NDArray]:
        random, size = np.random.default_rng((self.recipe.seed, 1, number)), self._size
        epoch, place = divmod(number, len(self.split))
        first = self._example(int(_shuffled(len(self.split), self.recipe.seed, epoch)[place]))
        if first.boxes is None or not (mosaic and random.random() < self.recipe.mosaic_prob):
            crop, labels = self._crop(first, size, random)
            return [crop], labels
        # Most of a window is empty. A quarter from each of four shows more objects for the work.
        examples = first, *map(self._example, random.integers(len(self.split), size=3).tolist())
        tiles, rows = zip(*(self._crop(x, size // 2, random) for x in examples), strict=True)
        for boxes, corner in zip(rows, ((0, 0), (1, 0), (0, 1), (1, 1)), strict=True):
            boxes[:, :4] += _twice(size // 2 * corner)
        return tiles, np.concatenate(rows)

    def _example(self, index: int) -> _Example:
        if kept := self._kept.get(index):
            return kept
        frame = self.split.frame(index, self.spec)
        assert frame.labels is not None
        classes = frame.labels["class_id"]
        targets = classes[:, None] == np.arange(self.classes)
        if (soft := self.soft_classes.get(index)) is not None:
            targets = targets + self.recipe.distillation * (soft - targets)
        window, boxes = BinnedWindow.of(frame, self.packed), _box_corners(frame)
        targets = targets[0] if boxes is None else np.column_stack([classes, targets])
        example = _Example(window, boxes, targets)
        if window.bins.nbytes <= self._room:
            self._kept[index], self._room = example, self._room - window.bins.nbytes
        return example

    def _crop(self, example: _Example, size: NDArray, random: Generator) -> tuple[Crop, NDArray]:
        """Zoom a window, cut out a part of this width and height around a label, and flip it."""
        recipe, zoom = self.recipe, self._zoom(random)
        boxes = np.empty((0, 4)) if example.boxes is None else _twice(zoom) * example.boxes
        spare = zoom * self._size - size
        corner = random.random(2) * spare
        if len(boxes):
            box = boxes[random.integers(len(boxes))]
            corner = box[:2] + random.random(2) * (box[2:] - box[:2] - size)
        corner = np.minimum(np.maximum(corner, np.minimum(spare, 0)), np.maximum(spare, 0))
        if recipe.shift:
            corner += recipe.shift * size * random.uniform(-1, 1, 2)
        corner, flip = corner.round(), random.random() < recipe.flip_prob

        x, y = (np.arange(corner[axis], corner[axis] + size[axis]) for axis in (0, 1))
        crop = example.window.crop(y, x[::-1] if flip else x, (zoom[1], zoom[0]))
        if recipe.contrast > 1:
            weights = crop.rows.weights * recipe.contrast ** random.uniform(-1, 1)
            crop = crop._replace(rows=Axis(crop.rows.indices, weights))
        if example.boxes is None:
            return crop, example.targets
        cut = np.minimum(np.maximum(boxes - _twice(corner), 0), _twice(size))
        # A box larger than the crop counts as whole when it fills the crop.
        whole = np.minimum(boxes[:, 2:] - boxes[:, :2], size).prod(1)
        visible = (cut[:, 2:] - cut[:, :2]).prod(1) > _LEAST_VISIBLE * whole
        if flip:
            cut[:, ::2] = size[0] - cut[:, 2::-2]
        return crop, np.concatenate([cut, example.targets], 1)[visible]

    def _zoom(self, random: Generator) -> NDArray:
        """A random factor across, and one down."""
        recipe, zoom = self.recipe, np.ones(2)
        if random.random() < recipe.zoom_prob:
            zoom *= math.exp(random.uniform(math.log(recipe.zoom_min), math.log(recipe.zoom_max)))
        if recipe.stretch > 1:
            zoom *= recipe.stretch ** random.uniform(-1, 1, 2)
        return zoom


def _box_corners(frame: Frame) -> NDArray | None:
    """The part of each label that is on the sensor, in input pixels. None if they are no boxes."""
    assert frame.labels is not None
    if not has_boxes(frame.labels):
        return None
    x, y, w, h = (frame.labels[name].astype(float) for name in "xywh")
    corners = np.stack([x, y, x + w, y + h], 1).clip(0, np.tile(frame.sensor, 2))
    return corners * letterbox_scale(frame.sensor, frame.settings)


def _twice(point: NDArray) -> NDArray:
    """A value across and one down, for both corners of a box."""
    return np.concatenate([point, point])


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray:
    return np.random.default_rng((seed, 0, epoch)).permutation(count)

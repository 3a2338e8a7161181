import numpy as np
import pytest
import torch

from eas_neuro.events import BOX, Frame, Sensor
from eas_neuro.settings import Settings
from eas_neuro.training.batches import Batches
from eas_neuro.training.recipe import Recipe

SETTINGS = Settings(input_size=(128, 192), num_classes=6)


class Rectangles:
    """Window i is dark but for its label, which holds i + 1."""

    def __len__(self):
        return 6

    def frame(self, index, settings):
        x, y, w, h = 4 + 12 * index, 40 - 7 * index, 14, 10
        bins = np.zeros((4, 2, 60, 96), np.float32)
        bins[..., y : y + h, x : x + w] = index + 1
        labels = np.array([(0, x, y, w, h, index, 0, 1)], BOX)
        return Frame(0, Sensor(96, 60), settings, None, labels, lambda: bins)


@pytest.mark.parametrize("mosaic_prob", [0, 1])
def test_labels_follow_the_events_through_zoom_flip_and_mosaic(mosaic_prob):
    recipe = Recipe(batch_size=24, zoom_min=0.6, zoom_max=1.6, mosaic_prob=mosaic_prob)
    batch = Batches(Rectangles(), SETTINGS, recipe).make(0)
    assert batch.labels.shape == (24, 4 if mosaic_prob else 1, 11) and batch.labels.min() >= 0
    assert len(set((batch.labels[..., 2] - batch.labels[..., 0]).flatten().tolist())) > 5
    for image, labels in zip(batch.bins[:, 0, 0].clone(), batch.labels, strict=True):
        boxes = labels[:, :5].round().int().tolist()
        for left, top, right, bottom, index in boxes:
            assert image[top:bottom, left:right].mean() == pytest.approx(index + 1, rel=0.15)
        for left, top, right, bottom, _ in boxes:
            image[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3] = 0
        assert image.max() < 1e-3


def test_without_augmentation_an_epoch_is_each_window_as_inference_sees_it():
    recipe = Recipe(batch_size=3, flip_prob=0, zoom_prob=0, mosaic_prob=1)
    batches, seen = Batches(Rectangles(), SETTINGS, recipe), []
    for step in (0, 1):
        for bins, labels in zip(*batches.make(step, mosaic=False), strict=True):
            seen.append(int(labels[0, 4]))
            np.testing.assert_array_equal(bins, Rectangles().frame(seen[-1], SETTINGS).bins())
    assert sorted(seen) == list(range(6)) != seen


def test_processes_share_a_batch_between_them():
    batches = Batches(Rectangles(), SETTINGS, Recipe(batch_size=5))
    for rank in (0, 1):
        assert torch.equal(batches.make(7, True, rank, 2).bins, batches.make(7).bins[rank::2])

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from eas_neuro.events import BOX, Frame, Sensor
from eas_neuro.models import configure
from eas_neuro.training.batches import Batches
from eas_neuro.training.recipe import Recipe
from eas_neuro.training.resampling import Axis, BinnedWindow, Packed, collate

SETTINGS = configure(input_size=(128, 192), num_classes=6)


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
            np.testing.assert_array_equal(bins, Rectangles().frame(seen[-1], SETTINGS.input).bins())
    assert sorted(seen) == list(range(6)) != seen


def test_processes_share_a_batch_between_them():
    batches = Batches(Rectangles(), SETTINGS, Recipe(batch_size=5))
    for rank in (0, 1):
        assert torch.equal(batches.make(7, True, rank, 2).bins, batches.make(7).bins[rank::2])


def noisy_frame(config, unit=1):
    bins = unit * np.random.default_rng(0).poisson(1, (4, 2, 50, 70)).astype(np.float32)
    return Frame(0, Sensor(70, 50), config.input, None, None, lambda: bins)


@pytest.mark.parametrize("data_name", ["gen1", "n-caltech"])
def test_a_crop_is_the_letterboxed_window_resampled(data_name):
    frame = noisy_frame(SETTINGS.changed(data_name=data_name))
    rows, columns, zoom = np.arange(-3, 37), np.arange(150, -2, -1), (0.3, 0.8)
    y, x = (rows + 0.5) / zoom[0], (columns + 0.5) / zoom[1]
    grid = torch.tensor(np.stack(np.meshgrid(x / 96 - 1, y / 64 - 1), -1)).expand(4, -1, -1, -1)
    expected = F.grid_sample(torch.tensor(frame.bins()).double(), grid, align_corners=False)
    (found,) = collate([[BinnedWindow.of(frame, packed=False).crop(rows, columns, zoom)]])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("size", ["32x32", "32x64", "64x96", "128x160"])
def test_a_student_trains_on_the_counts_that_it_will_read(size):
    frame = noisy_frame(configure(architecture="chain", input_size=size))
    (found,) = collate([[BinnedWindow.of(frame, packed=False).whole()]])
    np.testing.assert_array_equal(found, frame.bins())


@pytest.mark.parametrize("zoom", [(0.37, 0.8), (0.99, 0.5)])
def test_zooming_out_loses_no_event(zoom):
    frame = noisy_frame(configure(architecture="chain", input_size="32x64"))
    crop = BinnedWindow.of(frame, packed=False).crop(np.arange(-2, 32), np.arange(64)[::-1], zoom)
    assert collate([[crop]]).sum() == frame.sensor_bins().sum() > 0


@pytest.mark.parametrize("zoom", [0.61, 0.83, 0.97, 1.03, 1.24])
@pytest.mark.parametrize(("sources", "scaled"), [(300, 300), (300, 150), (304, 160), (150, 300)])
def test_a_zoom_leaves_events_as_near_their_labels_as_inference_does(sources, scaled, zoom):
    def displacement(zoom):
        """How far events lie from their labels on average, in pixels before the zoom."""
        pixels = np.arange(math.ceil(scaled * zoom) + 1)
        indices, weights = Axis.summing(pixels, sources, scaled, zoom)
        moved = (pixels + 0.5) / zoom - (indices + 0.5) * scaled / sources
        return np.average(moved, weights=weights)

    assert displacement(zoom) == pytest.approx(displacement(1), abs=0.03)


@pytest.mark.parametrize("mosaic_prob", [0, 1])
def test_a_packed_batch_is_widened_one_micro_batch_at_a_time(mosaic_prob, monkeypatch):
    recipe, widened, to = Recipe(batch_size=5, mosaic_prob=mosaic_prob), [], Packed.to
    batch, cpu = Batches(Rectangles(), SETTINGS, recipe, packed=True).make(0), torch.device("cpu")
    whole = batch.bins.to(cpu, True)
    monkeypatch.setattr(
        Packed, "to", lambda x, *a, **k: widened.append(x.samples) or to(x, *a, **k)
    )
    parts = batch.micro_batches(3, cpu)
    first = next(parts)
    assert widened == [2]
    bins, labels = map(torch.cat, zip(first, *parts, strict=True))
    assert widened == [2, 2, 1] and torch.equal(labels, batch.labels)
    torch.testing.assert_close(bins, whole)


@pytest.mark.parametrize("architecture", ["eas-snn", "chain"])
@pytest.mark.parametrize("mosaic_prob", [0, 0.5, 1])
def test_a_packed_batch_is_the_same_batch(mosaic_prob, architecture):
    settings = configure(input_size=(128, 192), num_classes=6, architecture=architecture)
    recipe = Recipe(batch_size=6, zoom_min=0.6, mosaic_prob=mosaic_prob)
    plain, packed = (
        Batches(Rectangles(), settings, recipe, packed=x).make(1) for x in (False, True)
    )
    assert plain.bins.any() and torch.equal(packed.labels, plain.labels)
    torch.testing.assert_close(packed.bins.to(torch.device("cpu"), True), plain.bins)


@pytest.mark.parametrize("unit", [1, 100, 0.5, -1])
def test_bins_cross_the_bus_as_bytes_only_if_nothing_is_lost(unit):
    frames = noisy_frame(SETTINGS), noisy_frame(SETTINGS, unit)
    packed = collate([[BinnedWindow.of(frame, packed=True).whole()] for frame in frames])
    assert packed.tensors[0].dtype == (torch.uint8 if unit == 1 else torch.float32)
    expected = [frame.bins() for frame in frames]
    np.testing.assert_allclose(packed.to(torch.device("cpu"), True), expected, 1e-5, 1e-5)

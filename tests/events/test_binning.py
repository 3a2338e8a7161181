import hashlib
import math

import cv2
import numpy as np
import pytest
from event_files import make_events
from numpy.testing import assert_allclose, assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import EVENT, Frame, InputSpec, Sensor, open_split

TINY = Sensor(5, 3)


def frame(events, sensor=TINY, time=300_000, **settings):
    return Frame(time, sensor, InputSpec(**settings), np.array(events, EVENT))


def test_bins_are_the_authors(reference_run, digits):
    golden, split = np.load(reference_run / "golden.npz"), open_split(digits / "test")
    for index in (0, 1):
        bins = split.frame(index, InputSpec(input_size=(128, 160))).bins()
        assert bins.max() > 5
        assert_allclose(bins, golden[f"{index}/bins"], rtol=0, atol=1e-6)


def test_bins_start_at_the_first_event_and_leave_out_the_remainder():
    times = [100, 109, 110, 139, 140, 143]
    bins = frame([(t, 4, 2, t % 2) for t in times]).sensor_bins()
    assert bins[:, :, 2, 4].tolist() == [[1, 1], [1, 0], [0, 0], [0, 1]]
    assert bins.sum() == 4


@pytest.mark.parametrize("aggregation", ["micro_sum", "voxel_grid", "timesurface", "voxel_cube"])
@pytest.mark.parametrize("times", [[], [7, 7]])
def test_a_window_of_no_length_is_empty(aggregation, times):
    made = frame([(t, 0, 0, 1) for t in times], aggregation=aggregation, input_size=(32, 64))
    assert_array_equal(made.bins(), np.zeros((4, made.settings.in_dim, 32, 64)))


def by_definition(events, aggregation, count, tau):
    first, last = int(events["t"][0]), int(events["t"][-1])
    width, bins = (last - first) // count, np.zeros((count, 4, 3, 5))
    for t, x, y, p in events.tolist():
        index, offset = divmod(t - first, width)
        for each in range(count):
            if aggregation == "voxel_grid":
                distance = abs(count * (t - first) / (last - first) - each)
                bins[each, 0, y, x] += (2 * p - 1) * max(1 - distance, 0)
            elif aggregation == "voxel_cube" and each == index:
                bins[each, (p + 1) * (int(offset >= width / 2) + 1) - 1, y, x] += 1
            elif aggregation == "timesurface" and each >= index:
                bins[each, p, y, x] = t
    if aggregation == "timesurface":
        for each in range(count):
            bins[each] = np.exp((bins[each] - (first + (each + 1) * width)) / tau)
    return bins


@pytest.mark.parametrize("aggregation", ["voxel_grid", "timesurface", "voxel_cube"])
@pytest.mark.parametrize(("data_name", "tau"), [("gen1", 50_000), ("n-caltech", 10_000)])
@pytest.mark.parametrize(("count", "span"), [(4, 200_000), (7, 101)])
def test_fixed_representations_follow_their_definitions(aggregation, data_name, tau, count, span):
    events = make_events(60, span=span, start=3000, sensor=TINY)
    made = frame(events, aggregation=aggregation, data_name=data_name, Tm=count)
    expected = by_definition(events, aggregation, count, tau)[:, : made.settings.in_dim]
    assert expected.max() > 0.5
    assert_allclose(made.sensor_bins(), expected, rtol=1e-6, atol=1e-12)


def test_a_time_surface_on_the_unix_clock():
    start = 1_700_000_000_000_000
    events = [(start, 0, 0, 0), (start + 200_000, 1, 0, 0)]
    surface = frame(events, aggregation="timesurface").sensor_bins()
    assert_allclose(surface[:, 0, 0, 0], [math.exp(-n) for n in (1, 2, 3, 4)], rtol=1e-6)
    assert np.count_nonzero(surface) == 4


@pytest.mark.parametrize("sensor", [(304, 240), (34, 34), (640, 512), (1280, 720), (3, 500)])
@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, cv2.INTER_LINEAR),
        ({"data_name": "n-caltech"}, cv2.INTER_CUBIC),
        ({"data_name": "n-caltech", "aggregation": "voxel_cube"}, cv2.INTER_NEAREST),
    ],
)
def test_the_letterbox_is_opencvs(sensor, settings, method):
    events = make_events(50_000, sensor=sensor)
    made = frame(events, Sensor(*sensor), Tm=1, input_size=(256, 320), **settings)
    scale = min(320 / sensor[0], 256 / sensor[1])
    width, height = (int(side * scale) for side in sensor)
    expected = np.zeros((made.settings.in_dim, 256, 320))
    image = made.sensor_bins()[0].astype(float).transpose(1, 2, 0)
    resized = cv2.resize(image, (width, height), interpolation=method)
    expected[:, :height, :width] = resized.transpose(2, 0, 1)
    assert expected.max() >= 1
    assert_allclose(made.bins()[0], expected, rtol=0, atol=1e-6 * expected.max())


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        ({}, "7cd638f23672"),
        ({"data_name": "n-caltech"}, "52ef5f694bb9"),
        ({"aggregation": "voxel_grid"}, "f8aedbcd7eb9"),
        ({"aggregation": "timesurface"}, "18dc0278f190"),
    ],
)
def test_every_machine_gives_the_same_bits(settings, digest):
    events = [(37 * n, n * n % 89, 7 * n % 59, n % 3 % 2) for n in range(5000)]
    bins = frame(events, Sensor(89, 59), input_size=(96, 128), **settings).bins()
    assert hashlib.sha256(bins.tobytes()).hexdigest()[:12] == digest


def test_a_model_of_rvts_histograms_gets_the_same_from_events():
    events = [(100_000, 3, 5, 0), (149_999, 3, 5, 0), (299_999, 3, 5, 1), (299_999, 2, 5, 1)]
    bins = frame(events, Sensor(1280, 720), data_name="gen4", Tl=4, input_size=(384, 640)).bins()
    assert bins[:, :, 2, 1].tolist() == [[2, 0], [0, 0], [0, 0], [0, 1]]
    assert bins.sum() == 3


def test_bins_past_the_limit_are_refused_before_they_are_made():
    with pytest.raises(UserError, match="the limit is"):
        frame([], Sensor(8192, 8192), Tm=64).bins()

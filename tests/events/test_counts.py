"""Fixed bins, shrinking by adding, and centring all keep every event."""

import numpy as np
import pytest
from event_files import make_events
from numpy.testing import assert_allclose, assert_array_equal

from eas_neuro.events import EVENT, Frame, InputSpec, Sensor


def frame(events, sensor, time=100_000, **settings):
    spec = InputSpec(**{"window": -100, "binning": "fixed", "resize": "sum"} | settings)
    return Frame(time, Sensor(*sensor), spec, np.array(events, EVENT))


@pytest.mark.parametrize("count", [1, 3, 7, 64])
def test_fixed_bins_divide_the_whole_window(count):
    events = np.zeros(2000, EVENT)
    events["t"] = 5000 + np.arange(2000)
    index = (events["t"] - 5000) * count // 2000
    for aggregation in ("micro_sum", "voxel_cube"):
        made = frame(events, (2, 2), 7000, window=-2, Tm=count, aggregation=aggregation)
        assert_array_equal(made.sensor_bins().sum((1, 2, 3)), np.bincount(index))
    made = frame(events, (2, 2), 7000, window=-2, Tm=count, aggregation="voxel_grid")
    assert_allclose(made.sensor_bins().sum(), -2000, rtol=1e-6)


def test_fixed_bins_do_not_move_with_the_events():
    bins = frame([(60_000, 0, 0, 1), (74_999, 0, 0, 1)], (2, 2), Tm=4).sensor_bins()
    assert bins.sum((1, 2, 3)).tolist() == [0, 0, 2, 0]


def test_fixed_bins_of_a_whole_recording_include_its_last_event():
    bins = frame([(t, 0, 0, 1) for t in range(10, 20)], (2, 2), window=0, Tm=3).sensor_bins()
    assert bins.sum((1, 2, 3)).tolist() == [4, 3, 3]


@pytest.mark.parametrize(
    ("sensor", "input_size", "target"),
    [
        ((34, 34), (17, 17), (17, 17)),
        ((34, 34), (8, 8), (8, 8)),
        ((49, 49), (16, 16), (16, 16)),
        ((46, 46), (26, 26), (26, 26)),  # In floats, pixel 23 falls just short of cell 13.
        ((120, 100), (64, 64), (64, 53)),
        ((346, 260), (96, 160), (127, 96)),
    ],
)
def test_shrinking_adds_each_event_to_its_cell(sensor, input_size, target):
    events = make_events(5000, span=100_000, sensor=sensor)
    # As tonic's Downsample does, multiply in floats and store the result as an integer.
    moved, expected = events.copy(), np.zeros((2, *input_size))
    for axis, factor in zip("xy", np.array(target) / sensor, strict=True):
        moved[axis] = events[axis] * factor
    np.add.at(expected, (moved["p"], moved["y"], moved["x"]), 1)
    made = frame(events, sensor, Tm=1, input_size=input_size)
    stored = Frame(made.time, made.sensor, made.settings, None, read_bins=made.sensor_bins)
    assert_array_equal(made.bins()[0], expected)
    assert_array_equal(stored.bins()[0], expected)


def test_shrinking_makes_no_bins_of_the_sensors_size():
    made = frame([(5, 8191, 8191, 1)], (8192, 8192), Tm=64, input_size=(32, 32))
    assert made.bins()[0, 1, 31, 31] == 1


def test_enlarging_repeats_pixels():
    bins = frame([(5, 1, 0, 1)], (2, 2), Tm=1, input_size=(4, 4)).bins()
    assert bins[0, 1].tolist() == [[0, 0, 1, 1]] * 2 + [[0] * 4] * 2


def test_centring_moves_the_events_extent_to_the_middle():
    events = [(1, 0, 0, 1), (2, 3, 1, 1)]
    made = frame(events, (12, 8), Tm=1, input_size=(4, 6), centred=True)
    assert np.argwhere(made.sensor_bins()[0, 1]).tolist() == [[3, 4], [4, 7]]
    assert np.argwhere(made.bins()[0, 1]).tolist() == [[1, 2], [2, 3]]
    assert made.events.tolist() == events

import tracemalloc

import numpy as np
import pytest
from event_files import SENSOR, dat_bytes, make_events
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eas_neuro import Detector
from eas_neuro.errors import UserError
from eas_neuro.events import EVENT, InputSpec, Recording, Stream, open_recording

SETTINGS = InputSpec(input_size=(64, 96))


def at(*times):
    return Recording.from_events("a", np.array([(t, 1, 1, 1) for t in times], EVENT), SENSOR)


def jostled(events, seed):
    """The same events, arriving up to a millisecond out of order."""
    delays = np.random.default_rng(seed).integers(0, 1000, len(events))
    return events[np.argsort(events["t"] + delays)]


@pytest.mark.parametrize(
    ("times", "every", "ends"),
    [
        ((0,), 50, [50_000]),
        ((49_999,), 50, [50_000]),
        ((50_000, 100_000), 50, [100_000, 150_000]),
        ((120_000, 260_000), 50, [150_000, 200_000, 250_000, 300_000]),
        ((-60_000, 10), 50, [-50_000, 0, 50_000]),
        ((10, 1200), 0.5, [500, 1000, 1500]),
        ((1_700_000_000_000_001,), 300, [1_700_000_000_100_000]),
    ],
)
def test_windows_end_at_multiples_on_the_files_clock(times, every, ends):
    assert [frame.time for frame in at(*times).frames(SETTINGS, every)] == ends
    assert at(*times).frame_count(SETTINGS, every) == len(ends)


def test_a_window_includes_its_start_and_not_its_end():
    frames = at(99_999, 100_000, 299_999, 300_000).frames(SETTINGS, 300)
    assert [frame.events["t"].tolist() for frame in frames] == [[100_000, 299_999], []]


def test_window_zero_takes_everything_so_far():
    frames = at(5, 400_000, 900_000).frames(InputSpec(window=0), 500)
    assert [len(frame.events) for frame in frames] == [2, 3]
    with pytest.raises(UserError, match="--set window"):
        at(5, 3_600_000_000).frame_count(InputSpec(window=0), 50)


def test_a_long_silence_gives_silent_frames():
    silent = [frame.silent for frame in at(0, 600_000_000).frames(SETTINGS, 50)]
    assert silent == [False] * 4 + [True] * 11_996 + [False]


@pytest.mark.parametrize("every", [0, -1, float("nan"), float("inf")])
def test_an_impossible_period_is_refused(every):
    with pytest.raises(UserError, match="--every"):
        at(0).frame_count(SETTINGS, every)


@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(0, 2000), max_size=30),
    start=st.sampled_from([0, 2**32 - 100_000]),
    every=st.sampled_from([7, 50, 500]),
)
def test_chunks_of_any_size_give_the_same_frames(seed, cuts, start, every):
    events = make_events(2000, seed, span=700_000, start=start)
    arriving = jostled(events, seed)
    arriving["t"] %= 2**32
    stream = Stream(SENSOR, SETTINGS, every)
    frames = [frame for chunk in np.split(arriving, sorted(cuts)) for frame in stream.feed(chunk)]
    frames += stream.finish()
    first, last = events["t"][[0, -1]] // (every * 1000) + 1
    assert [frame.time for frame in frames] == [n * every * 1000 for n in range(first, last + 1)]
    for frame in frames:
        inside = (frame.time - 200_000 <= events["t"]) & (events["t"] < frame.time)
        assert_array_equal(frame.events, events[inside])


@pytest.fixture(scope="module")
def whole(small, tmp_path_factory):
    """A detector, some events, and the boxes of the file that holds them."""
    events, path = make_events(20_000, span=200_000), tmp_path_factory.mktemp("whole") / "a.dat"
    path.write_bytes(dat_bytes(events))
    with Detector(small / "model.eas.h5", sensor=SENSOR, threads=1) as detector:
        boxes = detector.run(path)
        assert len(np.unique(boxes["class_confidence"])) > 20
        yield detector, events, boxes


@given(cuts=st.lists(st.integers(0, 20_000), max_size=20), seed=st.integers(0, 1000))
def test_chunks_of_any_size_give_the_same_boxes(whole, cuts, seed):
    detector, events, expected = whole
    boxes = [detector.feed(chunk) for chunk in np.split(jostled(events, seed), sorted(cuts))]
    assert_array_equal(np.concatenate([*boxes, detector.finish()]), expected)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param([("x", int), ("y", int), ("t", int), ("p", int)], id="tonic"),
        pytest.param([("x", "i2"), ("y", "i2"), ("p", "?"), ("t", "i8")], id="tonic's newer"),
        pytest.param([("t", "u8"), ("x", "u2"), ("y", "u2"), (("p", "on"), "?")], id="faery"),
    ],
)
def test_other_libraries_arrays_are_taken_as_they_are(whole, dtype):
    detector, events, expected = whole
    theirs = np.empty(len(events), dtype)
    for field in "txyp":
        theirs[field] = events[field]
    theirs.flags.writeable = False
    assert_array_equal(np.concatenate([detector.feed(theirs), detector.finish()]), expected)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (make_events(sensor=(200, 60)), "off the 90x60 sensor"),
        ({"t": [0.25], "x": [1], "y": [1], "p": [1]}, "whole microseconds"),
        (np.zeros((3, 4)), "need the fields"),
    ],
)
def test_a_stream_refuses_what_it_would_misread(events, cause):
    with pytest.raises(UserError, match=cause):
        Stream(SENSOR, SETTINGS).feed(events)


def test_memory_does_not_grow_with_the_recording(tmp_path):
    peaks = []
    for seconds in (6, 60):
        events = np.zeros(seconds * 50_000, EVENT)
        events["t"] = np.arange(len(events)) * 20
        (tmp_path / "a.dat").write_bytes(dat_bytes(events))
        tracemalloc.start()
        count = sum(1 for _ in open_recording(tmp_path / "a.dat").frames(SETTINGS, 50))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert count == seconds * 20
    assert peaks[1] < 1.2 * peaks[0]

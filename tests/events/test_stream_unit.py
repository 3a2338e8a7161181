"""A stream or an array in another unit gives the right windows, or is refused."""

import numpy as np
import pytest
from event_files import SENSOR, make_events

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Recording, Stream

SPEC = InputSpec()
UNIX = 1_589_163_147_000_000


def scene(count, start=0):
    """Two events per pixel per second, some of which share a time, as a camera's do."""
    events = make_events(count, span=count * 93, start=start)
    events["t"][1::20] = events["t"][::20]
    return events


def in_unit(events, unit):
    """The events as they should be read, and with their times in that unit."""
    right, stored = events.copy(), events.copy()
    if unit == "ms":
        stored["t"] //= 1000
        right["t"] = stored["t"] * 1000
    elif unit != "us":
        stored["t"] *= 1000
    if unit == "fine ns":
        stored["t"] += np.random.default_rng(0).integers(0, 400, len(events))
    return right, stored


def windows(frames):
    return [(frame.time, frame.events.tobytes()) for frame in frames]


def expected(events):
    return windows(Recording.from_events("", events, SENSOR, "us").frames(SPEC))


def fed(events, size, advancing=False):
    """The windows that a stream gives, and whether it went on to the end."""
    stream, given = Stream(SENSOR, SPEC), []
    try:
        for at in range(0, len(events), size):
            given += windows(stream.feed(events[at : at + size]))
            if advancing:
                given += windows(stream.advance(int(events["t"][at])))
        return given + windows(stream.finish()), True
    except UserError as error:
        assert "time_unit" in str(error)
        return given, False


@pytest.mark.parametrize("start", [0, 49_000_000, UNIX])
@pytest.mark.parametrize("unit", ["us", "ms", "ns"])
@pytest.mark.parametrize(("count", "size"), [(6000, 7), (6000, 6000), (70_000, 900)])
def test_a_stream_infers_its_unit_whatever_the_chunks(count, size, unit, start):
    right, stored = in_unit(scene(count, start), unit)
    assert fed(stored, size, advancing=start > 0) == (expected(right), True)
    assert windows(Recording.from_events("", stored, SENSOR).frames(SPEC)) == expected(right)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(("count", "unit"), [(300, "ms"), (300, "ns"), (2000, "fine ns")])
def test_an_unclear_unit_is_refused_before_any_window_is_given(count, unit, size):
    assert fed(in_unit(scene(count), unit)[1], size) == ([], False)


def test_microseconds_delay_no_window():
    events, stream = scene(2000), Stream(SENSOR, SPEC)
    closing = np.searchsorted(events["t"], 52_000)
    counts = [len(list(stream.feed(events[n : n + 1]))) for n in range(closing + 1)]
    assert counts == [0] * closing + [1]


def test_events_that_wait_for_the_unit_survive_a_reused_buffer():
    right, stored = in_unit(scene(6000), "ns")
    stream, buffer = Stream(SENSOR, SPEC), stored[:100].copy()
    for buffer[:] in np.split(stored, 60):
        assert not list(stream.feed(buffer))
    assert windows(stream.finish()) == expected(right)

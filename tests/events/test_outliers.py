"""Stray events are dropped and counted, and cost no time."""

import errno
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from event_files import SENSOR, WRITERS, dat_bytes, make_events, read
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eas_neuro import jit
from eas_neuro.errors import UserError
from eas_neuro.events import EVENT, Dropped, InputSpec, Stream, chunks, open_recording

SETTINGS = InputSpec(input_size=(64, 96))
LONG = make_events(200_000, span=4_000_000, start=600_000_000)


def windows(frames):
    return [(frame.time, frame.events.tobytes()) for frame in frames]


def fed(stream, *parts):
    return windows([*(frame for part in parts for frame in stream.feed(part)), *stream.finish()])


# faery writes no such event.
@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.aedat4", "a.es")])
def test_an_event_off_the_sensor_is_dropped_and_counted(name, tmp_path, notices):
    events = make_events()
    stored = events.copy()
    stored["x"][200] = 250
    WRITERS[name](tmp_path / name, stored)
    recording = open_recording(tmp_path / name)
    assert_array_equal(np.concatenate(list(recording.chunks())), np.delete(events, 200))
    assert recording.dropped == Dropped(off_sensor=1)
    assert notices.text.count("sensor are left out: 1.") == 1


@pytest.mark.parametrize("x", [-1, 65536 + 5, np.nan, np.inf])
def test_a_coordinate_that_does_not_fit_is_not_wrapped_onto_the_sensor(x, tmp_path):
    events = make_events()
    columns = {name: events[name] for name in "typ"} | {"x": np.append(x, events["x"][1:])}
    np.savez(tmp_path / "a.npz", **columns)
    assert_array_equal(read(tmp_path / "a.npz"), events[1:])


@pytest.mark.parametrize("at", [0, 200, 400])
@pytest.mark.parametrize(
    ("start", "stamp"),
    [(600_000_000, 0), (3_000_000_000, 0), (1_300_000, 0), (0, 600_000_000)],
)
def test_one_stray_time_adds_no_window(start, stamp, at, tmp_path):
    events = make_events(start=start)
    stored = np.insert(events, at, (stamp, 1, 1, 1))
    for name, content in (("clean.dat", events), ("a.dat", stored)):
        (tmp_path / name).write_bytes(dat_bytes(content))
    recording = open_recording(tmp_path / "a.dat")
    expected = windows(open_recording(tmp_path / "clean.dat").frames(SETTINGS))
    assert windows(recording.frames(SETTINGS)) == expected and len(expected) == 6
    assert recording.dropped == Dropped(mistimed=1)


def test_a_stray_at_the_clocks_end_is_no_wrap(tmp_path):
    events = make_events()
    (tmp_path / "a.dat").write_bytes(dat_bytes(np.insert(events, 200, (2**32 - 1, 1, 1, 1))))
    assert_array_equal(read(tmp_path / "a.dat"), events)


def test_a_burst_before_a_silence_is_no_stray(tmp_path):
    events = make_events()
    events["t"][50:] += 600_000_000
    (tmp_path / "a.dat").write_bytes(dat_bytes(events))
    assert_array_equal(read(tmp_path / "a.dat"), events)


@pytest.mark.parametrize("name", ["a.dat", "dsec.h5", "arrays.npz"])
@pytest.mark.parametrize("scanned", [False, True])
def test_any_span_is_read_on_its_own(name, scanned, tmp_path):
    events = LONG.copy()
    events["t"] += 2**32 - 602_000_000
    stored = np.insert(
        events, [2048 * 7, 99_000], [(10**8, 1, 1, 1), (events["t"][99_000], 900, 1, 1)]
    )
    WRITERS[name](tmp_path / name, stored)
    recording = open_recording(tmp_path / name, SENSOR, "us")
    assert not scanned or recording.statistics.events == len(events)
    assert np.abs(np.subtract(recording.span, events["t"][[0, -1]])).max() < 200
    for start in range(2**32 + 2_100_000, 2**32 - 2_300_000, -190_000):
        inside = (start <= events["t"]) & (events["t"] < start + 200_000)
        assert_array_equal(recording.between(start, start + 200_000), events[inside])


def count_decoded(recording, monkeypatch):
    """A list that gets the length of each chunk that the reader decodes."""
    method = "read" if recording.reader.seeks else "chunks"
    lengths, decode = [], getattr(recording.reader, method)

    def counting(*spans):
        for events in decode(*spans):
            lengths.append(len(events))
            yield events

    monkeypatch.setattr(recording.reader, method, counting)
    return lengths


@pytest.mark.parametrize("name", ["dsec.h5", "arrays.npz", "a.es"])
def test_a_file_is_decoded_once(name, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name, LONG)
    recording = open_recording(tmp_path / name)
    lengths = count_decoded(recording, monkeypatch)
    assert len(list(recording.frames(SETTINGS))) == 80
    assert len(recording.between(601_000_000, 601_200_000)) > 9000
    assert sum(lengths) == len(LONG)


def test_one_very_late_event_costs_each_window_one_more_chunk_at_most(tmp_path, monkeypatch):
    events = np.zeros(20 * chunks.CHUNK_EVENTS, EVENT)
    events["t"] = np.arange(len(events)) * 10
    events["t"][-5] = 0
    (tmp_path / "a.dat").write_bytes(dat_bytes(events))
    recording = open_recording(tmp_path / "a.dat")
    assert recording.statistics.events == len(events)
    tracemalloc.start()
    assert sum(1 for _ in recording.frames(SETTINGS, 200)) == 66
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * events.nbytes
    lengths = count_decoded(recording, monkeypatch)
    assert len(recording.between(0, 200_000)) == 20_001
    assert len(lengths) == 2


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_without_room_for_the_cache_a_file_is_decoded_again(tmp_path, monkeypatch):
    WRITERS["arrays.npz"](tmp_path / "a.npz", LONG)
    monkeypatch.setattr(chunks._Cache, "append", full_disk)
    assert_array_equal(read(tmp_path / "a.npz"), LONG)
    with pytest.raises(UserError, match="temporary folder is full"):
        open_recording(tmp_path / "a.npz").between(0, 10**9)


def test_caches_leave_most_of_the_temporary_folder_free(tmp_path, monkeypatch):
    WRITERS["evt2.raw"](tmp_path / "a.raw", events := make_events())
    size = 10 * events.nbytes
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=size - chunks._held()))
    recordings = [open_recording(tmp_path / "a.raw") for _ in range(5)]
    for recording in recordings:
        assert_array_equal(recording.between(0, 10**6), events)
    assert chunks._held() == 2 * events.nbytes


def test_events_that_fit_only_with_swapped_axes_are_refused(tmp_path):
    events = make_events(3000, sensor=(60, 61))
    np.save(tmp_path / "a.npy", events)
    with pytest.raises(UserError, match="--swap-xy"):
        read(tmp_path / "a.npy", sensor=(90, 60))
    assert len(read(tmp_path / "a.npy", sensor=(90, 60), swap_xy=True)) == len(events)


@pytest.mark.parametrize(
    "fact", [{"geometry": [60, 90]}, {"sensor_size": [90, 60, 2]}, {"resolution": "90x60"}]
)
def test_a_size_is_read_however_it_is_stated(fact, tmp_path):
    events = make_events(sensor=(80, 50))
    np.savez(tmp_path / "a.npz", events=events, **fact)
    assert open_recording(tmp_path / "a.npz").sensor == (90, 60)


def test_old_caches_give_way_and_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CACHE_FILES", 2)
    WRITERS["evt2.raw"](tmp_path / "a.raw", events := make_events())
    recordings = [open_recording(tmp_path / "a.raw") for _ in range(3)]
    for recording in recordings * 2:
        assert_array_equal(recording.between(0, 10**6), events)
        assert len(chunks._caches) <= 2


def test_a_full_disk_under_numbas_cache_stops_nothing(monkeypatch):
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full_disk)
    function = jit.compiled(lambda x: x + 1)
    assert function(1) == 2 and function.stats.cache_misses and function.stats.cache_path


@given(cuts=st.lists(st.integers(0, 405), max_size=12), every=st.booleans())
def test_a_stream_drops_and_counts_however_it_is_chunked(cuts, every):
    events = make_events(start=600_000_000)
    now = int(events["t"][300])
    strays = [
        (0, 1, 1, 1),
        (0, 1, 1, 1),
        (now, 90, 1, 1),
        (now - 50_000, 1, 1, 1),
        (10**15, 1, 1, 1),
    ]
    arriving = np.insert(events, [0, 100, 300, 300, 350], strays)
    stream = Stream(SENSOR, SETTINGS)
    parts = np.split(arriving, range(1, 405) if every else sorted(cuts))
    assert fed(stream, *parts) == fed(Stream(SENSOR, SETTINGS), events) != []
    assert stream.dropped == Dropped(late=2, off_sensor=1, mistimed=2)


def test_a_stray_ahead_of_a_quiet_stream_does_not_make_the_rest_late():
    events, stream = make_events(start=1000), Stream(SENSOR, SETTINGS)
    frames = [*stream.feed(np.insert(events[:200], 100, (500_000, 1, 1, 1)))]
    frames += [*stream.feed(np.array([(60_000_000, 1, 1, 1)], EVENT)), *stream.advance(100_000)]
    assert windows(frames) + fed(stream, events[200:]) == fed(Stream(SENSOR, SETTINGS), events)
    assert stream.dropped == Dropped(mistimed=2)


def test_a_stream_keeps_events_after_a_real_silence():
    events = make_events()
    events["t"][200:] += 50_000_000
    events["t"][-1] += 50_000_000
    stream = Stream(SENSOR, InputSpec(window=-50))
    frames = fed(stream, *np.split(events, 400))
    assert b"".join(content for _, content in frames) == events.tobytes()
    assert stream.dropped == Dropped()


def test_advancing_closes_the_windows_of_a_quiet_camera():
    stream, events = Stream(SENSOR, SETTINGS), make_events(span=40_000)
    assert not list(stream.advance(20_000)) and not list(stream.feed(events))
    frames = list(stream.advance(260_000))
    assert [(f.time, len(f.events)) for f in frames] == [
        (50_000 * n, 400 * (n < 5)) for n in range(1, 6)
    ]
    assert not list(stream.advance(100_000))
    later = np.array([(249_999, 1, 1, 1), (250_000, 2, 2, 1)], EVENT)
    assert fed(stream, later) == [(300_000, later[1:].tobytes())]
    assert stream.dropped == Dropped(late=1)


def test_a_second_recording_is_not_dropped_in_silence():
    stream = Stream(SENSOR, SETTINGS)
    list(stream.feed(make_events(start=9_000_000)))
    with pytest.raises(UserError, match=r"Call finish\(\)"):
        stream.feed(make_events(span=2_000_000))


def test_a_refused_chunk_does_not_jam_a_stream():
    stream, events = Stream(SENSOR, SETTINGS), make_events()
    with pytest.raises(UserError, match="off the 90x60 sensor"):
        stream.feed(make_events(sensor=(900, 600)))
    assert fed(stream, events) == fed(Stream(SENSOR, SETTINGS), events) != []

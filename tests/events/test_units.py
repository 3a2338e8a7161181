"""The unit of a table's times: stated, else usual, else the only possible one."""

import h5py
import numpy as np
import pytest
from event_files import make_events, read, text
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, open_recording

UNIX = 1_589_163_147_368_868


def scene(rate, count=12_000):
    """A 346x260 camera at `rate` events a pixel a second, several of which may share a time."""
    events = make_events(count, sensor=(346, 260))
    events["t"] = np.sort(np.random.default_rng(0).integers(0, count / rate / 0.09, count))
    return events


def save(path, events, t):
    np.savez(path := path / "a.npz", t=t, **{name: events[name] for name in "xyp"})
    return path


FORMS = {
    "microseconds": lambda t: t,
    "computed microseconds": lambda t: t / 1e6 * 1e6,
    "seconds": lambda t: t / 1e6,
    "milliseconds": lambda t: t / 1e3,
    "computed milliseconds": lambda t: t / 1e6 * 1e3,
    "milliseconds from Unix seconds": lambda t: ((t + UNIX) / 1e6 - UNIX / 1e6) * 1e3,
    "nanoseconds": lambda t: t * 1000,
}


@pytest.mark.parametrize("rate", [0.3, 3, 40])
@pytest.mark.parametrize("form", FORMS)
def test_times_from_zero_are_read_right(form, rate, tmp_path):
    events = scene(rate)
    path = save(tmp_path, events, FORMS[form](events["t"]))
    assert_array_equal(read(path), events)


@pytest.mark.parametrize("start", [0, UNIX // 1000 * 1000])
def test_whole_milliseconds(start, tmp_path):
    events = scene(1.7)
    events["t"] = start + events["t"] // 1000 * 1000
    assert_array_equal(read(save(tmp_path, events, events["t"] // 1000)), events)


def test_a_calm_scene_in_whole_milliseconds_is_not_taken_for_a_frantic_one(tmp_path):
    events = scene(0.2, 80_000)
    with pytest.raises(UserError, match=r"0\.2\d* in ms, or 2.* in us"):
        read(save(tmp_path, events, events["t"] // 1000))


def test_a_frantic_scene_in_nanoseconds_is_not_taken_for_a_calm_one(tmp_path):
    events = scene(150, 80_000)
    with pytest.raises(UserError, match=r"in ns, or 0\.1\d* in us"):
        read(save(tmp_path, events, events["t"] * 1000))


def test_a_real_camera_that_is_busy_in_one_part_keeps_its_microseconds(shared, tmp_path):
    events = read(shared / "recordings/gen3_evt2.raw")
    assert_array_equal(read(save(tmp_path, events, events["t"]), sensor="640x480"), events)


def test_nanoseconds_as_large_as_unix_milliseconds(tmp_path):
    events = scene(3)
    events["t"] += 1_600_000_000
    assert_array_equal(read(save(tmp_path, events, events["t"] * 1000)), events)


@pytest.mark.parametrize("rate", [0.003, 0.03])
def test_quiet_microseconds_or_busy_nanoseconds_are_refused(rate, tmp_path):
    events = scene(rate, 80_000)
    with pytest.raises(UserError, match=rf"{rate}\d* in us, or 3[.\d]* in ns\. Give --time-unit"):
        read(path := save(tmp_path, events, events["t"]))
    assert_array_equal(read(path, time_unit="us"), events)


def test_quiet_events_in_a_cameras_bursts_are_microseconds(tmp_path):
    events = scene(0.03, 80_000)
    events["t"][1::4] = events["t"][::4]
    assert_array_equal(read(save(tmp_path, events, events["t"])), events)


def test_very_sparse_microseconds_are_not_taken_for_nanoseconds(tmp_path):
    events = scene(0.0003)
    with pytest.raises(UserError, match="unclear"):
        read(save(tmp_path, events, events["t"]))


@pytest.mark.parametrize("count", [60, 900, 3000])
@pytest.mark.parametrize("form", ["microseconds", "seconds"])
def test_a_short_sparse_table_has_the_usual_unit(form, count, tmp_path):
    events = make_events(count, span=2_000_000, sensor=(1280, 720))
    assert_array_equal(read(save(tmp_path, events, FORMS[form](events["t"]))), events)


@pytest.mark.parametrize("count", [100, 900])
@pytest.mark.parametrize("form", [lambda t: t // 1000, lambda t: t * 1000, lambda t: t * 999])
def test_a_small_table_in_an_unusual_unit_is_refused(form, count, tmp_path):
    events = make_events(count)
    with pytest.raises(UserError, match="unclear"):
        read(save(tmp_path, events, form(events["t"])))


def test_a_packet_stamped_zero_is_left_out(tmp_path):
    events = scene(3)
    events["t"] += 600_000_000
    events["t"][:300] = 0
    assert_array_equal(read(save(tmp_path, events, events["t"])), events[300:])


def test_neither_a_stray_nor_a_silence_changes_the_unit(tmp_path):
    events = scene(3)
    events["t"][1:] += 600_000_000
    events["t"][7000:] += 600_000_000
    assert_array_equal(read(save(tmp_path, events, events["t"])), events[1:])


@pytest.mark.parametrize("value", ["ns", b"nanoseconds", "nano-seconds", "1e-9 s", "0.001 us"])
@pytest.mark.parametrize("owner", ["events/t", "events"])
def test_an_hdf5_attribute_states_the_unit(owner, value, tmp_path):
    events = make_events(60)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_group("events").update({n: events[n] for n in "xyp"}, t=events["t"] * 1000)
        file[owner].attrs["units"] = np.bytes_(value) if isinstance(value, bytes) else value
    assert_array_equal(read(tmp_path / "a.h5"), events)


def test_a_multiple_of_a_unit_is_not_taken_for_that_unit(tmp_path):
    (tmp_path / "a.csv").write_text(text(make_events(), header="time [10 us],x,y,p\n"))
    with pytest.raises(UserError, match=r"count in 'time \[10 us\]'"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("count", [17, 3000])
@pytest.mark.parametrize("unit", [None, "us"])
def test_times_that_a_spreadsheet_cut_are_refused(unit, count, tmp_path):
    events = make_events(count, start=UNIX)
    (tmp_path / "a.csv").write_text(text(events, "{t:.5E},{x},{y},{p}"))
    with pytest.raises(UserError, match="too coarse"):
        read(tmp_path / "a.csv", time_unit=unit)


@pytest.mark.parametrize("span", [300_000, 300_000_000])
@pytest.mark.parametrize("count", [100, 3000])
def test_float32_unix_seconds_are_refused(count, span, tmp_path):
    events = make_events(count, span=span, start=UNIX)
    with pytest.raises(UserError, match=r"too coarse|unclear"):
        read(save(tmp_path, events, (events["t"] / 1e6).astype(np.float32)))


@pytest.mark.parametrize("window", [-80, 0])
def test_one_time_for_each_fixed_bin_fills_them_all(window, tmp_path):
    events = make_events(800)
    recording = open_recording(save(tmp_path, events, np.arange(8).repeat(100) * 10), None, "ms")
    bins = recording.sample(InputSpec(window=window, Tm=8, binning="fixed")).sensor_bins()
    assert bins.sum((1, 2, 3)).tolist() == [100] * 8
    with pytest.raises(UserError, match="too coarse"):
        recording.sample(InputSpec(window=window, Tm=9, binning="fixed"))


def test_times_must_be_finer_than_the_models_bins(tmp_path):
    events = make_events(span=1_000_000)
    recording = open_recording(save(tmp_path, events, np.round(events["t"] / 1e6, 1)), None, "s")
    assert recording.frame_count(InputSpec(window=-1000), 100) == 11
    with pytest.raises(UserError, match=r"too coarse.* 0\.1 s apart"):
        recording.frame_count(InputSpec(window=-200), 100)

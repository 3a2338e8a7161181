"""Labels of RAW files, on the camera's clock or on Metavision's."""

import json

import numpy as np
import pytest
from event_files import evt2_bytes, make_boxes, make_events, read
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, open_split

SPEC = InputSpec()


def write_split(folder, start, times):
    """Two seconds of events from `start`, which is their first TIME_HIGH too."""
    events = make_events(span=2_000_000, start=start)
    events["t"][0] = start
    (folder / "a.raw").write_bytes(evt2_bytes(events))
    np.save(folder / "a_bbox.npy", make_boxes(*((t, 5, 5, 20, 20) for t in times)))
    return events


@pytest.mark.parametrize(
    ("start", "times", "shift"),
    [
        (6_400_000, [300_000, 900_000], 6_400_000),
        (6_400_000, [6_700_000, 7_300_000], 0),
        (384_000, [280_000, 900_000, 1_900_000], 384_000),
        (384_000, [0, 280_000, 900_000, 2_050_000], 384_000),
        (384_000, [664_000, 1_284_000, 2_284_000], 0),
        (6400, [300_000, 900_000], 0),  # The clocks differ by less than a bin.
    ],
)
def test_the_only_clock_that_the_labels_fit_is_used(start, times, shift, tmp_path):
    events = write_split(tmp_path, start, times)
    events["t"] -= shift
    frames = list(open_split(tmp_path, settings=SPEC).frames(SPEC))
    assert [frame.time for frame in frames] == [t for t in times if t]
    for frame in frames:
        inside = (frame.time - 200_000 <= events["t"]) & (events["t"] < frame.time)
        assert inside.any()
        assert_array_equal(frame.events, events[inside])


def test_labels_that_fit_both_clocks_need_the_option(tmp_path):
    events = write_split(tmp_path, 128_000, [500_000, 900_000])
    with pytest.raises(UserError, match=r"128 ms later\. Give --clock metavision"):
        open_split(tmp_path, settings=SPEC)
    assert len(open_split(tmp_path, settings=InputSpec(Tm=1))) == 2
    for clock, shift in (("camera", 0), ("metavision", 128_000)):
        last = open_split(tmp_path, clock=clock).frame(0, SPEC).events["t"][-1]
        assert last + shift == events["t"][events["t"] < 500_000 + shift][-1]


def test_labels_that_fit_neither_clock_or_not_the_stated_one_are_refused(tmp_path):
    for times, clock in (([3_500_000, 4_000_000], None), ([300_000, 900_000], "camera")):
        write_split(tmp_path, 6_400_000, times)
        with pytest.raises(UserError, match="miss its recording's events"):
            open_split(tmp_path, clock=clock)


def test_a_recording_alone_can_be_read_on_either_clock(tmp_path, cli):
    events = write_split(tmp_path, 128_000, [500_000])
    assert_array_equal(read(tmp_path / "a.raw"), events)
    assert json.loads(cli("info", "a.raw", "--clock", "metavision", "--json").out)["t_first"] == 0
    assert "Did you mean 'metavision'" in cli("info", "a.raw", "--clock", "metavison").err


def test_labels_on_metavisions_clock_score_as_on_the_cameras(shared, tmp_path):
    folder = shared / "faults/metavision_clock"
    labels = np.load(folder / "a_bbox.npy")
    labels["t"] += 409_600
    np.save(tmp_path / "a_bbox.npy", labels)
    (tmp_path / "a.raw").symlink_to(folder / "a.raw")
    pairs = zip(open_split(folder).frames(SPEC), open_split(tmp_path).frames(SPEC), strict=True)
    for theirs, ours in pairs:
        assert ours.sensor_bins().any()
        assert_array_equal(theirs.sensor_bins(), ours.sensor_bins())

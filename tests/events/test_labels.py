"""Labels are checked against their recordings."""

import numpy as np
import pytest
from event_files import make_boxes, make_events, write_gen1, write_rvt
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, open_split

GEN1_SIZE = (304, 240)
TIMES = range(280_000, 3_000_000, 300_000)
LABELS = make_boxes(*((t, x, 25, 20, 20) for t in TIMES for x in (5, 30, 60)))


def changed(labels=LABELS, **fields):
    labels = labels.astype([(name, "f8") for name in labels.dtype.names])
    for name, values in fields.items():
        labels[name] = values
    return labels


def write(folder, labels, start=0, files=12, **options):
    """Sound files, with these labels in the last."""
    events = make_events(span=3_000_000, start=start)
    for index in range(1, files):
        write_gen1(folder, changed(t=LABELS["t"] + start), events, name=str(index), **options)
    return write_gen1(folder, labels, events, name="z", **options)


def last_labels(folder):
    frames = open_split(folder).recordings[-1].frames(InputSpec())
    return np.concatenate([frame.labels for frame in frames])


@pytest.mark.parametrize("sensor", [(90, 60), GEN1_SIZE])
@pytest.mark.parametrize(
    ("labels", "start", "cause"),
    [
        (changed(t=LABELS["t"] / 1e3), 0, "would fit as milliseconds"),
        (changed(t=LABELS["t"] / 1e3 + 60_000), 60_000_000, "would fit as milliseconds"),
        (changed(t=LABELS["t"] / 1e6), 0, "would fit as seconds"),
        (changed(t=LABELS["t"] * 1e3), 0, "would fit as nanoseconds"),
        (changed(t=LABELS["t"] + 1_589_163_147_368_868), 0, r"\d\. Give t in microseconds"),
        (changed(t=LABELS["t"] + 60_000_000), 0, r"\d\. Give t in microseconds"),
        (changed(t=LABELS["t"] + 1_500_000), 0, "miss its recording's events"),
        (LABELS, 60_000_000, "miss its recording's events"),
        (changed(x=0.1, y=0.5, w=0.2, h=0.3), 0, "from 0 to 1"),
        (changed(x=LABELS["x"] * 20), 0, "20 of its 30 labels are outside|30 of its 30"),
    ],
)
def test_a_file_that_is_plainly_off_is_refused(labels, start, cause, sensor, tmp_path):
    with pytest.raises(UserError, match=f"z_bbox.npy: .*({cause})"):
        open_split(write(tmp_path, labels, start, sensor=sensor))


def test_files_of_one_label_each_are_judged_together(tmp_path):
    for name in "abcdefghijkl":
        write_gen1(tmp_path, make_boxes((280, 5, 5, 20, 20)), name=name)
    with pytest.raises(UserError, match="would fit as milliseconds"):
        open_split(tmp_path)


def test_far_corners_are_not_taken_for_sides(tmp_path):
    corners = changed(w=LABELS["x"] + LABELS["w"], h=LABELS["y"] + LABELS["h"])
    with pytest.raises(UserError, match="far corner"):
        open_split(write(tmp_path, corners, files=1))


def test_rvts_boxes_are_checked(tmp_path):
    labels = make_boxes((100_000, 0.1, 0.1, 0.5, 0.5))
    with pytest.raises(UserError, match=r"labels\.npz: its boxes run from 0 to 1"):
        open_split(write_rvt(tmp_path, np.zeros((1, 20, 360, 640), np.uint8), labels, [0]))


@pytest.mark.parametrize(
    ("odd", "where"),
    [
        ((0, 5, 5, 9, 9), "before or after"),
        ((60_000_000, 5, 5, 9, 9), "before or after"),
        ((2_980_000, 400, 5, 9, 9), "outside"),
    ],
)
def test_an_odd_label_is_counted_and_kept_only_in_a_published_set(odd, where, tmp_path, notices):
    labels = np.concatenate([LABELS, make_boxes(odd)])
    assert_array_equal(last_labels(write(tmp_path / "own", labels, files=1)), LABELS)
    assert len(last_labels(write(tmp_path / "gen1", labels, files=1, sensor=GEN1_SIZE))) == 31
    own, published = notices.messages
    assert where in own and ": 1, the first in" in own and own.endswith("left out.")
    assert where in published and published.endswith("kept, as in the paper.")


@pytest.mark.parametrize("sensor", [(90, 60), GEN1_SIZE])
@pytest.mark.parametrize("step", [1, 400])
def test_a_frames_labels_that_are_microseconds_apart_are_joined(step, sensor, tmp_path):
    scattered = changed(t=LABELS["t"] + np.arange(30) % 3 * step)
    assert_array_equal(last_labels(write(tmp_path, scattered, sensor=sensor)), LABELS)


@pytest.mark.parametrize(
    "times",
    [
        pytest.param(range(500_000, 550_000, 1000), id="a thousand a second"),
        pytest.param([50_000], id="one, early"),
        pytest.param([3_100_000], id="after the scene came to rest"),
    ],
)
def test_unusual_but_sound_times_are_left_alone(times, tmp_path, notices):
    labels = make_boxes(*((t, 5, 5, 20, 20) for t in times))
    assert_array_equal(last_labels(write(tmp_path, labels, files=1)), labels)
    assert not notices.messages


@pytest.mark.parametrize("count", [400, 40_000])
def test_a_recording_out_of_order_is_not_blamed_on_its_labels(count, tmp_path):
    events = make_events(count, span=3_000_000)
    write_gen1(tmp_path, LABELS, np.random.default_rng(0).permutation(events))
    assert_array_equal(last_labels(tmp_path), LABELS)


@pytest.mark.parametrize("command", ["evaluate", "profile-energy", "report", "export", "train"])
def test_every_command_that_reads_a_split_checks_it(command, cli, small, tmp_path):
    split = write(tmp_path / "train", changed(t=LABELS["t"] / 1e3), files=1)
    arguments = {
        "export": (small / "checkpoint.pt", "--calibrate", split),
        "train": (tmp_path, "-o", "run"),
    }
    result = cli(command, *arguments.get(command, (split, "-m", small / "model.eas.h5")))
    assert result.code == 2 and "would fit as milliseconds" in result.err

"""A user's decode function makes a detector of an imported network."""

import numpy as np
import pytest
from thirds import SENSOR, events_in, thirds

import eas_neuro
from eas_neuro.events import BOX, write_dat


def decode(spikes):
    """A box of each third that fires. The output is [T, N, 3], for a batch of one."""
    rates = spikes.mean(0)[0]
    return [(3 * k, 0, 3 * k + 3, 6, rates[k], k // 2) for k in np.flatnonzero(rates)]


def as_torchvision(spikes):
    rows = np.reshape(decode(spikes), (-1, 6))
    return [{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}]


@pytest.fixture
def split(tmp_path):
    """Three windows, on a sensor of twice the network's size."""
    events = np.hstack([events_in(third, 100_000 * third) for third in range(3)])
    events["x"], events["y"] = 2 * events["x"] + 1, 2 * events["y"]
    write_dat(tmp_path / "a_td.dat", events, (2 * SENSOR.width, 2 * SENSOR.height))
    labels = [(100_000 * (k + 1), 6 * k, 0, 6, 12, k // 2, 0, 1) for k in range(3)]
    np.save(tmp_path / "a_bbox.npy", np.array(labels, BOX))
    return tmp_path


@pytest.mark.parametrize("function", [decode, as_torchvision])
def test_a_detector_gives_its_boxes_in_the_sensors_pixels(function, split):
    with eas_neuro.Detector(thirds(), decode=function, every_ms=100) as detector:
        boxes = detector.run(split / "a_td.dat")
    assert boxes.tolist() == np.load(split / "a_bbox.npy").tolist()


def test_evaluate_and_compare_take_it(split, tmp_path):
    assert eas_neuro.evaluate(thirds(), split, decode=decode, keep=tmp_path).map == 1
    # The cache cannot tell two functions apart, so it must hold nothing of the first.
    assert eas_neuro.evaluate(thirds(), split, decode=lambda _: [], keep=tmp_path).map == 0
    found = eas_neuro.compare(thirds(), thirds(order=(0, 2, 1)), split, decode=decode)
    assert (found.same, found.lost, found.gained) == (1, 2, 2)
    assert found.scores[0].map == 1 > found.scores[1].map


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.ones((2, 5)), r"shape is \[2, 5\]"),
        (None, "must return an array"),
        ([(3, 0, 1, 6, 1, 0)], "ends before it starts"),
        ([(0, 0, 3, 6, 0, 0.9)], "gave the class 0.9"),
        ([(0, 0, 3, 6, 0.9, 2)], "classes are from 0 to 1"),
    ],
)
def test_rows_of_another_layout_are_refused(rows, cause, split):
    with pytest.raises(eas_neuro.UserError, match=cause):
        eas_neuro.evaluate(thirds(), split, decode=lambda _: rows)


def test_without_one_the_refusal_says_so(split):
    with pytest.raises(eas_neuro.UserError, match="a decode function"):
        eas_neuro.evaluate(thirds(), split)
    with pytest.raises(eas_neuro.UserError, match="top level of a module"):
        eas_neuro.evaluate(thirds(), split, decode=lambda _: [], workers=2)


def test_its_classes_can_be_named_and_it_survives_other_settings(split):
    (split / "classes.txt").write_text("near\nfar\n")
    assert eas_neuro.evaluate(thirds(), split, decode=decode, class_names=["near", "far"]).map == 1
    assert eas_neuro.evaluate(thirds(), split, decode=decode, class_names=["far", "near"]).map == 0
    with eas_neuro.Detector(thirds(), decode=decode, settings={"class_names": "a,b"}) as detector:
        again = detector.model.with_settings({"window": -50})
    assert again.task.labels == ("a", "b") and again.task.function is decode
    named = thirds(class_names="a,b,c")
    assert eas_neuro.compare(named, named, split / "a_td.dat", decode=decode).by_size["small"]

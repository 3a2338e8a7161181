import csv
import json

import numpy as np
import pytest
from event_files import make_boxes
from numpy.testing import assert_allclose, assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.tasks.detection import BOX, to_boxes
from eas_neuro.tasks.files import record_writer

THRESHOLDS = 0.01, 0.65
BOXES = make_boxes((1_700_000_000_000_001, 0.1, -2, 3, 4, 0, 0.3), (5, 6, 7, 8, 9, 1, 0.5))
NAMES = ("=1+1", 'a "b", c')


def test_boxes_are_scored_suppressed_by_class_and_put_on_the_sensor():
    rows = [
        [20, 20, 20, 20, 0.5, 0.8, 0.1],
        [21, 20, 20, 20, 1.0, 0.9, 0.1],  # It overlaps the first by 19 / 21, and beats it.
        [21, 20, 20, 20, 0.5, 0.1, 0.6],  # Another class.
        [26, 20, 20, 20, 0.5, 0.4, 0.1],  # It overlaps the best by only 15 / 25.
        [70, 40, 10, 10, 0.1, 0.09, 0.0],  # Below 0.01.
    ]
    expected = make_boxes(
        (7, 22, 20, 40, 40, 0, 0.9), (7, 22, 20, 40, 40, 1, 0.3), (7, 32, 20, 40, 40, 0, 0.2)
    )
    assert_array_equal(to_boxes(np.array(rows), 7, 0.5, *THRESHOLDS), expected)
    assert len(to_boxes(np.array(rows[-1:]), 7, 0.5, *THRESHOLDS)) == 0


def overlap(a, b):
    shared = np.minimum(a[:2] + a[2:4] / 2, b[:2] + b[2:4] / 2)
    shared = (shared - np.maximum(a[:2] - a[2:4] / 2, b[:2] - b[2:4] / 2)).clip(0).prod()
    return shared / (a[2:4].prod() + b[2:4].prod() - shared)


def test_suppression_in_a_crowd_follows_its_definition():
    rows = np.random.default_rng(0).random((150, 7)) * [10, 10, 20, 20, 1, 1, 1]
    rows[:, 2:4] += 20
    kept = []
    for row in sorted(rows, key=lambda row: -row[4] * row[5:].max()):
        rivals = (best for best in kept if best[5:].argmax() == row[5:].argmax())
        if row[4] * row[5:].max() >= 0.01 and all(overlap(row, best) <= 0.65 for best in rivals):
            kept.append(row)
    assert 10 < len(kept) < 75
    boxes = to_boxes(rows, 0, 1, *THRESHOLDS)
    assert_allclose(boxes["w"], [row[2] for row in kept], rtol=1e-6)


def test_a_side_that_overflowed_stays_finite():
    (box,) = to_boxes(np.array([[5, 5, np.inf, 5, 1, 1, 0]]), 0, 1, *THRESHOLDS)
    assert np.isfinite(box.tolist()).all()


def written(path, repeats):
    with record_writer(path, NAMES, BOX) as write:
        for _ in range(repeats):
            write(BOXES)
            write(BOXES[:0])
    return path


@pytest.mark.parametrize("repeats", [0, 600])
def test_npy_and_json_hold_every_box(repeats, tmp_path):
    assert_array_equal(np.load(written(tmp_path / "a.npy", repeats)), np.tile(BOXES, repeats))
    rows = json.loads(written(tmp_path / "a.JSON", repeats).read_text())
    assert [row.pop("class_name") for row in rows] == list(NAMES) * repeats
    stored = np.array([tuple(row.values()) for row in rows], BOXES.dtype)
    assert_array_equal(stored, np.tile(BOXES, repeats))


def test_class_names_stay_text_in_a_spreadsheet(tmp_path):
    first, second = csv.DictReader(written(tmp_path / "a.csv", 1).read_text().splitlines())
    assert (first["class_name"], second["class_name"]) == ("'=1+1", NAMES[1])
    assert (first["t"], first["x"], first["y"]) == ("1700000000000001", "0.1", "-2.0")


def test_a_run_that_fails_leaves_the_old_file(tmp_path):
    old = written(tmp_path / "a.csv", 1).read_bytes()
    with pytest.raises(KeyboardInterrupt), record_writer(tmp_path / "a.csv", NAMES, BOX) as write:
        write(BOXES[:1])
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"\.npy, \.csv or \.json"):
        written(tmp_path / "a.xlsx", 1)

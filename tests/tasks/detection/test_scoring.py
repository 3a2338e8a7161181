"""Cases worked out on paper. COCO averages precision over 101 recalls, from 0 to 1."""

import tracemalloc

import numpy as np
import pytest
from coco_reference import reference_scores
from event_files import make_boxes

from eas_neuro.errors import UserError
from eas_neuro.tasks.detection import BOX, COCO, Protocol, score

GEN1 = Protocol("prophesee", 500_000, 10, 30)
NAMES = ("car", "pedestrian")
LATE = 600_000
CAR = (LATE, 100, 100, 40, 40)
# One of two labels found: precision is 1 at the 51 recalls up to a half, then 0.
ONE_MISSED = 51 / 101


def mean_ap(protocol, *windows):
    pairs = [(make_boxes(*labels), make_boxes(*boxes)) for labels, boxes in windows]
    return pytest.approx(score(pairs, NAMES, protocol).map)


@pytest.mark.parametrize(
    ("label", "counts"),
    [
        pytest.param((500_000, 0, 0, 40, 40), False, id="at half a second"),
        pytest.param((500_001, 0, 0, 40, 40), True, id="just after"),
        pytest.param((LATE, 0, 0, 9.9, 40), False, id="narrow"),
        pytest.param((LATE, 0, 0, 40, 9.9), False, id="low"),
        pytest.param((LATE, 0, 0, 10, 40), True, id="side of 10"),
        pytest.param((LATE, 0, 0, 18, 23.9), False, id="short diagonal"),
        pytest.param((LATE, 0, 0, 18, 24), True, id="diagonal of 30"),
    ],
)
def test_a_missed_label_counts_only_if_it_passes_each_filter(label, counts):
    windows = ([CAR], [CAR]), ([label], [])
    assert mean_ap(COCO, *windows) == ONE_MISSED
    assert mean_ap(GEN1, *windows) == (ONE_MISSED if counts else 1)


@pytest.mark.parametrize(("sides", "expected"), [((9, 40), 1), ((20, 20), 1), ((18, 24), 0.5)])
def test_a_false_box_counts_only_if_it_is_large_enough(sides, expected):
    # The false box comes first, so the true one is reached at a precision of a half.
    window = [CAR], [(LATE, 0, 0, *sides, 0, 0.9), (*CAR, 0, 0.8)]
    assert mean_ap(COCO, window) == 0.5
    assert mean_ap(GEN1, window) == expected


def test_a_time_whose_labels_are_all_filtered_is_not_scored():
    emptied = [(LATE, 0, 0, 5, 5)], [(*CAR, 0, 0.9)]
    assert mean_ap(GEN1, ([CAR], [(*CAR, 0, 0.8)]), emptied) == 1


def test_a_label_time_sees_only_its_own_boxes():
    next_car = (LATE + 10_000, *CAR[1:])
    assert mean_ap(GEN1, ([CAR], [CAR]), ([next_car], [])) == ONE_MISSED


def test_classes_are_scored_apart_and_averaged():
    # The car is found with an overlap of 0.72, which passes five of the ten thresholds.
    labels = make_boxes(CAR, (LATE, 0, 0, 40, 40, 1))
    boxes = make_boxes((LATE, 100, 100, 40, 28.8), (LATE, 0, 0, 40, 40, 1), (*CAR, 2))
    scores = score([(labels, boxes)], (*NAMES, "bus"))
    assert (scores.map, scores.map50, scores.map75) == pytest.approx((0.75, 1, 0.5))
    assert [(c.labels, c.ap) for c in scores.classes.values()] == [
        (1, pytest.approx(0.5)),
        (1, pytest.approx(1)),
        (0, None),
    ]


def random_boxes(rng, count):
    """On a coarse grid, so that scores tie, overlaps tie, and some fall on a threshold."""
    boxes = np.zeros(count, BOX)
    boxes["x"], boxes["y"] = rng.integers(0, 4, (2, count)) * 1.25
    boxes["w"], boxes["h"] = rng.choice([0, 7.5, 9.1, 10, 10, 10], (2, count))
    boxes["class_id"] = rng.choice(3, count, p=(0.7, 0.25, 0.05))
    boxes["class_confidence"] = rng.integers(1, 20, count) / 20
    return boxes


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_those_of_cocos_reference(seed):
    rng = np.random.default_rng(seed)
    windows = [
        (random_boxes(rng, rng.integers(9)), random_boxes(rng, rng.choice([0, 3, 9, 9, 200])))
        for _ in range(20)
    ]
    scores = score(windows, "abcd")
    assert 0.01 < scores.map < scores.map50 < 1
    expected = pytest.approx(reference_scores(windows, 4), abs=1e-12)
    assert [scores.map, scores.map50, scores.map75] == expected


def test_scoring_holds_a_few_bytes_a_box():
    rng = np.random.default_rng(0)
    window = random_boxes(rng, 5), random_boxes(rng, 100)
    score([window], "abc")
    tracemalloc.start()
    score([window] * 500, "abc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / 50_000 < 40


def test_no_boxes_score_zero_and_no_labels_are_an_error():
    assert mean_ap(COCO, ([CAR], [])) == 0
    with pytest.raises(UserError, match="--protocol coco"):
        mean_ap(GEN1, ([(LATE, 0, 0, 5, 5)], [CAR]))

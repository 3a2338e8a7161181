from itertools import combinations

import numpy as np

from eas_neuro.report.tags import place_tags


def test_tags_stay_on_the_picture_and_off_each_other():
    corners = np.sort(np.random.default_rng(0).random((40, 2, 2)), 1).reshape(-1, 4)
    places = place_tags(corners, [(0.3, 0.08)] * len(corners))
    shown = [place for place in places if place is not None]
    assert places[0] is not None and 8 < len(shown) < len(places)
    assert np.min(shown) >= 0 and np.max(shown) <= 1 + 1e-9
    for a, b in combinations(shown, 2):
        assert (a[2:] <= b[:2]).any() or (b[2:] <= a[:2]).any()


def test_a_label_and_a_detection_of_one_object_both_get_a_tag():
    assert all(x is not None for x in place_tags(np.tile([0.0, 0, 1, 1], (2, 1)), [(0.3, 0.1)] * 2))

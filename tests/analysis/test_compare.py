import json
from itertools import permutations

import numpy as np
import pytest
from PIL import Image
from small_networks import lively_network

from eas_neuro import Detector, UserError, compare, export
from eas_neuro.events import BOX, open_split
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_FOLDER
from eas_neuro.tasks.detection.pairing import paired


def overlap(a, b):
    across = min(a["x"] + a["w"], b["x"] + b["w"]) - max(a["x"], b["x"])
    down = min(a["y"] + a["h"], b["y"] + b["h"]) - max(a["y"], b["y"])
    shared = max(across, 0) * max(down, 0) * (a["class_id"] == b["class_id"])
    return shared / (a["w"] * a["h"] + b["w"] * b["h"] - shared)


def most_pairs(a, b):
    """By trying every way to pair them."""
    a, b = sorted((a, b), key=len)
    close = [[overlap(x, y) >= 0.5 for y in b] for x in a]
    ways = permutations(range(len(b)), len(a))
    return max(sum(row[column] for row, column in zip(close, way, strict=True)) for way in ways)


def test_crowded_boxes_get_as_many_pairs_as_brute_force_finds():
    rng, total = np.random.default_rng(0), 0
    for _ in range(60):
        a, b = (np.zeros(rng.integers(6), BOX) for _ in "ab")
        for boxes in (a, b):
            boxes["x"], boxes["w"], boxes["h"] = rng.uniform(0, 12, len(boxes)), 10, 10
            boxes["class_id"] = rng.random(len(boxes)) < 0.2
        ours, theirs = paired(a, b)
        assert ours.sum() == theirs.sum() == most_pairs(a, b)
        total += ours.sum()
    assert total > 30


def test_a_model_does_not_differ_from_itself(cli, small):
    model = small / "model.eas.h5"
    found = json.loads(cli("compare", model, model, small / "clip_td.dat", "--json").out)
    assert (found["lost"], found["gained"]) == (0, 0) and found["same"] > 0
    assert all(layer["spikes"] and not layer["wrong"] for layer in found["layers"].values())
    assert "A and B have the same" in cli("compare", model, model, small / "clip_td.dat").out


def test_counts_equal_a_brute_force_match(cli):
    export(DEMO_CHECKPOINT, "eight.eas.h5")
    export(DEMO_CHECKPOINT, "two.eas.h5", bits=2)
    done = cli("compare", "eight.eas.h5", "two.eas.h5", DEMO_FOLDER, "--json", "-o", "worst.png")
    found, runs = json.loads(done.out), []
    for model in ("eight.eas.h5", "two.eas.h5"):
        with Detector(model) as detector:
            results = list(
                detector.process(open_split(DEMO_FOLDER).frames(detector.model.settings))
            )
        runs.append([r.boxes[r.boxes["class_confidence"] >= 0.3] for r in results])
    same = sum(map(most_pairs, *runs))
    lost, gained = (sum(map(len, run)) - same for run in runs)
    assert (found["lost"], found["gained"], found["same"]) == (lost, gained, same) and lost * same
    for table in ("classes", "sizes"):
        assert sum(row["lost"] for row in found[table].values()) == lost
    correct = [sum(map(most_pairs, run, (r.frame.labels for r in results))) for run in runs]
    assert [found["correct"]["same"] + found["correct"][k] for k in ("lost", "gained")] == correct
    # The layers on the host keep 8 bits.
    first = next(name for name, layer in found["layers"].items() if layer["wrong"])
    assert first == "backbone.backbone.dark2.1.conv1"
    assert Image.open("worst.png").width > 1000


def test_a_checkpoint_is_compared_with_its_bundle_and_names_stay_text(small):
    found = compare(small / "checkpoint.pt", small / "model.eas.h5", small / "clip_td.dat")
    assert found.same and found.first_layers and len(found.layers) == 59
    assert "model.eas.h5 loses" in repr(found) and len(repr(found)) < 300
    found.names = "<i>", "$\\x$"
    assert "<i>" not in found._repr_html_() and "<table" in found._repr_html_()
    assert found.figure()._repr_png_().startswith(b"\x89PNG")


def test_other_classes_are_refused(small):
    with pytest.raises(UserError, match="different classes"):
        compare(small / "model.eas.h5", export(lively_network(num_classes=3)))

import re
import runpy
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from eas_neuro import Detector
from eas_neuro.events import BOX
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_CLIP, DEMO_FOLDER

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(EXAMPLES / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_examples_find_what_the_detector_does(run, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Detector(small / "model.eas.h5") as detector:
        boxes = detector.run(small / "clip_td.dat")

    printed = run("export_and_detect.py", small / "checkpoint.pt", small / "clip_td.dat")
    assert len(printed.splitlines()) == (boxes["class_confidence"] > 0.3).sum() > 0
    printed = run("feed_chunks.py", "detector.eas.h5", small / "clip_td.dat")
    assert sum(map(int, re.findall(r"(\d+) boxes out", printed))) == len(boxes)


def test_each_shape_in_the_demo_keeps_its_track(run):
    printed = run("track_objects.py", DEMO_CHECKPOINT, DEMO_CLIP)
    boxes = np.genfromtxt(printed.splitlines(), delimiter=",", names=True)
    labels = np.load(DEMO_FOLDER / "clip_bbox.npy")

    shapes_of_track = defaultdict(list)
    for box in boxes[boxes["t"] <= labels["t"].max()]:
        shapes = labels[labels["t"] == box["t"]]
        nearest = np.hypot(shapes["x"] - box["x"], shapes["y"] - box["y"]).argmin()
        shapes_of_track[box["track_id"]].append(shapes["track_id"][nearest])
    # The clip has three shapes, in each of 40 windows.
    longest = sorted(shapes_of_track.values(), key=len)[-3:]
    assert sorted(tuple(set(track)) for track in longest) == [(0,), (1,), (2,)]
    assert len(longest[0]) >= 15 and len(longest[-1]) >= 35


def test_a_track_outlasts_a_short_gap_but_not_a_long_one():
    tracked = runpy.run_path(EXAMPLES / "track_objects.py")["tracked"]
    times = [*range(6), *range(8, 14), *range(40, 46)]
    windows = [np.array([(50_000 * n, 10, 10, 20, 20, 0, 0, 0.9)], BOX) for n in times]
    assert [box["track_id"] for box in tracked(windows)] == [1] * 11 + [2] * 5

import re
import runpy
import sys
from pathlib import Path

from eas_neuro import Detector

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_examples_find_what_the_detector_does(small, tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(EXAMPLES / name)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    with Detector(small / "model.eas.h5") as detector:
        boxes = detector.run(small / "clip_td.dat")

    printed = run("export_and_detect.py", small / "checkpoint.pt", small / "clip_td.dat")
    assert len(printed.splitlines()) == (boxes["class_confidence"] > 0.3).sum() > 0
    printed = run("feed_chunks.py", "detector.eas.h5", small / "clip_td.dat")
    assert sum(map(int, re.findall(r"(\d+) boxes out", printed))) == len(boxes)

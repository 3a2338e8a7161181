"""Runs the manual's own commands and code, as they stand in its pages, on small budgets."""

import re
import shlex
import shutil
from pathlib import Path

import h5py
import pytest
from event_files import SENSOR, make_events

from eas_neuro import read_bundle
from eas_neuro.backends import lava_installed
from eas_neuro.events import write_dat
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_CLIP

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
SMALL_BUDGETS = {
    "--train 100 --val 5 --test 5": "--train 2 --val 1 --test 1 --seconds 0.3",
    "--minutes 10": "--steps 20 --set validations=1",
    "--backend chip-sim": "--backend chip-sim --windows 1",
}
needs_lava = pytest.mark.skipif(not lava_installed(), reason="needs Lava")


@pytest.fixture
def follow(cli, capsys, monkeypatch, tmp_path):
    """Follow a page in a new folder inside a clone. Gives what it printed, and its variables."""
    (tmp_path / "models").symlink_to(ROOT / "models")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run_command(line):
        for budget, small in SMALL_BUDGETS.items():
            line = line.replace(budget, small)
        program, *arguments = shlex.split(line, comments=True)
        if program == "cp":
            shutil.copy(*arguments)
            return ""
        assert program == "eas-neuro"
        result = cli(*arguments)
        assert not result.code, f"{line}\n{result.out}{result.err}"
        return result.out

    def follow(page):
        printed, names = [], {"__name__": "__main__"}
        for skipped, language, code in BLOCK.findall((ROOT / "docs" / page).read_text("utf-8")):
            if skipped:
                continue
            if language == "text":
                for line in code.splitlines():
                    assert without_numbers(line) in without_numbers(printed[-1])
            elif language == "python":
                exec(compile(code, page, "exec"), names)
                printed.append(capsys.readouterr().out)
            else:
                printed.append("".join(map(run_command, code.splitlines())))
        return "".join(printed), names

    return follow


def without_numbers(text):
    """A page may show other figures than a small budget gives, but not other words."""
    return " ".join(re.sub(r"\d[\d.,]*", "#", text).split())


def assert_is_netx(name):
    with h5py.File(name) as netx:
        assert len(netx["layer"]) > 2 and netx["test/input"][()].any()


@needs_lava
def test_a_checkpoint_becomes_a_verified_netx_file(follow):
    printed, _ = follow("walkthroughs/checkpoint.md")
    assert re.search(r"chip-sim matches cpu: 0 differences in [\d,]{3,} spikes", printed)
    assert_is_netx("student.net")
    assert len(Path("boxes.csv").read_text().splitlines()) > 1
    assert all(
        Path(x).stat().st_size for x in ("boxes.mp4", "report.html", "student.net.head.onnx")
    )


@needs_lava
def test_a_network_of_ones_own_keeps_its_answers(follow):
    printed, names = follow("walkthroughs/own-network.md")
    assert (names["quantized"] == names["labels"].numpy()).mean() > 0.9
    rows = [line.split(",") for line in Path("predictions.csv").read_text().splitlines()[1:]]
    assert len(rows) == 40 and sum(label == found for _, label, found, _ in rows) > 36
    assert "chip-sim matches cpu: 0 differences" in printed
    assert_is_netx("bars.net")


def test_labelled_recordings_give_a_detector_and_a_classifier(follow):
    for seed in range(24):
        split, name = ("train", "train", "test")[seed % 3], ("background", "cars")[seed % 2]
        folder = Path(f"Prophesee_Dataset_n_cars/n-cars_{split}/{name}")
        folder.mkdir(parents=True, exist_ok=True)
        write_dat(folder / f"obj_{seed}_td.dat", make_events(2000, seed, span=100_000), SENSOR)

    follow("walkthroughs/recordings.md")
    assert_is_netx("student.net")
    assert read_bundle("run/student.eas.h5").task.labels == ("circle", "square", "triangle")
    assert read_bundle("cars/student.eas.h5").task.labels == ("background", "cars")


def test_a_module_gets_an_energy_figure(follow):
    _, names = follow("walkthroughs/energy.md")
    # Its input is spikes, so every layer costs ACs. The first has 4 steps of 30 spikes to 200.
    assert names["result"].layers[0].counts["ac"].mean == pytest.approx(24_000, rel=0.05)
    assert Path("energy.csv").stat().st_size and Path("demo-energy.csv").stat().st_size


def test_the_python_guide_runs(follow, shapes):
    shutil.copy(DEMO_CHECKPOINT, "best_ckpt.pth")
    shutil.copy(DEMO_CLIP, "drive_td.dat")
    Path("gen1").symlink_to(shapes)
    _, names = follow("python.md")
    assert names["y"].any() and len(names["boxes"])

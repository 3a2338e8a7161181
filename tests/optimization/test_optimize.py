import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import eas_neuro
from eas_neuro.api.profiling import profile, silent_profile
from eas_neuro.events import open_split
from eas_neuro.models import configure
from eas_neuro.optimization.comparison import Measured, Optimization
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_CLIP
from eas_neuro.training.energy_controller import EnergyBudget
from eas_neuro.training.simulator import write_data_set

BRIEF = "--steps", 2, "--set", "batch_size=1", "--set", "validations=1", "--set", "bfloat16=false"


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_optimize_gives_a_bundle_for_one_chip_and_compares_it(cli, shapes, teacher):
    done = cli("optimize", DEMO_CHECKPOINT, shapes, "--json", "--sweep", *BRIEF)
    assert done.code == 0, done.err
    result, val = json.loads(done.out), open_split(shapes / "val")
    bundle = eas_neuro.read_bundle(result["bundle"])
    assert bundle.settings.class_names == ("circle", "square", "triangle")
    assert (result["chips"], result["cores"]) == (1, eas_neuro.fit(bundle).cores)
    assert result["teacher_map"] == eas_neuro.evaluation.evaluate(teacher, val).map > 0.3
    assert "learned next to nothing" in result["shortfalls"][0]
    estimate = profile(bundle, val.frames(bundle.settings)).estimates["loihi"]
    assert result["student"]["energy_mj"]["loihi"] == pytest.approx(estimate.energy_mj.mean)
    quarter = result["teacher"]["ann_energy_mj"]["int8-memory"] / 4
    assert result["budgets_mj"]["int8-memory"] == pytest.approx(quarter, rel=0.01)

    rows = list(csv.DictReader(Path(result["sweep_table"]).read_text().splitlines()))
    assert [row["model"] for row in rows[:3]] == ["teacher", "student", "sparser-1"]
    assert len(rows) == 5 and Image.open(result["sweep_plot"]).width > 600

    # The teacher's bundle is the same teacher, so this only compares again.
    before = files("run")
    again = cli("optimize", teacher, shapes, *BRIEF)
    assert "already finished" in again.err and again.out.startswith("The student has learned next")
    assert all(f"{name}'s ANN baseline  " in again.out for name in ("teacher", "student"))
    other = cli("optimize", teacher, shapes, "--energy-budget", 0.02, *BRIEF)
    assert other.code == 2 and "holds another run" in other.err
    checkpoints = [path for path in before if path.suffix == ".pth"]
    assert all(path.read_bytes() == before[path] for path in checkpoints) and checkpoints


def test_without_labels_the_score_is_called_agreement(teacher, tmp_path, caplog):
    recording = shutil.copy(DEMO_CLIP, tmp_path / "drive.dat")
    with caplog.at_level("INFO", "eas_neuro"):
        result = eas_neuro.optimize(
            teacher, recording, tmp_path / "run", steps=2, settings={"validations": 1}
        )
    assert result.map is None and result.teacher_map is None and 0 <= result.agreement < 0.1
    assert "agreement with the teacher" in repr(result) and "val agreement" in caplog.text
    assert "val mAP" not in caplog.text and result.tables()[0].headers[1] == "agreement"


def name_classes(*names):
    return lambda data: (data / "classes.txt").write_text("\n".join(names))


def small_board(data):
    Path("chip.toml").write_text("cores = 4\nneurons_per_core = 512\nsynapse_words_per_core = 9000")
    Path("board.toml").write_text('chips = 1\nchip = "chip.toml"')


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (name_classes(*"abcd"), [], "has 4 classes, and the teacher has 3"),
        (name_classes("square", "circle", "triangle"), [], "the teacher has circle,square"),
        (small_board, ["--board", "board.toml"], "Even the smallest student does not fit board"),
        (None, ["--energy-budget", "0.0001"], "No student can meet 0.0001 mJ"),
        (None, ["--energy-budget", "nan"], "must be above 0"),
        (None, ["--set", "input_size=640x640", "--set", "channels=64,64,64,64"], "does not fit"),
        (None, ["--set", "width=0.25"], "width is not a setting of the chain"),
        (None, ["--teacher-boxes", "data"], "Give one teacher"),
        (None, ["--set", "num_classes=4"], "Leave out num_classes"),
        (None, ["--set", "model_preset=gen1", "--set", "T=4"], "describes the teacher"),
        (lambda data: (data / "train/train_002_bbox.npy").unlink(), [], "has no label file"),
    ],
)
def test_bad_input_is_named_before_any_training(cli, teacher, shapes, spoil, options, message):
    data = shutil.copytree(shapes, Path("data"))
    if spoil:
        spoil(data)
    result = cli("optimize", teacher, data, *options)
    assert result.code == 2 and message in result.err
    assert not Path("run").exists()


def test_a_folder_with_another_models_bundle_stays_untouched(cli, teacher, shapes):
    Path("run").mkdir()
    shutil.copy(teacher, "run/student.eas.h5")
    before = files("run")
    result = cli("optimize", teacher, shapes, *BRIEF)
    assert result.code == 2 and "student.eas.h5" in result.err and files("run") == before


def test_from_labels_alone_a_detector_learns_within_its_goals(cli, tmp_path):
    write_data_set(tmp_path / "data", {"train": 24, "val": 4}, seconds=0.3, seed=0)
    options = "--steps", 250, "--set", "validations=1", "--set", "input_size=64x64", "--json"
    done = cli("optimize", "data", *options)
    assert done.code == 0, done.err
    result = json.loads(done.out)
    assert result["teacher"] is None and result["teacher_map"] is None
    assert result["map"] > 0.1 and result["student"]["score50"] > 0.25 and not result["shortfalls"]
    tiny = configure(width=0.25, use_spike="full_spike", input_size="64x64", num_classes=3)
    baseline = silent_profile(tiny).estimates["int8-memory"].ann_energy_mj
    assert result["reference_mj"]["int8-memory"] == baseline
    assert result["budgets_mj"]["loihi"] == pytest.approx(baseline / 2, rel=0.01)
    assert "No window is mirrored" in done.err


def test_the_test_split_has_no_part_in_meeting_the_budget(bars, tmp_path, monkeypatch):
    on, probed = EnergyBudget.on, []

    def spy(splits, *others):
        probed.extend(split.folder.name for split in splits)
        return on(splits, *others)

    monkeypatch.setattr(EnergyBudget, "on", spy)
    assert eas_neuro.optimize(bars, output=tmp_path, steps=1).split == "bars_test"
    assert set(probed) == {"bars_train"}


def test_class_folders_give_a_classifier_that_learns_and_runs_on_the_chip(cli, bars):
    result = eas_neuro.optimize(bars, output="run", steps=40, settings={"validations": 1})
    assert result.accuracy > 0.9 and result.map is None and result.student.fits
    assert result.split == "bars_test" and not [*result.shortfalls()]
    bundle = eas_neuro.read_bundle(result.bundle)
    assert (bundle.settings.window, bundle.settings.class_names) == (-30, ("across", "down"))
    assert eas_neuro.evaluate(result.checkpoint, bars / "bars_test").accuracy > 0.9
    assert set(eas_neuro.fit(bundle).without_precedent) == {"Sparse synapses"}  # Its readout.
    done = cli("optimize", bars, "--steps", 40, "--set", "validations=1", "--json")
    printed = json.loads(done.out)
    assert printed["accuracy"] == result.accuracy and "map" not in printed
    compared = eas_neuro.optimize(result.bundle, bars, "second", steps=2)
    assert compared.teacher_score == result.accuracy


def test_a_folder_of_boxes_teaches_as_the_model_that_wrote_it(cli, teacher, shapes):
    for split in ("train", "val"):
        Path("boxes").mkdir(exist_ok=True)
        assert cli("evaluate", shapes / split, "-m", teacher, "-o", f"boxes/{split}").code == 0
    done = cli("optimize", shapes, "--teacher-boxes", "boxes", "--json", *BRIEF)
    expected = eas_neuro.evaluate(teacher, shapes / "val").map
    assert json.loads(done.out)["teacher_map"] == pytest.approx(expected) and expected > 0.3

    shutil.copytree(shapes, "bare", ignore=shutil.ignore_patterns("*.npy"))
    done = cli("optimize", "bare", "--teacher-boxes", "boxes", "-o", "second", "--json", *BRIEF)
    result = json.loads(done.out)
    assert result["map"] is None and result["agreement"] is not None and result["teacher"] is None
    assert eas_neuro.read_bundle(result["bundle"]).settings.class_names[0] == "circle"
    Path("boxes/train/train_001_bbox.npy").unlink()
    done = cli("optimize", "bare", "--teacher-boxes", "boxes", "-o", "third", *BRIEF)
    assert done.code == 2 and "has no train_001_bbox.npy" in done.err
    done = cli("optimize", "bare", "-o", "third", *BRIEF)
    assert done.code == 2 and "has no labels" in done.err and "--teacher-boxes" in done.err


def verdict(score=0.79, mj=1, teacher=0.8, is_useless=False, from_train=False):
    def measured(score, mj):
        energies = (dict.fromkeys(("paper", "int8-memory", "loihi"), x) for x in (mj, 9))
        return Measured("", score, score, 50, 1, True, *energies, is_useless=is_useless)

    models = measured(teacher, 20), measured(score, mj), []
    where = "val", 10, from_train, "a board", "loihi"
    return Optimization(
        *models, "mAP", teacher, *where, models[0].ann_energy_mj, {"loihi": 2}, 1, 1
    ).summary()


@pytest.mark.parametrize(
    ("case", "opening"),
    [
        ({}, "Counting ACs and MACs alone"),
        ({"score": 0.77}, "The student is clearly"),
        ({"mj": 3}, "The student takes"),
        ({"score": 0, "teacher": 0, "is_useless": True}, "The student has learned next to nothing"),
    ],
)
def test_bad_news_comes_first(case, opening):
    assert verdict(**case).startswith(opening)


def test_a_teacher_that_is_scored_on_the_end_of_train_is_said_to_be():
    assert "trained on them" in verdict(from_train=True) and "trained on them" not in verdict()

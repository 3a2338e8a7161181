import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import eas_neuro
from eas_neuro.api.profiling import profile
from eas_neuro.events import open_split
from eas_neuro.optimization.comparison import Measured, Optimization
from eas_neuro.optimization.data import open_data
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, DEMO_CLIP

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
    assert result["map"] < 0.1 and "clearly worse" in result["shortfalls"][0]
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
    assert "already finished" in again.err and again.out.startswith("The student is clearly worse")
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


def test_held_out_windows_share_no_event_with_training(teacher, tmp_path, alone):
    shutil.copy(DEMO_CLIP, tmp_path)
    bundle = eas_neuro.read_bundle(teacher)
    data = open_data(tmp_path, bundle, 100, {}, alone)
    last, first = data.train.frame(-1, bundle.settings), data.held_out.frame(0, bundle.settings)
    assert last.events["t"].max() < first.events["t"].min()
    assert len(first.labels) and not data.has_labels(data.held_out)
    assert data.soft_classes()[len(data.train) - 1].shape == (len(last.labels), 3)


def test_labelled_val_scores_a_student_of_unlabelled_train(teacher, shapes, tmp_path, alone):
    shutil.copytree(shapes, tmp_path / "data")
    for path in tmp_path.glob("data/train/*_bbox.npy"):
        path.unlink()
    data = open_data(tmp_path / "data", eas_neuro.read_bundle(teacher), 5, {}, alone)
    assert len(data.train) == 5 and not data.has_labels(data.train)
    assert data.has_labels(data.held_out)


def test_a_data_set_without_val_holds_out_the_end_of_train(teacher, shapes, tmp_path, alone):
    shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns("val"))
    data = open_data(tmp_path / "data", eas_neuro.read_bundle(teacher), 5, {}, alone)
    assert data.has_labels(data.held_out) and data.held_out.name == "the end of train"
    assert 0 < len(data.held_out) < len(data.train) < len(open_split(shapes / "train"))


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


@pytest.mark.parametrize(
    ("score", "mj", "opening"),
    [
        (0.79, 1, "The student fits"),
        (0.77, 1, "The student is clearly"),
        (0.8, 3, "The student takes"),
    ],
)
def test_bad_news_comes_first(score, mj, opening):
    def measured(score, mj):
        return Measured("", score, score, 50, 1, True, {"loihi": mj}, {"loihi": 9})

    models = measured(0.8, 20), measured(score, mj), []
    result = Optimization(*models, "val", 10, "a board", "loihi", {"loihi": 2}, 1, 1)
    assert result.summary().startswith(opening)

import shutil

import numpy as np
import pytest

from eas_neuro.errors import UserError
from eas_neuro.events import open_recording, open_split
from eas_neuro.optimization.data import open_data
from eas_neuro.optimization.teacher import ModelTeacher
from eas_neuro.runtime.demo import DEMO_CLIP


@pytest.fixture
def opened(teacher, alone):
    model = ModelTeacher(teacher, {})
    return lambda path, windows=5: open_data(path, model, {}, windows, {}, alone)


@pytest.fixture
def spec(teacher):
    return ModelTeacher(teacher, {}).bundle.input


def copy_of(shapes, tmp_path, *ignored):
    return shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns(*ignored))


@pytest.mark.parametrize("has_conversion", [False, True])
def test_held_out_windows_share_no_event_with_training(opened, spec, tmp_path, has_conversion):
    shutil.copy(DEMO_CLIP, tmp_path)
    if has_conversion:
        events = open_recording(DEMO_CLIP).between(0, 10**9)
        events["t"] += 7_000_000
        np.save(tmp_path / "converted.npy", events)
    data = opened(tmp_path, 100)
    assert len({x.name for x in (*data.train.recordings, *data.held_out.recordings)}) == 1
    last, first = data.train.frame(-1, spec), data.held_out.frame(0, spec)
    assert last.events["t"].max() < first.events["t"].min()
    assert len(first.labels) and data.model_labelled == {"train", "val", "held_out"}


def test_labelled_val_scores_a_student_of_unlabelled_train(opened, shapes, tmp_path):
    data = opened(copy_of(shapes, tmp_path, "train_*.npy"))
    assert len(data.train) == 5 and data.model_labelled == {"train"}


def test_a_data_set_without_val_holds_out_the_end_of_train(opened, shapes, tmp_path):
    data = opened(copy_of(shapes, tmp_path, "val"))
    assert data.held_out_is_from_train and data.held_out.name == "the end of train"
    assert 0 < len(data.held_out) < len(data.train) < len(open_split(shapes / "train"))


def test_splits_are_found_under_their_other_names_and_other_folders_are_named(
    opened, shapes, tmp_path, caplog
):
    folder = copy_of(shapes, tmp_path)
    (folder / "val").rename(folder / "valid")
    (folder / "night").mkdir()
    shutil.copy(DEMO_CLIP, folder / "night")
    data = opened(folder)
    assert data.held_out.name == "valid" and not data.held_out_is_from_train
    assert "night is not used: it holds 1 recording" in caplog.text


def test_recordings_in_subfolders_are_used(opened, shapes, tmp_path):
    for number, day in enumerate(("monday", "tuesday/late")):
        (tmp_path / day).mkdir(parents=True)
        shutil.copy(shapes / f"train/train_00{number}_td.dat", tmp_path / day / "drive.dat")
    data = opened(tmp_path, 100)
    assert len({x.name for x in (*data.train.recordings, *data.val.recordings)}) == 2
    shutil.copy(shapes / "train/train_000_bbox.npy", tmp_path / "tuesday/late/drive_bbox.npy")
    with pytest.raises(UserError, match="where labels are not read"):
        opened(tmp_path)


def test_val_goes_without_the_recordings_that_train_has(opened, shapes, tmp_path):
    folder = copy_of(shapes, tmp_path)
    for ending in ("td.dat", "bbox.npy"):
        shutil.copy(folder / f"train/train_001_{ending}", folder / f"val/copy_{ending}")
    assert len(opened(folder).val) == len(open_split(shapes / "val"))
    for path in folder.glob("val/val_*"):
        path.unlink()
    with pytest.raises(UserError, match="is in train too"):
        opened(folder)


@pytest.mark.parametrize(
    ("part", "last", "sizes"), [("bars_train", (27, 28, 29), (54, 6)), (".", (29,), (58, 20))]
)
def test_each_class_gives_its_end_to_val_and_less_beside_test(bars, alone, part, last, sizes):
    data = open_data(bars / part, None, {}, 0, {}, alone)
    assert [x.name for x in data.val.recordings] == [
        f"{name}/{number}.dat" for name in ("across", "down") for number in last
    ]
    assert (len(data.train), len(data.held_out)) == sizes

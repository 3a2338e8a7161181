"""A healthy file that is no recording is named for what it is."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from event_files import make_boxes

from eas_neuro.errors import UserError
from eas_neuro.events import open_recording

FIXTURES = Path(__file__).parents[1] / "fixtures"
BOXES = make_boxes((300_000, 5, 5, 20, 20))


def copy_of(name):
    return lambda path: shutil.copy(FIXTURES / name, path)


def holding(content):
    return lambda path: path.write_bytes(content)


def old_checkpoint(path):
    import torch

    torch.save({"model": torch.ones(3)}, path, _use_new_zipfile_serialization=False)


OTHER_FILES = {
    "generic.es": (holding(b"Event Stream\2\0\0\0\1\2a"), "of generic events"),
    "colour.es": (holding(b"Event Stream\2\0\0\4\5\0\5\0\1\1\0\1\0abc"), "of colour events"),
    "old.es": (holding(b"Event Stream\1\0\0\1\1\2a"), "another version"),
    "a.nir": (copy_of("v2/student.nir"), "a NIR network"),
    "nir.h5": (copy_of("v2/student.nir"), "a NIR network"),
    "a.net": (copy_of("v2/student.net"), "a netx network"),
    "netx.h5": (copy_of("v2/student.net"), "a netx network"),
    "bundle.h5": (copy_of("v2/student.eas.h5"), "a bundle"),
    "a.pth": (copy_of("v2/student.pth"), "a PyTorch checkpoint"),
    "pytorch_model.bin": (copy_of("v2/student.pth"), "a PyTorch checkpoint"),
    "old_model.bin": (old_checkpoint, "a PyTorch checkpoint"),
    "a.onnx": (holding(b"\x08\x08\x12\x07pytorch"), "an ONNX model"),
    "pickled.dat": (holding(pickle.dumps({"t": [1]}, 4)), "a Python pickle"),
    "a_bbox.npy": (lambda path: np.save(path, BOXES), "labels or boxes"),
    "labels.npz": (lambda path: np.savez(path, labels=BOXES), "labels or boxes"),
    "boxes.csv": (holding(b"t,x,y,w,h,class_id\n300000,5,5,20,20,0\n"), "labels or boxes"),
    "annotation_0001.bin": (holding(b"\2\0\5\0" + bytes(26)), "labels or boxes"),
    "frames.npy": (lambda path: np.save(path, np.ones((3, 2, 8, 8))), r"array of \[3, 2, 8, 8\]"),
}


@pytest.mark.parametrize("name", OTHER_FILES)
def test_a_file_of_another_kind_is_named_and_not_called_damaged(name, tmp_path):
    write, kind = OTHER_FILES[name]
    write(tmp_path / name)
    with pytest.raises(UserError, match=f"{name}: It .*{kind}") as refusal:
        open_recording(tmp_path / name)
    assert "corrupt" not in str(refusal.value).replace(str(tmp_path), "")

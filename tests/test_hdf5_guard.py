"""Damaged HDF5 files neither hang nor crash, and healthy ones are named for what they are."""

import os
import shutil
import signal
import struct
import threading
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

from eas_neuro import UserError, export, hdf5_guard, read_bundle
from eas_neuro.bundle import is_bundle
from eas_neuro.events import EVENT, Sensor, open_recording, write_dat

FIXTURES = Path(__file__).parent / "fixtures" / "v2"


def with_endless_text(path, **options):
    """A file whose heap of text has a free space of no size, which HDF5 never gets past."""
    with h5py.File(path, "w", **options) as file:
        file.attrs["format"], file.attrs["format_version"] = "a text", 3
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, data.index(b"a text") + 16, 0)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "read", "options"),
    [("a.nir", export, {}), ("a.net", export, {}), ("a.h5", read_bundle, {"libver": "v110"})],
)
def test_a_file_that_would_hang_is_refused(tmp_path, name, read, options):
    path = with_endless_text(tmp_path / name, **options)
    assert not is_bundle(path)
    with pytest.raises(UserError, match="is damaged: reading it never ends"):
        read(path)
    shutil.copy(FIXTURES / "imported.eas.h5", path)
    assert is_bundle(path)


def test_a_recording_that_would_hang_is_refused(tmp_path):
    with pytest.raises(UserError, match="reading it never ends"):
        open_recording(with_endless_text(tmp_path / "events.h5"))


def test_a_file_that_would_crash_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "a.nir", "w") as file:
        file["node/x"] = 0
    data = bytearray(path.read_bytes())
    # A group's tree that claims to have subtrees, and is its own first one.
    tree = data.rindex(b"TREE")
    data[tree + 5] = 1
    struct.pack_into("<Q", data, tree + 32, tree)
    path.write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        export(path)


def test_ctrl_c_ends_the_check_and_its_helper(tmp_path, monkeypatch, request):
    path, helper = with_endless_text(tmp_path / "a.nir"), hdf5_guard._take_helper()
    monkeypatch.setattr(hdf5_guard, "_take_helper", lambda: helper)
    main = threading.main_thread().ident
    # A shell starts a background job with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        hdf5_guard.check_hdf5(path)
    assert helper.returncode == -signal.SIGKILL and not psutil.pid_exists(helper.pid)


def test_a_healthy_bundle_needs_no_helper(tmp_path, monkeypatch):
    monkeypatch.delattr(hdf5_guard, "_fault")
    assert is_bundle(path := Path(shutil.copy(FIXTURES / "imported.eas.h5", tmp_path / "a.h5")))
    assert read_bundle(path).graph.steps == 4


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not is_bundle(tmp_path / "pipe")


def write_events(path):
    with h5py.File(path, "w") as file:
        file["events/t"] = np.arange(3)


KINDS = {
    "a NIR file": lambda path: shutil.copy(FIXTURES / "imported.nir", path),
    "a netx file": lambda path: shutil.copy(FIXTURES / "student.net", path),
    "a PyTorch checkpoint": lambda path: shutil.copy(FIXTURES / "student.pth", path),
    "a recording": write_events,
    "a recording of events": lambda path: write_dat(path, np.zeros(3, EVENT), Sensor(8, 8)),
    "a NumPy file": lambda path: shutil.copy(FIXTURES / "student.npz", path),
    "an ONNX model": lambda path: (
        export(FIXTURES / "imported.nir", onnx=path.with_suffix(".onnx"))
        and path.with_suffix(".onnx").rename(path)
    ),
    "a Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_file_of_another_kind_is_named(tmp_path, kind):
    KINDS[kind](source := tmp_path / "source")
    readers = {"a.nir": "a NIR file", "a.net": "a netx file", "a.eas.h5": "a bundle"}
    for name, wanted in readers.items():
        if wanted != kind:
            path = Path(shutil.copy(source, tmp_path / name))
            with pytest.raises(UserError, match=f"is {kind}.*, not {wanted}"):
                export(path, tmp_path / "out.nir")

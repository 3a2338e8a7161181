"""Tells what a file is from its contents, so that a healthy one is not called damaged."""

import re
from contextlib import suppress
from pathlib import Path

import h5py

from eas_neuro.hdf5_guard import check_hdf5

BUNDLE, CHECKPOINT, RECORDING = "a bundle", "a PyTorch checkpoint", "a recording of events"
NIR_FILE, NETX_FILE = "a NIR file", "a netx file"

# torch.save's archive, and the magic number of its older format.
CHECKPOINT_START = rb"(?s)PK\x03\x04.{26}[ -~]*/data\.pkl|\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9"
_BY_START = {
    CHECKPOINT_START: CHECKPOINT,
    rb"% [ -~]+\r?\n|#!AER-DAT|Event Stream|#ROSBAG|\x89MCAP": RECORDING,
    rb"\x93NUMPY|(?s:PK\x03\x04.{26}[ -~]*\.npy)": "a NumPy file",
    rb"(?s)\x08[\x03-\x10][\x12\x3a]": "an ONNX model",
    rb"version https://git-lfs": "a Git LFS pointer (git lfs pull fetches the file itself)",
    rb"(?i)\s*<(!doctype html|html)": "a web page (its download may have failed)",
}
_BY_ENTRY = {"node/nodes": NIR_FILE, "layer/0/type": NETX_FILE} | dict.fromkeys(
    ("events", "CD", "davis", "prophesee", "t", "x"), RECORDING
)


def file_kind(path: Path) -> str | None:
    """Name a file's kind for a message, as in "a NIR file", or give None if it is not known.

    Raises:
        UserError: It is an HDF5 file that is too damaged to be opened.
    """
    with path.open("rb") as stream:
        start = stream.read(512)
    for pattern, kind in _BY_START.items():
        if re.match(pattern, start):
            return kind
    check_hdf5(path)
    # What cannot be read has no kind, and the caller says why.
    with suppress(Exception), path.open("rb") as stream, h5py.File(stream, "r") as file:
        if {"format", "format_version", "sha256"} <= file.attrs.keys():
            return BUNDLE
        entries: list[str] = []
        file.visit(entries.append)  # It follows no link to another file.
        return next((kind for entry, kind in _BY_ENTRY.items() if entry in entries), None)
    return None

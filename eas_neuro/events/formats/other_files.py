"""Naming a healthy file that is no recording, so that it is not called damaged."""

import re
from collections.abc import Iterable
from typing import Any

from eas_neuro.errors import UserError

_NOT_EVENTS = "not a recording"
_EXPORT = f"{_NOT_EVENTS}. `eas-neuro export` makes a bundle of it, which goes after -m"
_NIR, _NETX = f"a NIR network, {_EXPORT}", f"a netx network, {_EXPORT}"
_CHECKPOINT = f"a PyTorch checkpoint or saved tensor, {_NOT_EVENTS}. A model goes after -m"
_PICKLE = "a Python pickle, which is not loaded. If it holds events, save them with NumPy"
_LABELS = f"a file of labels or boxes, {_NOT_EVENTS}. Give its recording, or its split's folder"

_BY_NAME = {
    r".*\.nir": _NIR,
    r".*\.net": _NETX,
    r".*\.onnx": f"an ONNX model, {_NOT_EVENTS}",
    r".*\.(pth|pt|ckpt|pth\.tar)": _CHECKPOINT,
    r".*\.safetensors": f"a file of weights, {_NOT_EVENTS}",
    r".*\.(pkl|pickle)": _PICKLE,
    r"annotation_\d+\.bin": _LABELS,
}
_BY_START = {
    rb"#!AER-DAT3\.0": "AEDAT 3.0, which is not read. jAER exports it as text",
    rb"Event Stream[^\x02]": "an Event Stream file of another version than 2, the one read",
    rb"Event Stream...\x00": "an Event Stream file of generic events, which have no pixels",
    rb"Event Stream...\x03": "an Event Stream file of a display's events, not a camera's",
    rb"Event Stream...\x04": "an Event Stream file of colour events, which have no polarity",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
    rb"MATLAB \d": "a MATLAB file. Save its t, x, y and p as HDF5 or CSV",
    rb"PAR1|ARROW1": "a Parquet or Arrow table. Save it as HDF5, NumPy or CSV",
    # torch.save's archive, and the magic number of its older format.
    rb"PK\x03\x04.{26}[ -~]*/data\.pkl|\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9": _CHECKPOINT,
    rb"\x80[\x04\x05]\x95....\0\0\0\0": _PICKLE,
    rb"PK\x03\x04.{26}(\[Content_Types|xl/|docProps|_rels|mimetype)": (
        "a spreadsheet or other document. Save its table as CSV"
    ),
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": (
        "a compressed archive. Unpack it first"
    ),
    rb"\x89PNG|\xff\xd8\xff[\xe0\xe1]|GIF8[79]a|....ftyp|RIFF....AVI|\x1aE\xdf\xa3": (
        "a picture or a video, not events"
    ),
    rb"\s*<(?i:!doctype html|html)": "a web page. Its download may have failed",
}
# One pattern for each table, since a data set may have many thousands of small files.
_ANY_NAME = re.compile("|".join(_BY_NAME))
_ANY_START = re.compile(b"|".join(_BY_START), re.DOTALL)


def refuse_other_file(name: str, start: bytes) -> None:
    """Refuse a file whose first bytes, or whose name in lower case, show it to be no recording."""
    kind = None
    if _ANY_START.match(start):
        kind = next(kind for text, kind in _BY_START.items() if re.match(text, start, re.DOTALL))
    if not kind and _ANY_NAME.fullmatch(name):
        kind = next(kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, name))
    if not kind and start.startswith(b"PK\x03\x04") and not name.endswith(".npz"):
        kind = "a ZIP archive. Unpack it first"
    if not kind and start.startswith(b"\x93NUMPY") and not name.endswith(".npy"):
        kind = "a NumPy array. If it holds events, end its name in .npy"
    if kind:
        raise UserError(f"It is {kind}.")


def refuse_hdf5_model(file: Any) -> None:
    """Refuse an open HDF5 file that holds a network, whose weights could pass for events."""
    if "node/nodes" in file:
        raise UserError(f"It is {_NIR}.")
    if "layer/0/type" in file:
        raise UserError(f"It is {_NETX}.")
    if "keras_version" in file.attrs:
        raise UserError(f"It is a Keras model, {_NOT_EVENTS}.")
    if {"format", "format_version", "sha256"} <= file.attrs.keys():
        raise UserError(f"It is a bundle, {_NOT_EVENTS}. A model goes after -m.")


def refuse_labels(fields: Iterable[str]) -> None:
    """Refuse a table whose fields or columns are those of boxes."""
    if {"x", "y", "w", "h"} <= {field.casefold() for field in fields}:
        raise UserError(f"It is {_LABELS}.")

"""A reader for each format of recording."""

import logging
import re
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.columns import parse_unit
from eas_neuro.events.formats.aedat import Aedat2Reader, Aedat3Reader
from eas_neuro.events.formats.atis import AtisReader
from eas_neuro.events.formats.dat import DatReader
from eas_neuro.events.formats.evt import EvtReader
from eas_neuro.events.formats.hdf5 import Hdf5Reader
from eas_neuro.events.formats.npy import NumpyReader
from eas_neuro.events.formats.packets import Aedat4Reader, EventStreamReader
from eas_neuro.events.formats.reader import FileReader
from eas_neuro.events.formats.ros import RosReader, is_ros2_bag
from eas_neuro.events.formats.text import TextReader

log = logging.getLogger(__name__)

_BY_ENDING: dict[str, type[FileReader]] = {
    ".dat": DatReader,
    ".raw": EvtReader,
    ".es": EventStreamReader,
    **dict.fromkeys((".aedat", ".aedat2", ".aedat3", ".aedat4"), Aedat4Reader),
    **dict.fromkeys((".bin", ".bs2"), AtisReader),
    **dict.fromkeys((".bag", ".mcap", ".db3"), RosReader),
    **dict.fromkeys((".h5", ".hdf5"), Hdf5Reader),
    **dict.fromkeys((".npy", ".npz"), NumpyReader),
    **dict.fromkeys((".csv", ".tsv", ".txt"), TextReader),
}
# A file's first bytes outrank its name: they give its reader, or what to call it.
_BY_START: dict[bytes, type[FileReader] | str] = {
    rb"#!AER-DAT[12]\.0": Aedat2Reader,
    rb"#!AER-DAT3\.1": Aedat3Reader,
    rb"#!AER-DAT4\.0": Aedat4Reader,
    rb"\x89HDF\r\n": Hdf5Reader,
    rb"#!AER-DAT3\.0": "AEDAT 3.0, which is not read. jAER exports it as text",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
    rb"MATLAB \d": "a MATLAB file. Save its t, x, y and p as HDF5 or CSV",
    rb"PAR1|ARROW1": "a Parquet or Arrow table. Save it as HDF5, NumPy or CSV",
    rb"(?s)PK\x03\x04.{26}(\[Content_Types|xl/|docProps|_rels|mimetype)": (
        "a spreadsheet or other document. Save its table as CSV"
    ),
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": (
        "a compressed archive. Unpack it first"
    ),
    rb"(?s)\x89PNG|\xff\xd8\xff[\xe0\xe1]|GIF8[79]a|....ftyp|RIFF....AVI|\x1aE\xdf\xa3": (
        "a picture or a video, not events"
    ),
    rb"(?i)\s*<(!doctype html|html)": "a web page. Its download may have failed",
}


def is_recording(path: Path) -> bool:
    """Whether a path is named like a recording, or is a ROS 2 bag's folder. No file is opened."""
    return is_ros2_bag(path) if path.is_dir() else path.suffix.lower() in _BY_ENDING


def open_reader(path: Path, time_unit: str | None, camera: str | None) -> FileReader:
    unit = parse_unit(time_unit)
    reader = (RosReader if is_ros2_bag(path) else _reader_of(path))(path, unit, camera)
    if unit and unit != "us" and not reader.time_unit:
        log.warning(f"{path.name}: this format has its own unit of time, so {unit} is not used.")
    return reader


def _reader_of(path: Path) -> type[FileReader]:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file():
        raise UserError("A recording must be a regular file, or a ROS 2 bag's folder.")
    if not size:
        raise UserError("The file is empty.")
    with path.open("rb") as file:
        start = file.read(64)
    kind = next((kind for pattern, kind in _BY_START.items() if re.match(pattern, start)), None)
    if not kind and start.startswith(b"PK\x03\x04") and suffix != ".npz":
        kind = "a ZIP archive. Unpack it first"
    if isinstance(kind, str):
        raise UserError(f"It is {kind}.")
    if not (reader := kind or _BY_ENDING.get(suffix)):
        known = ", ".join(_BY_ENDING)
        raise UserError(f"Its format is unknown. A recording's name ends in one of {known}.")
    return reader

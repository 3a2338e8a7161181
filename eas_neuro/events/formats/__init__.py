"""A reader for each format of recording."""

from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.columns import parse_unit
from eas_neuro.events.formats.aedat import Aedat2Reader, Aedat3Reader
from eas_neuro.events.formats.atis import AtisReader
from eas_neuro.events.formats.dat import DatReader
from eas_neuro.events.formats.evt import EvtReader
from eas_neuro.events.formats.file_bytes import FileBytes
from eas_neuro.events.formats.hdf5 import Hdf5Reader
from eas_neuro.events.formats.npy import NumpyReader
from eas_neuro.events.formats.other_files import refuse_other_file
from eas_neuro.events.formats.packets import Aedat4Reader, EventStreamReader
from eas_neuro.events.formats.reader import FileReader
from eas_neuro.events.formats.ros import RosReader, is_ros2_bag
from eas_neuro.events.formats.text import TextReader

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
_ENDINGS = tuple(_BY_ENDING)
# A file's first bytes outrank its name.
_BY_START: dict[bytes, type[FileReader]] = {
    b"#!AER-DAT1.0": Aedat2Reader,
    b"#!AER-DAT2.0": Aedat2Reader,
    b"#!AER-DAT3.1": Aedat3Reader,
    b"#!AER-DAT4.0": Aedat4Reader,
    b"\x89HDF\r\n": Hdf5Reader,
    b"Event Stream\x02": EventStreamReader,
}


def is_recording(path: Path) -> bool:
    """Whether a path is named like a recording, or is a ROS 2 bag's folder. No file is opened."""
    return is_ros2_bag(path) if path.is_dir() else is_recording_name(path.name)


def is_recording_name(name: str) -> bool:
    """Whether a file's name has the ending of a format that is read."""
    return name.lower().endswith(_ENDINGS)


def open_reader(
    file: FileBytes, time_unit: str | None, camera: str | None, sensor: Sensor | None
) -> FileReader:
    """The reader for a file's format, given what the user said about the file."""
    unit = parse_unit(time_unit)
    reader = _reader_of(file)(file, unit, camera, sensor)
    if unit and unit != "us" and not reader.time_unit:
        reader.warn(f"this format has its own unit of time, so {unit} is not used.")
    return reader


def _reader_of(file: FileBytes) -> type[FileReader]:
    if not file.is_regular:
        if is_ros2_bag(file.path):
            return RosReader
        raise UserError("A recording must be a regular file, or a ROS 2 bag's folder.")
    if not file.size:
        raise UserError("The file is empty.")
    start, name = file.read(0, 256), file.path.name.lower()
    refuse_other_file(name, start)
    for magic, kind in _BY_START.items():
        if start.startswith(magic):
            return kind
    if not (reader := _BY_ENDING.get(name[name.rfind(".") :])):
        known = ", ".join(_BY_ENDING)
        raise UserError(f"Its format is unknown. A recording's name ends in one of {known}.")
    return reader

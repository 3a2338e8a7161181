"""Recordings and data sets, cut into windows and binned."""

from eas_neuro.events.arrays import BOX, CLASS, EVENT, Sensor, parse_sensor
from eas_neuro.events.datasets import find_splits, open_source, open_split
from eas_neuro.events.datasets.classes import CLASS_NAMES, CLASSES_FILE
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats.dat import write_dat
from eas_neuro.events.frame import Frame
from eas_neuro.events.letterbox import letterbox_scale
from eas_neuro.events.outliers import Dropped
from eas_neuro.events.recording import Recording, open_recording
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.stream import Stream

__all__ = [
    "BOX",
    "CLASS",
    "CLASSES_FILE",
    "CLASS_NAMES",
    "EVENT",
    "Dropped",
    "Frame",
    "InputSpec",
    "LabelledRecording",
    "Recording",
    "Sensor",
    "Split",
    "Stream",
    "find_splits",
    "letterbox_scale",
    "open_recording",
    "open_source",
    "open_split",
    "parse_sensor",
    "write_dat",
]

"""Recordings without labels, as a split with a window wherever `run` would have one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import BOX, Sensor
from eas_neuro.events.binning import window_start
from eas_neuro.events.datasets.classes import CLASSES_FILE
from eas_neuro.events.datasets.folders import visible
from eas_neuro.events.datasets.prophesee import common_sensor
from eas_neuro.events.datasets.published import Identity
from eas_neuro.events.datasets.split import LabelledRecording, Split
from eas_neuro.events.formats import is_recording
from eas_neuro.events.frame import Frame
from eas_neuro.events.recording import Recording
from eas_neuro.events.spec import InputSpec
from eas_neuro.events.stream import period_us, window_ends


class UnlabelledRecording(LabelledRecording):
    """A recording with a frame every 50 ms, each with no labels."""

    def __init__(self, recording: Recording, sensor: Sensor, settings: InputSpec) -> None:
        recording.check(settings)
        self.name, self.sensor, self.files = recording.name, sensor, recording.files
        self._recording = recording
        ends = window_ends(*recording.span, period_us(defaults.EVERY_MS))
        self._ends = ends if settings.window else ends[-1:]

    def __len__(self) -> int:
        return len(self._ends)

    def frame(self, index: int, settings: InputSpec) -> Frame:
        end = int(self._ends[index])
        events = self._recording.between(window_start(end, settings), end, self.sensor)
        return Frame(end, self.sensor, settings, events, np.empty(0, BOX))


def open_split(
    path: Path,
    opener: Callable[[Path], Recording],
    settings: InputSpec,
    class_names: tuple[str, ...],
) -> Split:
    """Open one recording, or all of those in a folder."""
    paths = [path]
    if path.is_dir() and not is_recording(path):
        paths = [x for x in visible(path) if is_recording(x) and x.name != CLASSES_FILE]
    if not paths:
        raise UserError(f"{path} holds neither recordings, nor train and val folders.")
    recordings = list(map(opener, paths))
    sensor = common_sensor(recordings)
    return Split(
        folder=path,
        name=path.resolve().name,
        data_name=settings.data_name,
        identity=Identity(class_names),
        sensor=sensor,
        sensor_source=recordings[0].sensor_source,
        recordings=[UnlabelledRecording(each, sensor, settings) for each in recordings],
    )

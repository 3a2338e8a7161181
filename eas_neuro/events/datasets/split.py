"""Labelled recordings, whatever their layout on disk."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from eas_neuro.events.arrays import Sensor
from eas_neuro.events.frame import Frame
from eas_neuro.settings import Settings


class LabelledRecording(ABC):
    """A recording with a frame at each label time. It can be sent to another process."""

    name: str
    sensor: Sensor
    files: list[Path]

    @abstractmethod
    def __len__(self) -> int:
        """How many label times there are."""

    @abstractmethod
    def frame(self, index: int, settings: Settings) -> Frame:
        """One frame, read without reading the rest."""

    def frames(self, settings: Settings, every_ms: float | None = None) -> Iterator[Frame]:
        return (self.frame(index, settings) for index in range(len(self)))


@dataclass(frozen=True)
class Split:
    """One part of a data set, such as its `test` folder.

    `data_name` is the setting that suits it. `paper_set` is "Gen1", "1Mpx" or "N-Caltech101" if it
    is one of those, and not merely laid out like one. Classes without names go by their numbers.
    """

    name: str
    data_name: str
    paper_set: str | None
    class_names: tuple[str, ...]
    sensor: Sensor
    sensor_source: str
    recordings: Sequence[LabelledRecording]
    index_files: Sequence[Path] = field(default=())

    @property
    def files(self) -> list[Path]:
        return [*self.index_files, *(path for each in self.recordings for path in each.files)]

    def __len__(self) -> int:
        return self._starts[-1]

    def frame(self, index: int, settings: Settings) -> Frame:
        """Any one of the frames, for training."""
        index = range(len(self))[index]
        which = bisect_right(self._starts, index) - 1
        return self.recordings[which].frame(index - self._starts[which], settings)

    def frames(self, settings: Settings, every_ms: float | None = None) -> Iterator[Frame]:
        """A frame at each label time. `every_ms` is for recordings that have no labels."""
        return (frame for each in self.recordings for frame in each.frames(settings))

    def frame_count(self, settings: Settings, every_ms: float | None = None) -> int:
        return len(self)

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self.recordings), initial=0))

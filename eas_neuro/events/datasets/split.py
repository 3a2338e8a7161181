"""Labelled recordings, whatever their layout on disk."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.datasets.published import Identity
from eas_neuro.events.frame import Frame
from eas_neuro.events.spec import InputSpec


class LabelledRecording(ABC):
    """A recording with a frame at each label time. It can be sent to another process."""

    name: str
    sensor: Sensor
    files: list[Path]

    @abstractmethod
    def __len__(self) -> int:
        """How many label times there are."""

    @abstractmethod
    def frame(self, index: int, settings: InputSpec) -> Frame:
        """One frame, read without reading the rest."""

    def frames(self, settings: InputSpec) -> Iterator[Frame]:
        """All the frames, in order of time."""
        return (self.frame(index, settings) for index in range(len(self)))


class _Subset(LabelledRecording):
    """Some of a recording's frames, with other labels if any are given."""

    def __init__(
        self, whole: LabelledRecording, indices: Sequence[int], labels: Sequence[NDArray]
    ) -> None:
        self.name, self.sensor, self.files = whole.name, whole.sensor, whole.files
        self._whole, self._indices, self._labels = whole, indices, labels

    def __len__(self) -> int:
        return len(self._indices)

    def frame(self, index: int, settings: InputSpec) -> Frame:
        frame = self._whole.frame(self._indices[index], settings)
        return replace(frame, labels=self._labels[index]) if self._labels else frame


@dataclass(frozen=True)
class Split:
    """One part of a data set, such as its `test` folder. Its length is its number of frames.

    Attributes:
        folder: Where it is.
        name: What to call it in messages.
        data_name: The value of that setting which suits it.
        identity: Its classes, and the published set that it is, if any.
        sensor: The camera's width and height.
        sensor_source: Where that size came from, such as "the file".
        recordings: Its recordings. In class folders, each is one sample.
        task: Whether its labels are boxes or classes.
        improvised: Whether we divided the data set ourselves, for want of the lists of a run.
        options: The reading options that it was opened with.
        reopen: Opens it again, for a model with other `settings`.
    """

    folder: Path
    name: str
    data_name: str
    identity: Identity
    sensor: Sensor
    sensor_source: str
    recordings: Sequence[LabelledRecording]
    task: Literal["detection", "classification"] = "detection"
    improvised: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    reopen: Callable[..., "Split"] | None = None

    @property
    def paper_set(self) -> str | None:
        """Gen1, 1Mpx or N-Caltech101, if it is one of those and not merely laid out like one."""
        return self.identity.published.name if self.identity.published else None

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class, in order of `class_id`. One without a name has its number."""
        return self.identity.class_names

    @property
    def files(self) -> list[Path]:
        """Every file that the split is read from."""
        recorded = (path for each in self.recordings for path in each.files)
        return [*self.identity.index_files, *recorded]

    def for_model(self, settings: InputSpec) -> "Split":
        """This split, opened again if the model changes whether it is a published one."""
        resembles, published = self.identity.resembles, bool(self.identity.published)
        if (
            self.reopen
            and resembles
            and (resembles.data_name in settings.published_sets) != published
        ):
            return self.reopen(settings=settings)
        return self

    def may_overlap(self, sources: Mapping[str, str]) -> bool:
        """Whether a model, whose settings came from `sources`, may have trained on this split."""
        # Only a checkpoint of ours records its settings, and `train` cuts the data as here.
        return self.improvised and "checkpoint" not in sources.values()

    def __len__(self) -> int:
        return self._starts[-1]

    def subset(self, indices: Sequence[int], labels: Sequence[NDArray] = ()) -> "Split":
        """Only the frames with these ascending indices, with other `labels` if any are given."""
        if len(indices) == len(self) and not labels:
            return self
        cuts = [bisect_left(indices, start) for start in self._starts]
        recordings = [
            _Subset(whole, [index - start for index in indices[low:high]], labels[low:high])
            for whole, start, (low, high) in zip(
                self.recordings, self._starts, pairwise(cuts), strict=False
            )
            if low < high
        ]
        return replace(self, recordings=recordings, reopen=None)

    def spread(self, count: int) -> list[int]:
        """The indices of up to that many frames, evenly spaced."""
        count = min(count, len(self))
        return [number * len(self) // count for number in range(count)]

    def frame(self, index: int, settings: InputSpec) -> Frame:
        """Read any one of the frames, without reading the rest."""
        index = range(len(self))[index]
        which = bisect_right(self._starts, index) - 1
        return self.recordings[which].frame(index - self._starts[which], settings)

    def frames(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> Iterator[Frame]:
        """Give the labelled windows, one recording after another.

        Args:
            settings: The model's input specification, such as `bundle.settings`.
            every_ms: Only for compatibility with `Recording.frames`. It cannot be changed.

        Raises:
            UserError: If a recording is damaged, or cannot be cut into such windows.
        """
        self._refuse_period(every_ms)
        recordings = self.for_model(settings).recordings
        return (frame for each in recordings for frame in each.frames(settings))

    def frame_count(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> int:
        """How many frames `frames` gives."""
        self._refuse_period(every_ms)
        return len(self.for_model(settings))

    def _refuse_period(self, every_ms: float) -> None:
        if every_ms != defaults.EVERY_MS:
            each = "for each file" if self.task == "classification" else "at each label time"
            raise UserError(
                f"{self.name} is a split, which has a window {each}. Leave out "
                "--every, or give one of its recordings."
            )

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self.recordings), initial=0))

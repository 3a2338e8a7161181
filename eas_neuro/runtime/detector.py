"""Events in, boxes out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, tee
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.backends import Values
from eas_neuro.detection import BOX, to_boxes
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Stream, open_source, parse_sensor
from eas_neuro.runtime.models import Model, open_model, start
from eas_neuro.workers import DEFAULT_THREADS, Workers


@dataclass(frozen=True)
class Result:
    """One window: its boxes in the sensor's pixels, and the graph's outputs and watched values."""

    frame: Frame
    boxes: NDArray
    values: Values


class Detector:
    """A model running on a backend. Close it, or use it in a `with` block.

    `model` is a bundle, or the path of a bundle or of a checkpoint, which runs in float. `sensor`
    is the width and height of the camera, which `feed` needs. `watch` names values of the graph
    that each `Result` should carry.
    """

    def __init__(
        self,
        model: Model | str | PathLike[str],
        backend: str = "cpu",
        *,
        sensor: tuple[int, int] | None = None,
        every_ms: float = defaults.EVERY_MS,
        threads: int | None = None,
        watch: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = open_model(model, settings)
        self.every_ms = every_ms
        self.sensor = parse_sensor(sensor) if sensor else None
        self._stream: Stream | None = None
        self._workers = Workers(DEFAULT_THREADS if threads is None else threads)
        self.backend, self._rows = start(self.model, backend, watch, self._workers)

    def process(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """Run each frame, in order. Frames are read a few ahead."""
        for silent, run in groupby(frames, attrgetter("silent")):
            yield from (self._repeated if silent else self._pipelined)(run)

    def _repeated(self, frames: Iterator[Frame]) -> Iterator[Result]:
        """Windows without events all give the same result, and an hour has 72,000 of them."""
        (first,) = self._pipelined([next(frames)])
        yield first
        for frame in frames:
            boxes = first.boxes.copy()
            boxes["t"] = frame.time
            yield Result(frame, boxes, first.values)

    def _pipelined(self, frames: Iterable[Frame]) -> Iterator[Result]:
        settings = self.model.settings

        def decode(item: tuple[Frame, Values]) -> Result:
            frame, values = item
            rows = self._rows(values)
            return Result(frame, to_boxes(rows, frame.time, frame.sensor, settings), values)

        to_bin, to_decode = tee(frames)
        outputs = self.backend.run(self._workers.map(lambda frame: frame.bins(), to_bin))
        return self._workers.map(decode, zip(to_decode, outputs, strict=True))

    def run(self, recording: str | PathLike[str]) -> NDArray:
        """The boxes of a whole file."""
        source = open_source(recording, self.sensor)
        return self._boxes(source.frames(self.model.settings, self.every_ms))

    def feed(self, events: NDArray) -> NDArray:
        """Take the next events, with fields x, y, t and p. Give the boxes of windows they close."""
        if self.sensor is None:
            raise UserError("feed needs the camera's size: Detector(..., sensor=(width, height)).")
        self._stream = self._stream or Stream(self.sensor, self.model.settings, self.every_ms)
        return self._boxes(self._stream.feed(events))

    def finish(self) -> NDArray:
        """Give the boxes of the windows still open. The next `feed` starts a new recording."""
        stream, self._stream = self._stream, None
        return self._boxes(stream.finish() if stream else ())

    def close(self) -> None:
        self._workers.close()
        self.backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _boxes(self, frames: Iterable[Frame]) -> NDArray:
        return np.concatenate([np.empty(0, BOX), *(r.boxes for r in self.process(frames))])

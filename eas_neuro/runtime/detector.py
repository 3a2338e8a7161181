"""Events in, boxes out."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.backends import Backend, Values
from eas_neuro.errors import UserError
from eas_neuro.events import Dropped, Frame, Stream, open_source, parse_sensor
from eas_neuro.events.arrays import trained_sensor
from eas_neuro.events.columns import parse_unit
from eas_neuro.runtime.models import Model, require_boxes
from eas_neuro.runtime.session import Session
from eas_neuro.settings import ASSUMED
from eas_neuro.tasks.detection import BOX, to_boxes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """One window: its boxes in the sensor's pixels, and the graph's outputs and watched values.

    A network that is no detector has no boxes, and gives its `outputs` without the batch axis.
    """

    frame: Frame
    boxes: NDArray
    values: Values
    outputs: tuple[NDArray, ...] = ()


class Detector:
    """A model running on events. Close it, or use it in a `with` block.

    `sensor` is the width and height of the camera. `feed` needs it, unless it is the one that the
    model was trained for. `time_unit`, `camera` and `swap_xy` are `open_recording`'s, and hold for
    `run` and `feed`. `watch` chooses the layers whose values each `Result` carries. The other
    arguments are a `Session`'s.
    """

    def __init__(
        self,
        model: Model | str | PathLike[str],
        backend: str = "cpu",
        *,
        sensor: tuple[int, int] | None = None,
        time_unit: str | None = None,
        camera: str | None = None,
        swap_xy: bool = False,
        every_ms: float = defaults.EVERY_MS,
        threads: int | None = None,
        watch: str | Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.every_ms = every_ms
        self.sensor = parse_sensor(sensor) if sensor else None
        self._camera = camera
        self._reading: dict[str, Any] = {"time_unit": parse_unit(time_unit), "swap_xy": swap_xy}
        self._stream: Stream | None = None
        self._finished = False
        self._said: set[str] = set()
        self.session = Session(model, backend, watch=watch, threads=threads, settings=settings)
        self.model = self.session.model

    @property
    def backend(self) -> Backend:
        return self.session.backend

    @property
    def dropped(self) -> Dropped:
        """The events that `feed` has left out of this recording, or of the one just finished."""
        return self._stream.dropped if self._stream else Dropped()

    def process(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """Run each frame, in order. Frames are read a few ahead."""
        self.session.check_open()
        for silent, run in groupby(frames, attrgetter("silent")):
            yield from (self._repeated if silent else self._pipelined)(run)

    def run(self, recording: str | PathLike[str]) -> NDArray:
        """The boxes of a whole file."""
        settings = self.model.settings
        source = open_source(
            recording, self.sensor, **self._reading, camera=self._camera, settings=settings
        )
        return self._boxes(source.frames(settings, self.every_ms))

    def feed(self, events: NDArray) -> NDArray:
        """Take the next events, with fields x, y, t and p. Give the boxes of windows they close."""
        return self._boxes(self._live().feed(events))

    def advance(self, time: float) -> NDArray:
        """Move the clock on while the camera is quiet. Give the boxes of the windows that close."""
        return self._boxes(self._live().advance(time))

    def finish(self) -> NDArray:
        """Give the boxes of the windows still open. The next `feed` starts a new recording."""
        stream, self._finished = None if self._finished else self._stream, True
        return self._boxes(stream.finish() if stream else ())

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _live(self) -> Stream:
        if self._stream and not self._finished:
            return self._stream
        settings = self.model.settings
        if not (sensor := self.sensor or trained_sensor(settings)):
            raise UserError("feed needs the camera's size: Detector(..., sensor=(width, height)).")
        if not self.sensor:
            self._say_once(
                f"feed takes the camera for the {sensor} one that the model was trained for. For "
                "another, give Detector(..., sensor=(width, height))."
            )
        self._stream = Stream(sensor, settings, self.every_ms, **self._reading)
        self._finished = False
        return self._stream

    def _boxes(self, frames: Iterable[Frame]) -> NDArray:
        require_boxes(self.model)
        return np.concatenate([np.empty(0, BOX), *(r.boxes for r in self.process(frames))])

    def _repeated(self, frames: Iterator[Frame]) -> Iterator[Result]:
        """Windows without events all give the same result, and an hour has 72,000 of them."""
        (first,) = self._pipelined([next(frames)])
        yield first
        for frame in frames:
            boxes = first.boxes.copy()
            boxes["t"] = frame.time
            yield replace(first, frame=frame, boxes=boxes)

    def _pipelined(self, frames: Iterable[Frame]) -> Iterator[Result]:
        unscaled = self.model.settings.detects and self.backend.offloads
        window = Frame.unscaled if unscaled else self._bins
        return self.session.map(frames, window, self._result, boxes_only=True)

    def _bins(self, frame: Frame) -> NDArray:
        """An imported network was not built for our binning, so say where that departs from it."""
        bins, settings = frame.bins(), self.model.settings
        if settings.detects or frame.events is None:
            return bins
        if self.model.sources["window"] == ASSUMED:
            self._say_once(
                f"Assumed, since the network does not record it: window={settings.window}, so "
                f"each of its {settings.Tm} steps takes {-settings.window / settings.Tm:.3g} ms of "
                "events. If it was trained otherwise, give --set window=-MS."
            )
        if settings.max_count and bins.max() > settings.max_count:
            self._say_once(
                f"Some pixels have more than {settings.max_count} events in a bin, and are clipped "
                "there. To take more, export with --set max_count=N."
            )
        return bins

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.warning(text)

    def _result(self, frame: Frame, values: Values, outputs: list[NDArray]) -> Result:
        settings = self.model.settings
        if settings.detects:
            return Result(
                frame, to_boxes(outputs[0][0, 0], frame.time, frame.sensor, settings), values
            )
        arranged = (
            edge.to_source(y[None]).squeeze(edge.source_axes.index("N"))
            for edge, y in zip(self.session.outputs, outputs, strict=True)
        )
        return Result(frame, np.empty(0, BOX), values, tuple(arranged))

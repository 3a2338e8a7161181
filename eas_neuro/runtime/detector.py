"""Running a model on events, from a file or a live camera."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.backends import Backend, Values
from eas_neuro.errors import UserError
from eas_neuro.events import BOX, Dropped, Frame, Stream, open_source, parse_sensor
from eas_neuro.events.arrays import trained_sensor
from eas_neuro.events.columns import parse_unit
from eas_neuro.events.recording import ClockName
from eas_neuro.runtime.models import ModelOrPath, open_model, with_task_for
from eas_neuro.runtime.session import Session
from eas_neuro.settings import ASSUMED
from eas_neuro.tasks.arrays import without_batch
from eas_neuro.tasks.detection import Decode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """What a model gives for one window.

    Attributes:
        frame: The window.
        predictions: The task's records: a detector's boxes, or a classifier's one class.
        values: The integer graph's outputs and the watched layers, by name.
        arrays: Gives `outputs`. Few callers read them, so they are arranged only on request.
    """

    frame: Frame
    predictions: NDArray
    values: Values
    arrays: Callable[[], tuple[NDArray, ...]] = tuple

    @property
    def outputs(self) -> tuple[NDArray, ...]:
        """An imported network's own outputs, without the batch axis."""
        return self.arrays()

    @property
    def boxes(self) -> NDArray:
        """The boxes, in the sensor's pixels. A network that is no detector has none."""
        return self.predictions if self.predictions.dtype == BOX else np.empty(0, BOX)


class Detector:
    """Runs a model on events. Close it, or use it in a `with` block.

    Its calls give a NumPy structured array of predictions. For a detector those are boxes, with
    Prophesee's fields. For a classifier they are one `t`, `class_id` and `class_confidence` for
    each window.

    Args:
        model: A bundle, or the path of a bundle or of a checkpoint, which runs in float.
        backend: "cpu", "cuda", "sim", "chip-sim" or "loihi".
        sensor: The camera's width and height. `feed` needs it, unless the camera is the one that
            the model was trained for.
        time_unit: "s", "ms", "us" or "ns", where the events do not show it.
        camera: Which camera of a stereo file to read.
        swap_xy: Whether x is the row.
        clock: For a RAW file, "camera" or "metavision", which starts its times near zero.
        every_ms: The milliseconds between the ends of two windows.
        threads: How many CPU threads to use. By default, one for each core, up to 8.
        watch: The layers whose values each `Result` carries, by name or as shell patterns.
        settings: Settings to change, as for `--set`.
        decode: For an imported detector, a function from its output for a batch of one window to
            rows of left, top, right, bottom, score and class, in the network's input pixels.

    Raises:
        UserError: The model cannot be read, has no such layer, or cannot run on the backend.
    """

    def __init__(
        self,
        model: ModelOrPath,
        backend: str = "cpu",
        *,
        sensor: tuple[int, int] | None = None,
        time_unit: str | None = None,
        camera: str | None = None,
        swap_xy: bool = False,
        clock: ClockName | None = None,
        every_ms: float = defaults.EVERY_MS,
        threads: int | None = None,
        watch: str | Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
        decode: Decode | None = None,
    ) -> None:
        self.every_ms = every_ms
        self.sensor = parse_sensor(sensor) if sensor else None
        self._camera, self._clock = camera, clock
        self._reading: dict[str, Any] = {"time_unit": parse_unit(time_unit), "swap_xy": swap_xy}
        self._stream: Stream | None = None
        self._finished = False
        self._said: set[str] = set()
        # The classes of a decode function are not those of the network's outputs.
        settings = dict(settings or {})
        names = settings.pop("class_names", ()) if decode else ()
        self.model = with_task_for(open_model(model, settings), None, decode, names)
        self.session = Session(self.model, backend, watch=watch, threads=threads)

    @property
    def backend(self) -> Backend:
        return self.session.backend

    @property
    def dropped(self) -> Dropped:
        """The events that `feed` has left out of this recording, or of the one just finished."""
        return self._stream.dropped if self._stream else Dropped()

    def process(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """Run windows that are cut already.

        Args:
            frames: The windows, such as `open_source(path).frames(bundle.settings)` gives. They
                are read a few ahead.

        Returns:
            A `Result` for each, in order.
        """
        self.session.check_open()
        for silent, run in groupby(frames, attrgetter("silent")):
            yield from (self._repeated if silent else self._pipelined)(run)

    def run(self, recording: str | PathLike[str]) -> NDArray:
        """Run a whole file.

        Args:
            recording: The path of a recording, or of a data set's split.

        Returns:
            The predictions of all of its windows.

        Raises:
            UserError: The file cannot be read, or the model gives plain arrays.
        """
        spec = self.model.input
        source = open_source(
            recording,
            self.sensor,
            **self._reading,
            camera=self._camera,
            clock=self._clock,
            settings=spec,
        )
        return self._predictions(self.model.task.frames(source, spec, self.every_ms)[0])

    def feed(self, events: NDArray) -> NDArray:
        """Take a live camera's next events.

        Args:
            events: A structured array with the fields x, y, t and p, of any length.

        Returns:
            The predictions of the windows that these events close.

        Raises:
            UserError: The sensor or the unit of time is unknown, or the clock went back.
        """
        return self._predictions(self._live().feed(events))

    def advance(self, time: float) -> NDArray:
        """Move the clock on while the camera is quiet.

        Args:
            time: The camera's present time, in the events' unit.

        Returns:
            The predictions of the windows that end by then.
        """
        return self._predictions(self._live().advance(time))

    def finish(self) -> NDArray:
        """Give the predictions of the windows still open. The next `feed` starts anew."""
        stream, self._finished = None if self._finished else self._stream, True
        return self._predictions(stream.finish() if stream else ())

    def close(self) -> None:
        """Stop the backend and its threads. Closing twice is harmless."""
        self.session.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _live(self) -> Stream:
        if self._stream and not self._finished:
            return self._stream
        settings = self.model.input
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

    def _predictions(self, frames: Iterable[Frame]) -> NDArray:
        none = self.model.task.no_predictions()
        return np.concatenate([none, *(result.predictions for result in self.process(frames))])

    def _repeated(self, frames: Iterator[Frame]) -> Iterator[Result]:
        """Run only the first of some empty windows, since all give the same result."""
        (first,) = self._pipelined([next(frames)])
        yield first
        for frame in frames:
            predictions = first.predictions.copy()
            predictions["t"] = frame.time
            yield replace(first, frame=frame, predictions=predictions)

    def _pipelined(self, frames: Iterable[Frame]) -> Iterator[Result]:
        unscaled = self.model.input.saturates and self.backend.offloads
        window = Frame.unscaled if unscaled else self._bins
        return self.session.map(frames, window, self._result, skip_low_scores=True)

    def _bins(self, frame: Frame) -> NDArray:
        """Bin a window, and say if that departs from what an imported network may expect."""
        bins, settings = frame.bins(), self.model.input
        if settings.saturates or frame.events is None:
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
        model, types = self.model, self.session.outputs
        own = partial(without_batch, outputs, types) if model.provenance.own_axes else tuple
        return Result(frame, model.task.decode(outputs, types, frame), values, own)

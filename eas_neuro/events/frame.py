"""One window of a recording."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import GEN4_SENSOR, Sensor
from eas_neuro.events.binning import bin_events
from eas_neuro.events.letterbox import Letterbox, cells
from eas_neuro.events.spec import InputSpec
from eas_neuro.jit import compiled


@dataclass(frozen=True, eq=False)
class Frame:
    """One window of events, which can be turned into the network's input.

    Attributes:
        time: The window's end, in microseconds. Its events come before that.
        sensor: The camera's width and height.
        settings: The input specification that cut the window, and that bins it.
        events: The window's events in order of time, or None where a data set stores bins.
        labels: In a data set, the window's boxes in the sensor's pixels, or its one `CLASS` record.
        read_bins: Where there are no events, a function that reads the stored bins.
    """

    time: int
    sensor: Sensor
    settings: InputSpec
    events: NDArray | None
    labels: NDArray | None = None
    read_bins: Callable[[], NDArray] | None = None

    @property
    def silent(self) -> bool:
        """Whether the window is known to have no events."""
        return self.events is not None and len(self.events) == 0

    def sensor_bins(self) -> NDArray:
        """The bins at the sensor's size, as float32 [Tm, C, H, W]."""
        if self.events is None:
            assert self.read_bins is not None
            return self.read_bins()
        return self._binned(self.events, self.sensor)

    def bins(self) -> NDArray:
        """The network's input: the bins at `input_size`, as float32 [Tm, C, H, W]."""
        bins, letterbox = self.unscaled()
        return bins if bins.shape[2:] == letterbox.scaled == letterbox.padded else letterbox(bins)

    def unscaled(self) -> tuple[NDArray, Letterbox]:
        """The bins, and the letterbox that is still to be applied, for a device that does that.

        Events that are shrunk by adding are put straight into their cells, so only padding is left.
        """
        letterbox = Letterbox.of(self.sensor, self.settings)
        if self.settings.Tl > 1 and self.sensor == GEN4_SENSOR:
            # Such a model learned from RVT's histograms, which keep one pixel in four.
            return np.ascontiguousarray(self.sensor_bins()[..., 1::2, 1::2]), letterbox
        height, width = letterbox.scaled
        shrinks = width <= self.sensor.width and height <= self.sensor.height
        if self.events is not None and letterbox.method == "sum" and shrinks:
            return self._binned(self.events, Sensor(width, height)), letterbox
        return self.sensor_bins(), letterbox

    def _binned(self, events: NDArray, size: Sensor) -> NDArray:
        if self.settings.centred or size != self.sensor:
            columns, rows = map(cells, self.sensor, size)
            events = _moved(events, columns, rows, self.settings.centred)
        return bin_events(events, self.time, size, self.settings)


@compiled
def _moved(events: NDArray, columns: NDArray, rows: NDArray, centred: bool) -> NDArray:
    """A copy of the events in their cells. `centred` first moves their extent to the middle."""
    dx = dy = 0
    if centred and len(events):
        left, right, top, bottom = len(columns), 0, len(rows), 0
        for event in events:
            left, right = min(left, event.x), max(right, event.x)
            top, bottom = min(top, event.y), max(bottom, event.y)
        dx, dy = (len(columns) - 1 - right - left) // 2, (len(rows) - 1 - bottom - top) // 2
    moved = events.copy()
    for event in moved:
        event.x, event.y = columns[event.x + dx], rows[event.y + dy]
    return moved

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
        size = self.sensor.height, self.sensor.width
        return self._binned(size, size)

    def bins(self) -> NDArray:
        """The network's input: the bins at `input_size`, as float32 [Tm, C, H, W]."""
        letterbox = Letterbox.of(self.sensor, self.settings)
        # A time surface is not zero where there are no events, so it must be padded afterwards.
        if self._only_adds(letterbox) and self.settings.aggregation != "timesurface":
            return self._binned(letterbox.scaled, letterbox.padded)
        return letterbox(self.unscaled()[0])

    def unscaled(self) -> tuple[NDArray, Letterbox]:
        """The bins, and the letterbox that is still to be applied, for a device that does that.

        Events that are shrunk by adding are put straight into their cells, so only padding is left.
        """
        letterbox = Letterbox.of(self.sensor, self.settings)
        if self._only_adds(letterbox):
            return self._binned(letterbox.scaled, letterbox.scaled), letterbox
        bins = self.sensor_bins()
        return np.ascontiguousarray(bins[..., 1::2, 1::2]) if self._is_halved else bins, letterbox

    @property
    def _is_halved(self) -> bool:
        """Whether the model learned from RVT's histograms, which keep one pixel in four."""
        return self.settings.Tl > 1 and self.sensor == GEN4_SENSOR

    def _only_adds(self, letterbox: Letterbox) -> bool:
        """Whether each event ends up whole in one cell of the network's input."""
        if self.events is None or self._is_halved:
            return False
        height, width = letterbox.scaled
        shrinks = width <= self.sensor.width and height <= self.sensor.height
        return (width, height) == self.sensor or (letterbox.method == "sum" and shrinks)

    def _binned(self, scaled: tuple[int, int], padded: tuple[int, int]) -> NDArray:
        """Bin the events in cells of the `scaled` height and width, within the `padded` ones."""
        events, (width, height) = self.events, self.sensor
        assert events is not None
        if self.settings.centred or scaled != (height, width):
            rows, columns = cells(height, scaled[0]), cells(width, scaled[1])
            events = _moved(events, columns, rows, self.settings.centred)
        return bin_events(events, self.time, Sensor(padded[1], padded[0]), self.settings)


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
    moved = np.empty_like(events)
    for index in range(len(events)):
        old, new = events[index], moved[index]
        new.t, new.p = old.t, old.p
        new.x, new.y = columns[np.uint32(old.x + dx)], rows[np.uint32(old.y + dy)]
    return moved

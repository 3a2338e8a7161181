"""One window of a recording."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import GEN4_SENSOR, Sensor
from eas_neuro.events.binning import bin_events
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.events.spec import InputSpec


@dataclass(frozen=True, eq=False)
class Frame:
    """The window that ends at `time`, in microseconds. Labels are in the sensor's pixels.

    A data set that stores bins has no `events`, and gives `read_bins` instead.
    """

    time: int
    sensor: Sensor
    settings: InputSpec
    events: NDArray | None
    labels: NDArray | None = None
    read_bins: Callable[[], NDArray] | None = None

    @property
    def silent(self) -> bool:
        return self.events is not None and len(self.events) == 0

    def sensor_bins(self) -> NDArray:
        """float32 [Tm, C, H, W] at the sensor's size."""
        if self.events is None:
            assert self.read_bins is not None
            return self.read_bins()
        return bin_events(self.events, self.time, self.sensor, self.settings)

    def bins(self) -> NDArray:
        """float32 [Tm, C, H, W] at the network's size."""
        bins, letterbox = self.unscaled()
        return letterbox(bins)

    def unscaled(self) -> tuple[NDArray, Letterbox]:
        """The bins, and what takes them to the network's size."""
        bins = self.sensor_bins()
        if self.settings.Tl > 1 and self.sensor == GEN4_SENSOR:
            # Such a model learned from RVT's histograms, which keep one pixel in four.
            bins = np.ascontiguousarray(bins[..., 1::2, 1::2])
        return bins, Letterbox.of(self.sensor, self.settings)

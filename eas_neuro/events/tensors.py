"""Windows that are arrays already, for a network that is given no events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.events.arrays import Sensor
from eas_neuro.events.frame import Frame
from eas_neuro.events.spec import InputSpec


@dataclass(frozen=True, eq=False)
class Tensors:
    """Ready-made windows that stand in for a `Recording`.

    `windows` has the shape [N, steps, C, H, W]. They have no clock, so their frames are given times
    that are `every_ms` apart.
    """

    name: str
    windows: NDArray
    files: Sequence[Path] = ()
    sensor_source = "the array's shape"

    @property
    def sensor(self) -> Sensor:
        return Sensor(self.windows.shape[4], self.windows.shape[3])

    def frame_count(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> int:
        return len(self.windows)

    def frames(self, settings: InputSpec, every_ms: float = defaults.EVERY_MS) -> Iterator[Frame]:
        for index, window in enumerate(self.windows, 1):
            read = partial(np.array, window, np.float32, order="C")
            yield Frame(round(index * every_ms * 1000), self.sensor, settings, None, read_bins=read)

"""Fitting bins to the network's input, by adding counts or with OpenCV's sampling rules.

OpenCV's own results vary in the last bit with the processor, and one bit can flip a spike.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events.arrays import Sensor
from eas_neuro.events.spec import Filter, InputSpec
from eas_neuro.jit import compiled

# For each tap, an array over the output's pixels. A tuple's length lets Numba unroll the taps.
Taps = tuple[NDArray, ...]


def letterbox_scale(sensor: Sensor, settings: InputSpec) -> float:
    """The factor that takes a position on the sensor to one in the network's input.

    Args:
        sensor: The camera's width and height.
        settings: The model's input specification.
    """
    height, width = settings.input_size
    scale = min(width / sensor.width, height / sensor.height)
    return int(scale) if settings.whole_zoom and scale > 1 else scale


def resize_method(settings: InputSpec) -> Filter:
    """The filter that the model states, or else the one that the authors of EAS-SNN use."""
    if settings.resize:
        return settings.resize
    if settings.data_name == "n-caltech":
        return "nearest" if settings.aggregation == "voxel_cube" else "cubic"
    return "linear"


@dataclass(frozen=True)
class Letterbox:
    """Scales bins, and pads them right and below with zeros. Sizes are a height and a width."""

    scaled: tuple[int, int]
    padded: tuple[int, int]
    method: Filter

    @classmethod
    def of(cls, sensor: Sensor, settings: InputSpec) -> "Letterbox":
        """The letterbox that fits this sensor to `input_size`."""
        scale, method = letterbox_scale(sensor, settings), resize_method(settings)
        # In floats, 49 * (16 / 49) is under 16. The other filters lose that row, as the authors do.
        slack = 1e-9 if method == "sum" else 0
        width, height = int(sensor.width * scale + slack), int(sensor.height * scale + slack)
        return cls((max(height, 1), max(width, 1)), settings.input_size, method)

    def taps(self, height: int, width: int) -> tuple[Taps, Taps, Taps, Taps]:
        """For bins of this size: the rows to read, their weights, the columns, and theirs."""
        rows, columns = self.scaled
        return *_taps(height, rows, self.method), *_taps(width, columns, self.method)

    def __call__(self, bins: NDArray) -> NDArray:
        """Fit float32 bins of shape [Tm, C, H, W] to the padded size."""
        if bins.shape[2:] == self.scaled:  # Every method then gives each pixel its own value.
            fitted = np.zeros((*bins.shape[:2], *self.padded), np.float32)
            fitted[:, :, : self.scaled[0], : self.scaled[1]] = bins
            return fitted
        fitted = np.empty((*bins.shape[:2], *self.padded), np.float32)
        planes = bins.reshape(-1, *bins.shape[2:])
        resize(planes, *self.taps(*bins.shape[2:]), fitted.reshape(-1, *self.padded))
        return fitted


@lru_cache(maxsize=256)
def cells(source: int, target: int) -> NDArray:
    """The cell that each pixel is added to, when an axis is shrunk with the "sum" filter.

    The product is taken in float64 and truncated, which is the rule of tonic's Downsample.
    """
    return (np.arange(source) * (target / source)).astype(np.uint16)


@lru_cache(maxsize=16)
def _taps(source: int, target: int, method: Filter) -> tuple[Taps, Taps]:
    """Which source pixels each target pixel reads along one axis, and with what weights."""
    pixels, step = np.arange(target), 1 / (target / source)
    if method == "sum" and target < source:
        starts = np.searchsorted(cells(source, target), np.arange(target + 1))
        first, counts = starts[:-1], np.diff(starts)
        weights = [1.0 * (counts > tap) for tap in range(counts.max())]
    elif method in ("nearest", "sum"):
        first, weights = np.floor(pixels * step), [np.ones(target)]
    else:
        # OpenCV rounds here, which moves its weights by more than anything later does.
        centres = ((pixels + 0.5) * step - 0.5).astype(np.float32)
        first = np.floor(centres)
        beyond = centres - first
        weights = [1 - beyond, beyond]
        if method == "cubic":
            first -= 1
            weights = [_keys(abs(beyond - offset)) for offset in (-1, 0, 1, 2)]
    indices = (np.clip(first + tap, 0, source - 1) for tap in range(len(weights)))
    return (
        tuple(index.astype(np.uint32) for index in indices),
        tuple(weight.astype(np.float32) for weight in weights),
    )


def _keys(distance: NDArray, a: float = -0.75) -> NDArray:
    """Keys' cubic kernel, with OpenCV's parameter."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)


@compiled
def resize(
    planes: NDArray,
    rows: Taps,
    row_weights: Taps,
    columns: Taps,
    column_weights: Taps,
    fitted: NDArray,
) -> None:
    """Resample each plane into the top left of `fitted`, and zero the rest."""
    height, width = len(rows[0]), len(columns[0])
    line = np.empty(planes.shape[2], np.float32)
    for index in range(len(planes)):
        plane = planes[index]
        for y in range(height):
            source, weight = plane[rows[0][y]], row_weights[0][y]
            for x in range(len(line)):
                line[x] = source[x] * weight
            for tap in range(1, len(rows)):
                source, weight = plane[rows[tap][y]], row_weights[tap][y]
                for x in range(len(line)):
                    line[x] += source[x] * weight
            target = fitted[index, y]
            for x in range(width):
                total = line[columns[0][x]] * column_weights[0][x]
                for tap in range(1, len(columns)):
                    total += line[columns[tap][x]] * column_weights[tap][x]
                target[x] = total
            target[width:] = 0
        fitted[index, height:] = 0

"""The shape, number format and range of a value that passes between ops."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import ONE

SPIKE_SUM_MAX = 255

Format = Literal["float", "fixed", "spikes", "potential"]
Axes = Literal["TCHW", "CHW", "TC", "C", "WC"]
_DTYPES: dict[Format, type] = {
    "float": np.float32,
    "fixed": np.int16,
    "spikes": np.uint8,
    "potential": np.int32,
}
_STORED = "NTHWC"


@dataclass(frozen=True)
class TensorType:
    """Describes an array of [steps, rows, columns, channels]. A single step is held at every step.

    float       activations, in a float graph
    fixed       fixed-point activations: int16 in Q8.8
    spikes      spikes, sums of them or event counts, from 0 to `peak`
    potential   an integrator's membrane potential, as int32

    An integer times `unit` is the float network's value. `axes` are those of the source network's
    own tensor, apart from the batch: a dense layer's has no rows or columns.
    """

    steps: int
    height: int
    width: int
    channels: int
    format: Format = "float"
    peak: int = 0
    unit: float = 1.0
    axes: Axes = "TCHW"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.steps, self.height, self.width, self.channels

    @property
    def size(self) -> int:
        """The entries in one step. For a layer of neurons, this is their number."""
        return self.height * self.width * self.channels

    @property
    def dtype(self) -> type:
        return _DTYPES[self.format]

    @property
    def spikes(self) -> bool:
        return self.format == "spikes"

    @property
    def source_axes(self) -> str:
        """The source network's axes with the batch, which follows time as in SpikingJelly."""
        return self.axes.replace("T", "TN") if "T" in self.axes else f"N{self.axes}"

    def real(self) -> "TensorType":
        """The same shape, as float activations."""
        return TensorType(*self.shape, axes=self.axes)

    def fixed(self) -> "TensorType":
        """The same shape, as fixed-point activations."""
        return TensorType(*self.shape, "fixed", unit=1 / ONE, axes=self.axes)

    def counting(self, peak: int, unit: float = 1.0) -> "TensorType":
        """The same shape, as counts of up to `peak`. Those too large for a byte are floats."""
        if peak > SPIKE_SUM_MAX:
            return self.real()
        return TensorType(*self.shape, "spikes", peak, unit, self.axes)

    def to_source(self, batch: NDArray) -> NDArray:
        """Rearrange an array of [N, steps, rows, columns, channels] into `source_axes`."""
        absent = [axis for axis in _STORED if axis not in self.source_axes]
        order = [_STORED.index(axis) for axis in (*absent, *self.source_axes)]
        return batch.transpose(order)[(0,) * len(absent)]

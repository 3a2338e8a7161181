"""The shape, number format and range of a value that passes between ops."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import ONE

SPIKE_SUM_MAX = 255

Format = Literal["float", "fixed", "spikes", "potential"]
Axes = Literal["TCHW", "CHW", "TC", "C", "WC"]
Layout = Literal["time first", "batch first", "merged"]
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
    own tensor, apart from the batch: a dense layer's has no rows or columns. Its `layout` is
    [T, N, ...], or [N, T, ...], or merged as [N * T, ...]. An output that no such axes describe
    has one step, and a `source_shape` in which -1 stands for the batch.
    """

    steps: int
    height: int
    width: int
    channels: int
    format: Format = "float"
    peak: int = 0
    unit: float = 1.0
    axes: Axes = "TCHW"
    layout: Layout = "time first"
    source_shape: tuple[int, ...] = ()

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
        """The source network's axes, with the batch. A merged N and T count as two."""
        time_first = "T" in self.axes and self.layout == "time first"
        return self.axes.replace("T", "TN") if time_first else f"N{self.axes}"

    @property
    def merges_time(self) -> bool:
        """Whether the source network's first axis holds each window's steps in turn."""
        return self.layout == "merged" and "T" in self.axes

    @property
    def window_shape(self) -> tuple[int, ...]:
        """The shape of one window in the source network, without the batch."""
        sides = dict(zip("THWC", self.shape, strict=True))
        return tuple(n for n in self.source_shape or map(sides.__getitem__, self.axes) if n != -1)

    @property
    def has_valid_source_shape(self) -> bool:
        whole = math.prod(self.window_shape) == self.size and self.shape[:3] == (1, 1, 1)
        one_batch = [side for side in self.source_shape if side < 1] in ([-1], [])
        return not self.source_shape or (whole and one_batch)

    def real(self) -> "TensorType":
        """The same shape, as float activations."""
        return TensorType(*self.shape, axes=self.axes, layout=self.layout)

    def fixed(self) -> "TensorType":
        """The same shape, as fixed-point activations."""
        return replace(self.real(), format="fixed", unit=1 / ONE)

    def counting(self, peak: int, unit: float = 1.0) -> "TensorType":
        """The same shape, as counts of up to `peak`. Those too large for a byte are floats."""
        if peak > SPIKE_SUM_MAX:
            return self.real()
        return replace(self.real(), format="spikes", peak=peak, unit=unit)

    def to_source(self, batch: NDArray) -> NDArray:
        """Rearrange [N, steps, rows, columns, channels] into the source network's own tensor."""
        if self.source_shape:
            windows = batch.reshape(len(batch), *self.window_shape)
            if -1 not in self.source_shape:  # A constant, such as a detector's anchors.
                return windows[0]
            return np.moveaxis(windows, 0, self.source_shape.index(-1))
        absent = [axis for axis in _STORED if axis not in self.source_axes]
        order = [_STORED.index(axis) for axis in (*absent, *self.source_axes)]
        x = batch.transpose(order)[(0,) * len(absent)]
        return x.reshape(-1, *x.shape[2:]) if self.merges_time else x

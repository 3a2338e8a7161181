"""The ops without weights or state, which float and integer graphs share.

In an integer graph they work on the integers, and an average is a sum with a smaller `unit`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from eas_neuro.graph.geometry import Geometry, Pair
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX, TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer


@dataclass(frozen=True, eq=False)
class Input(Node):
    """The network's input for one window: its bins or time steps, oldest first, as float32.

    spikes   y = clip(round(x), 0, peak)
    fixed    y = saturate(round(256 * x))

    Ties round to even.
    """

    edge: TensorType
    arity = 0

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.edge.steps, self.edge.channels, self.edge.height, self.edge.width

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        fits = 1 <= self.edge.peak <= SPIKE_SUM_MAX
        require(fits or not self.edge.spikes, f"takes counts of up to 1 to {SPIKE_SUM_MAX}")
        require(self.edge.format != "potential", "cannot take potentials")
        return self.edge

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        x = onnx.window(self.name, self.shape)
        return onnx.op("Clip", onnx.op("Round", x), 0, self.edge.peak) if self.edge.spikes else x


@dataclass(frozen=True, eq=False)
class Add(Node):
    """Adds its sources, with no threshold."""

    arity = None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(len({x.shape for x in inputs}) == 1, "adds different shapes")
        return _joined(inputs[0], inputs, sum(x.peak for x in inputs))

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return onnx.op("Add" if len(xs) == 2 else "Sum", *xs)


@dataclass(frozen=True, eq=False)
class Concat(Node):
    """Joins its sources' channels, one after another."""

    arity = None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(len({x.shape[:3] for x in inputs}) == 1, "joins different sizes")
        y = replace(inputs[0], channels=sum(x.channels for x in inputs))
        return _joined(y, inputs, max(x.peak for x in inputs))

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return onnx.op("Concat", *xs, axis=1)


@dataclass(frozen=True, eq=False)
class Pool(Node):
    """Takes the maximum, sum or average under a kernel. An average counts padding as zeros."""

    mode: Literal["max", "sum", "avg"]
    geometry: Geometry

    @property
    def description(self) -> str:
        return f"{self.mode} pooling"

    @property
    def divisor(self) -> int:
        return math.prod(self.geometry.kernel) if self.mode == "avg" else 1

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        y, (rows, columns) = self.geometry.slide(inputs[0]), self.geometry.kernel
        inside = self.geometry.padding[0] < rows and self.geometry.padding[1] < columns
        require(inside, "pads by more than its kernel")
        if not y.spikes:
            # Backends pad with zeros, which would hide a negative maximum.
            exact = y.format == "fixed" and self.mode == "max" and not any(self.geometry.padding)
            return y if exact else y.real()
        return y.counting(
            y.peak * (1 if self.mode == "max" else rows * columns), y.unit / self.divisor
        )

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        sliding, channels = self.geometry.onnx_attributes, inputs[0].channels
        if self.mode == "max":
            return onnx.op("MaxPool", *xs, **sliding)
        ones = np.ones((channels, 1, *self.geometry.kernel))
        return onnx.op("Div", onnx.op("Conv", *xs, ones, group=channels, **sliding), self.divisor)


@dataclass(frozen=True, eq=False)
class Upsample(Node):
    """Repeats pixels: y[row, column] = x[row // factor[0], column // factor[1]]."""

    factor: Pair = (2, 2)

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        (x,), (rows, columns) = inputs, self.factor
        y = replace(x, height=rows * x.height, width=columns * x.width)
        return y if y.spikes else y.real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return onnx.op("Resize", *xs, "", np.array([1, 1, *self.factor]), **nearest)


@dataclass(frozen=True, eq=False)
class SpaceToDepth(Node):
    """Stacks all steps of each `block` x `block` patch into the channels of one pixel.

    Its channels run through x's steps, the patch's rows, its columns, and x's channels.
    """

    block: int

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        (x,), block = inputs, self.block
        require(block >= 1 and not (x.height % block or x.width % block), "cuts a block in two")
        y = replace(x, height=x.height // block, width=x.width // block, axes="CHW")
        y = replace(y, steps=1, channels=x.steps * block**2 * x.channels)
        return y if y.spikes else y.real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        patches = onnx.op("SpaceToDepth", *xs, blocksize=self.block)
        return onnx.op("Concat", *onnx.split(patches, inputs[0].steps), axis=1)


@dataclass(frozen=True, eq=False)
class TimeSum(Node):
    """Takes the sum or the `mean` of x over its steps, as one step. Fixed-point sums saturate."""

    mean: bool = False

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        y = replace(x, steps=1, axes="CHW" if "H" in x.axes else "C")
        if x.spikes:
            return y.counting(x.peak * x.steps, x.unit / (x.steps if self.mean else 1))
        return y if x.format == "fixed" and not self.mean else y.real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        total = onnx.op("Sum", *onnx.split(xs[0], inputs[0].steps))
        return onnx.op("Div", total, inputs[0].steps) if self.mean else total


def _joined(y: TensorType, inputs: Sequence[TensorType], peak: int) -> TensorType:
    """Give the type of a sum or concatenation. It holds counts only if all parts have one unit."""
    alike = all(x.spikes and x.unit == y.unit for x in inputs)
    return y.counting(peak, y.unit) if alike else y.real()

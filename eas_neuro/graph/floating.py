"""The ops of a float graph that have weights, or that work on activations alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro.arithmetic import Activation
from eas_neuro.graph.cost import ConvShape, Cost, FanOut
from eas_neuro.graph.geometry import Connection
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.structure import Input
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer

Function = Activation | Literal["sigmoid", "tanh", "softmax"]
_ONNX_FUNCTIONS: dict[str, tuple[str, dict]] = {
    "none": ("Identity", {}),
    "relu": ("Relu", {}),
    "lrelu": ("LeakyRelu", {"alpha": 0.1}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "softmax": ("Softmax", {"axis": 1}),
}


@dataclass(frozen=True, eq=False)
class FloatConv(Connection):
    """A convolution with float weights: y = weights * x + bias."""

    bias: NDArray
    bits = 32

    def infer(self, x: TensorType) -> TensorType:
        y = super().infer(x)
        require(self.bias.shape == (y.channels,), "needs one bias for each channel")
        return y

    def emit(self, onnx: "Writer", x: str, edge: TensorType) -> str:
        pointwise = self.geometry.kernel == self.stride == (1, 1) and not any(self.padding)
        if pointwise and onnx.channels_last and self.groups == 1:
            y = onnx.op("MatMul", onnx.to_channels_last(x), self.weights[:, 0, 0].T)
            return onnx.to_channels_first(onnx.op("Add", y, self.bias))
        weights = self.weights.transpose(0, 3, 1, 2)
        sliding = self.geometry.onnx_attributes
        return onnx.op("Conv", x, weights, self.bias, group=self.groups, **sliding)


@dataclass(frozen=True, eq=False)
class Int8Conv(Connection):
    """A convolution of the host head with 8-bit weights: y = scale * (weights * x) + bias.

    The weights are int8, with a `scale` for each channel. The input has one step, and is quantized
    to uint8 by its own range in each window. So it needs no calibration data, and cannot clip.
    """

    scale: NDArray
    bias: NDArray
    bits = 8

    def infer(self, x: TensorType) -> TensorType:
        y = super().infer(x)
        require(self.weights.dtype == np.int8 and x.steps == 1, "needs int8 weights and one step")
        self.check_channels(np.float32, self.scale, self.bias)
        return y

    def emit(self, onnx: "Writer", x: str, edge: TensorType) -> str:
        x, unit, zero = onnx.results(3, "DynamicQuantizeLinear", onnx.to_channels_last(x))
        matrix = onnx.constant(self.ungrouped_weights.reshape(len(self.weights), -1).T, np.int8)
        y = onnx.to_float(
            onnx.op("MatMulInteger", self._patches(onnx, x, zero, edge), matrix, zero)
        )
        y = onnx.op("Add", onnx.op("Mul", y, onnx.op("Mul", unit, self.scale)), self.bias)
        return onnx.to_channels_first(y)

    def _patches(self, onnx: "Writer", x: str, zero: str, edge: TensorType) -> str:
        """Gather the inputs that each output pixel reads into one row."""
        kernel, (down, across) = self.geometry.kernel, self.padding
        if kernel == self.stride == (1, 1) and not (down or across):
            return x
        x = onnx.op("Pad", x, onnx.integers(*(0, down, across, 0) * 2), zero)
        sides = edge.height + 2 * down, edge.width + 2 * across
        pixels = np.arange(np.prod(sides)).reshape(sides)
        reads = sliding_window_view(pixels, kernel)[:: self.stride[0], :: self.stride[1]]
        x = onnx.op("Reshape", x, onnx.integers(pixels.size, -1))
        x = onnx.op("Gather", x, onnx.constant(reads, np.int32))
        return onnx.op("Reshape", x, onnx.integers(1, *reads.shape[:2], -1))


@dataclass(frozen=True, eq=False)
class Conv(Node):
    """A convolution or a dense layer, applied at each step: y = activation(connection(x)).

    One that `accumulates` reads spike counts in place of the spikes, and costs ACs as they would.
    """

    connection: FloatConv | Int8Conv
    activation: Function = "none"
    accumulates: bool = False

    @property
    def description(self) -> str:
        kind = "dense layer" if self.connection.dense else "convolution"
        return kind if self.activation == "none" else f"{kind} with {self.activation}"

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        return self.connection.infer(*inputs)

    def costs(self, inputs: Sequence[TensorType], steps: int) -> Iterable[Cost]:
        (x,) = inputs
        shape = ConvShape.of(self.connection, x)
        cost = Cost(self.name, self.name, self.stage, shape)
        if x.spikes and (self.accumulates or x.steps > 1):
            return [replace(cost, fan_out=FanOut(self.sources[0], x.steps, shape))]
        return [replace(cost, passes=x.steps)]

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return _apply(onnx, self.activation, self.connection.emit(onnx, xs[0], inputs[0]))


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """A gain and a bias for each channel, as in batch norm at inference: y = gain * x + bias."""

    gain: NDArray
    bias: NDArray

    @classmethod
    def batch_norm(
        cls, name: str, stage: str, source: str, statistics: Iterable[NDArray], eps: float
    ) -> "Affine":
        """Build the op from a batch norm's weight, bias, running mean and running variance."""
        gamma, beta, mean, variance = (np.asarray(x, np.float64) for x in statistics)
        gain = gamma / np.sqrt(variance + eps)
        return cls(name, stage, (source,), gain, beta - gain * mean)

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        fits = self.gain.shape == self.bias.shape == (inputs[0].channels,)
        require(fits, "needs one gain and one bias for each channel")
        return inputs[0].real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        scaled = onnx.op("Mul", *xs, self.gain[:, None, None])
        return onnx.op("Add", scaled, self.bias[:, None, None])


@dataclass(frozen=True, eq=False)
class Activate(Node):
    """An activation function. Softmax is over channels, and the leaky ReLU's slope is 0.1."""

    function: Function

    @property
    def description(self) -> str:
        return self.function

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        return inputs[0].real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return _apply(onnx, self.function, *xs)


@dataclass(frozen=True, eq=False)
class Flatten(Node):
    """Flattens x into one pixel, in PyTorch's order: by channel, then row, then column."""

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        y = replace(x.real(), height=1, width=1, channels=x.size)
        return replace(y, axes="TC" if "T" in x.axes else "C")

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return onnx.op("Reshape", *xs, onnx.integers(-1, inputs[0].size, 1, 1))


@dataclass(frozen=True, eq=False)
class LastStep(Node):
    """Takes x at its last time step, which is how an integrator is often read."""

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        return replace(x.real(), steps=1, axes="CHW" if "H" in x.axes else "C")

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        return onnx.split(xs[0], inputs[0].steps)[-1]


@dataclass(frozen=True, eq=False)
class DecodeBoxes(Node):
    """Decodes a YOLOX head's maps into one row for each anchor.

    Each source is a grid of anchors with its own stride. Its channels are an offset from the
    anchor, the logarithms of a width and a height, and logits. A row has the box's centre and size
    in input pixels, and then the logits' sigmoids.
    """

    strides: tuple[int, ...]
    arity = None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        channels = inputs[0].channels
        alike = all(x.steps == 1 and x.channels == channels > 5 for x in inputs)
        require(alike and len(inputs) == len(self.strides), "needs a map of boxes for each stride")
        return TensorType(1, 1, sum(x.height * x.width for x in inputs), channels, axes="WC")

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        op, levels = onnx.op, []
        for x, edge, stride in zip(xs, inputs, self.strides, strict=True):
            cells = np.indices((edge.height, edge.width))[::-1]
            centre = op("Mul", op("Add", onnx.channels(x, 0, 2), cells), stride)
            size = op("Mul", op("Exp", onnx.channels(x, 2, 4)), stride)
            scores = op("Sigmoid", onnx.channels(x, 4, edge.channels))
            columns = op("Concat", centre, size, scores, axis=1)
            levels.append(op("Reshape", columns, onnx.integers(0, 0, 1, -1)))
        return op("Concat", *levels, axis=3)


@dataclass(frozen=True, eq=False)
class Dequantize(Input):
    """An input of a host graph: the integer graph's output of the same name, times its unit."""

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        return self.edge if self.edge.spikes else self.edge.real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        x = onnx.to_float(onnx.input(self.name, self.edge.shape, self.edge.dtype))
        return onnx.to_channels_first(onnx.op("Div", x, 1 / self.edge.unit))


def _apply(onnx: "Writer", function: Function, x: str) -> str:
    if function == "silu":
        return onnx.op("Mul", x, onnx.op("Sigmoid", x))
    kind, attributes = _ONNX_FUNCTIONS[function]
    return onnx.op(kind, x, **attributes)

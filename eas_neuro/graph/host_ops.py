"""The ops that follow an imported network's last spike, such as a detector's decoding of boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from eas_neuro.graph.neurons import LIF
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer

# Each is the name of an ONNX operator.
Unary = Literal["Abs", "Exp", "Log", "Softplus", "Sqrt", "LogSoftmax"]
Binary = Literal["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Greater"]


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """y = chosen entries of the sources, in any order and shape.

    `indices` has an entry for each of y's [steps, C, H, W]. It counts through the first source's
    [steps, C, H, W], then through the next one's, and at last through the `constants`.
    """

    edge: TensorType
    indices: NDArray
    constants: NDArray | None = None
    arity = None

    @property
    def description(self) -> str:
        return "rearrangement"

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        y, indices, constants = self.edge, self.indices, self.constants
        require(constants is None or constants.ndim == 1, "needs a vector of constants")
        entries = sum(x.steps * x.size for x in inputs) + np.size(
            () if constants is None else constants
        )
        fits = indices.dtype.kind == "i" and indices.shape == (y.steps * y.size,) and indices.size
        require(fits and 0 <= indices.min() <= indices.max() < entries, "has wrong indices")
        require(y.format == "float" and y.has_valid_source_shape, "has a wrong shape or format")
        return y

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        op, y, rows = onnx.op, self.edge, []
        for x, edge in zip(xs, inputs, strict=True):
            x = op("Reshape", x, onnx.integers(edge.steps, -1, edge.size))
            rows.append(op("Flatten", op("Transpose", x, perm=[1, 0, 2])))
        if self.constants is not None:
            shape = op("Concat", op("Shape", rows[0], end=1), onnx.integers(1), axis=0)
            rows.append(op("Expand", self.constants[None], shape))
        indices = onnx.constant(self.indices.reshape(y.steps, y.size), np.int32)
        chosen = op("Gather", op("Concat", *rows, axis=1), indices, axis=1)
        chosen = op("Transpose", chosen, perm=[1, 0, 2])
        return op("Reshape", chosen, onnx.integers(-1, y.channels, y.height, y.width))


@dataclass(frozen=True, eq=False)
class Elementwise(Node):
    """y = function(x), or function(x, other), entry by entry. LogSoftmax is over channels.

    The other operand is a second source or a `constant`, which has one entry or one for each
    channel. With `reflected`, the constant is the first operand.
    """

    function: Unary | Binary
    constant: NDArray | None = None
    reflected: bool = False
    arity = None

    @property
    def description(self) -> str:
        return self.function.lower()

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        operands = len(inputs) + (self.constant is not None)
        unary = self.function in get_args(Unary)
        require(operands == (1 if unary else 2), "has a wrong number of operands")
        require(len({x.shape for x in inputs}) == 1, "joins different shapes")
        fits = self.constant is None or self.constant.shape in ((1,), (inputs[0].channels,))
        require(fits, "needs one constant, or one for each channel")
        return inputs[0].real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        if self.function == "LogSoftmax":
            return onnx.op(self.function, *xs, axis=1)
        operands = [
            *xs,
            *([] if self.constant is None else [onnx.constant(self.constant[:, None, None])]),
        ]
        y = onnx.op(self.function, *(operands[::-1] if self.reflected else operands))
        return onnx.to_float(y) if self.function == "Greater" else y


@dataclass(frozen=True, eq=False)
class Potential(Node):
    """y = the membrane potential of a spiking `layer`, from its input and its spikes.

    The chip sends out only spikes, so the host integrates the input again, and resets where the
    chip fired. The potential is taken before each step's reset, or `after_reset`.
    """

    layer: LIF
    after_reset: bool = False
    arity = 2

    @property
    def description(self) -> str:
        return "membrane potential"

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        y = self.layer.infer(inputs[:1], steps)
        require(y.shape == inputs[1].shape, "needs a spike for each neuron and step")
        return y.real()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        layer, op, v, drop, potentials = self.layer, onnx.op, None, None, []
        currents = layer.currents(onnx, xs[:1], inputs[:1])
        for current, spike in zip(currents, onnx.split(xs[1], onnx.steps), strict=True):
            v = layer.charge(onnx, v, current)
            charged = v = op("Sub", v, drop) if drop and layer.reset == "delayed" else v
            drop = op("Mul", spike, layer.threshold)
            if layer.reset != "delayed":
                v = op("Sub", v, op("Mul", v, spike) if layer.reset == "hard" else drop)
            potentials.append(v if self.after_reset else charged)
        return op("Concat", *potentials, axis=0)

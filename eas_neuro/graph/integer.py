"""The layers of an integer graph. Their docstrings define the fixed-point arithmetic.

`saturate` clamps to int16, `>>` rounds down, and `trunc` rounds towards zero. Building a graph
proves that no input can overflow int32, except in the products `u * decay` and `v * decay`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.graph.cost import ConvShape, Cost, FanOut
from eas_neuro.graph.geometry import Connection
from eas_neuro.graph.neurons import population
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import TensorType

# Half of int32, so that a potential and a threshold can be added.
_STATE_MAX = rule.ACCUMULATOR_MAX // 2


@dataclass(frozen=True, eq=False)
class QuantizedConv(Connection):
    """A convolution of fixed-point activations, which the host computes.

    y = saturate((gain * (weights * x) + bias) >> shift), where the weights are int8, and gain *
    weights fits in int16.
    """

    gain: NDArray[np.int32]
    bias: NDArray[np.int32]
    shift: int
    quantization_error: float = 0.0
    bits = rule.WEIGHT_BITS

    @property
    def overflows(self) -> bool:
        rows = np.abs(self.weights.reshape(len(self.gain), -1) * self.gain[:, None].astype(float))
        bound = rows.sum(1) * -rule.REAL_MIN + np.abs(self.bias.astype(float))
        return rows.max() > rule.REAL_MAX or bound.max() > rule.ACCUMULATOR_MAX

    def infer(self, x: TensorType) -> TensorType:
        y = super().infer(x)
        require(x.format == "fixed", "must read fixed-point activations")
        require(self.weights.dtype == np.int8, "needs int8 weights")
        self.check_channels(np.int32, self.gain, self.bias)
        require(0 <= self.shift < 31 and not self.overflows, "has a sum that can overflow")
        return y.fixed()

    def bounds(self, x: TensorType) -> NDArray:
        return np.full((2, len(self.weights)), -rule.REAL_MIN)


@dataclass(frozen=True, eq=False)
class Synapses(Connection):
    """A convolution of spikes or counts, which the chip computes: y = (weights * x) << exponent.

    The weights are int8. As on the chip, those of fewer `bits` have their low bits zero.
    """

    bits: int = rule.WEIGHT_BITS
    exponent: int = 0
    quantization_error: float = 0.0

    @property
    def one_to_one(self) -> bool:
        """Whether it is a shortcut, which joins each channel to itself alone."""
        channels = len(self.weights)
        if self.weights.shape != (channels, 1, 1, channels) or self.groups > 1:
            return False
        return (
            np.count_nonzero(self.weights) == np.count_nonzero(self.weights.diagonal(0, 0, 3)) > 0
        )

    def infer(self, x: TensorType) -> TensorType:
        y = super().infer(x)
        require(x.spikes, "must read spikes")
        require(self.weights.dtype == np.int8, "needs int8 weights")
        require(
            rule.MIN_WEIGHT_BITS <= self.bits <= rule.WEIGHT_BITS, f"has {self.bits}-bit weights"
        )
        unused = (1 << rule.WEIGHT_BITS - self.bits) - 1
        require(
            not (unused and (self.weights & unused).any()), f"has weights over {self.bits} bits"
        )
        require(0 <= self.exponent < 16, "has a weight exponent outside 0 to 15")
        return y

    def bounds(self, x: TensorType) -> NDArray:
        """For each channel, the greatest y and the greatest -y."""
        rows = self.weights.reshape(len(self.weights), -1)
        positive = np.maximum(rows, 0).sum(1, dtype=np.int64)
        return (
            np.stack([positive, positive - rows.sum(1, dtype=np.int64)]) * x.peak << self.exponent
        )


@dataclass(frozen=True, eq=False)
class SoftLIF:
    """Leaky neurons with a soft or a delayed reset. The arrays have an entry for each channel.

    u = trunc(u * decay / 4096) + 64 * (x + bias - reset * spike)
    v = trunc(v / 4096) + u - threshold
    spike = v > 0;  v = 0 where spike
    """

    decay: int
    bias: NDArray[np.int32]
    reset: NDArray[np.int32]
    threshold: NDArray[np.int32]

    def membrane_bound(self, current: NDArray, steps: int) -> NDArray:
        drive = current + np.abs(self.bias.astype(float))
        return rule.membrane_bound(drive, self.reset, self.decay, steps)

    def infer(self, y: TensorType, connection: Connection, current: NDArray) -> TensorType:
        connection.check_channels(np.int32, self.bias, self.reset, self.threshold)
        require(0 <= self.decay < rule.DECAY_ONE, "has a decay outside 0 to 1")
        require(self.reset.min() >= 0, "has a negative reset")
        in_range = self.threshold.min() >= 0 and self.threshold.max() <= _STATE_MAX // 2
        require(in_range, "has a threshold out of range")
        bound = self.membrane_bound(current, y.steps).max()
        require(bound <= _STATE_MAX, "has a membrane that can overflow")
        return y.counting(1)


@dataclass(frozen=True, eq=False)
class StockNeurons:
    """The current u and the potential v of Lava's built-in neuron, in its fixed-point model.

        u = wrap(trunc(u * current_decay / 4096) + 64 * (x + current_bias))
        v = clip(trunc(v * decay / 4096) + u + 64 * bias, -(2 ** 23 - 1), 2 ** 23 - 1)

    The biases have an entry for each channel. Lava's `du` is 4095 - current_decay, and its `dv` is
    4096 - decay. With a `current_decay` above 0, the neurons are current-based (CUBA). Only those
    may have a `current_bias`, and only their u wraps, into -(2 ** 23 - 1) to 2 ** 23.
    """

    decay: int
    bias: NDArray[np.int32]
    current_decay: int = field(default=0, kw_only=True)
    current_bias: NDArray[np.int32] | None = field(default=None, kw_only=True)

    def check(self, connection: Connection, current: NDArray) -> None:
        connection.check_channels(np.int32, self.bias)
        require(0 <= self.decay <= rule.DECAY_ONE, "has a decay outside 0 to 1")
        require(0 <= self.current_decay < rule.DECAY_ONE, "has a current decay outside 0 to 1")
        if self.current_bias is not None:
            require(self.current_decay, "has a current bias, and is not current-based")
            connection.check_channels(np.int32, self.current_bias)
            current = current + np.abs(self.current_bias.astype(float))
        drive = (current + np.abs(self.bias.astype(float))).max() * (1 << rule.INPUT_SHIFT)
        require(drive <= _STATE_MAX, "has a current that can overflow")


@dataclass(frozen=True, eq=False)
class Accumulator(StockNeurons):
    """Neurons that never fire. The output is v, which times `unit` is the float potential."""

    unit: float = 1.0

    def infer(self, y: TensorType, connection: Connection, current: NDArray) -> TensorType:
        self.check(connection, current)
        require(self.unit > 0, "has a unit that is not positive")
        return replace(y, format="potential", unit=self.unit)


@dataclass(frozen=True, eq=False)
class HardLIF(StockNeurons):
    """Leaky neurons with a hard reset, which leaves the current as it is.

    spike = v > 64 * threshold;  v = 0 where spike
    """

    threshold: int

    def infer(self, y: TensorType, connection: Connection, current: NDArray) -> TensorType:
        self.check(connection, current)
        in_range = 0 <= self.threshold << rule.INPUT_SHIFT <= rule.POTENTIAL_MAX
        require(in_range, "has a threshold out of range")
        return y.counting(1)


Neurons = SoftLIF | HardLIF | Accumulator


@dataclass(frozen=True, eq=False)
class Layer(Node):
    """Quantized connections, and the neurons that their sum drives: y = neurons(x).

    x adds up one connection from each source, and a source of a single step is held. A layer has
    any number of `Synapses`, or one `QuantizedConv`. With the latter it may have no neurons, and
    then y = activation_table[x], for each step of the source.
    """

    connections: tuple[Synapses | QuantizedConv, ...]
    neurons: Neurons | None
    activation: rule.Activation = "none"
    arity = None

    @property
    def fires(self) -> str | None:
        return self.name if isinstance(self.neurons, SoftLIF | HardLIF) else None

    @property
    def current_based(self) -> bool:
        """Whether its neurons keep a synaptic current from step to step."""
        return isinstance(self.neurons, StockNeurons) and self.neurons.current_decay > 0

    @property
    def synapses(self) -> tuple[Synapses, ...]:
        """The connections that read spikes, which are all of them or none."""
        return tuple(each for each in self.connections if isinstance(each, Synapses))

    def bounds(self, inputs: Sequence[TensorType]) -> NDArray:
        """For each channel, the greatest x and the greatest -x that any input can give."""
        return np.sum([c.bounds(x) for c, x in zip(self.connections, inputs, strict=True)], 0)

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(len(self.connections) == len(inputs), "needs a connection for each source")
        require(len(inputs) in (1, len(self.synapses)), "adds fixed-point currents to others")
        currents = [c.infer(x) for c, x in zip(self.connections, inputs, strict=True)]
        if self.neurons is None:
            require(not self.synapses, "reads spikes, and has no neurons")
            return currents[0]
        y = population(currents, steps)
        return self.neurons.infer(y, self.connections[0], self.bounds(inputs).max(0))

    def costs(self, inputs: Sequence[TensorType], steps: int) -> Iterable[Cost]:
        parts = zip(self.sources, self.connections, inputs, strict=True)
        for index, (source, connection, x) in enumerate(parts):
            shape = ConvShape.of(connection, x)
            cost = Cost(
                f"{self.name}.input{index}" if index else self.name,
                self.name,
                self.stage,
                shape,
                passes=x.steps,
                weight_bits=connection.bits,
                quantization_error=connection.quantization_error,
            )
            if self.neurons and not index:
                cost = replace(cost, updates=steps * shape.outputs, fires=self.fires)
            if isinstance(connection, Synapses):
                weights = connection.weights
                if connection.one_to_one:
                    shape, weights = replace(shape, out_channels=1), weights.sum(0, keepdims=True)
                fan_out = FanOut(source, x.steps, shape, weights, steps // x.steps)
                cost = replace(cost, shape=shape, passes=0, fan_out=fan_out)
            yield cost

"""EAS-SNN's sampler: a spiking neuron for each pixel and channel, which turns bins into slices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from eas_neuro import arithmetic as rule
from eas_neuro.graph.cost import ConvShape, Cost, FanOut
from eas_neuro.graph.floating import FloatConv
from eas_neuro.graph.integer import QuantizedConv
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import TensorType
from eas_neuro.limits import MAX_STEPS

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer


@dataclass(frozen=True, eq=False)
class Sampler(Node):
    """Recurrent spiking neurons that decide when to sample the events.

    A stack applies its convolutions in turn, with ReLU between. For each bin x, newest first:

        drive = input_stack(x) + spike_stack(spike)              an empty spike_stack gives 0
        gate, current = sigmoid(first half of drive), second half         if leak is None
                      = leak, drive                                       otherwise
        potential = gate * potential + current
        spike = potential > threshold
        total = total + potential;  age = age + 1
        where spike: potential = reset, or potential - threshold if reset is None

    A neuron's reading is `total` (sum), `total / age` (avg) or `potential` (last). If `adaptive`,
    each spike writes the reading to the neuron's next slice, while there is one, and clears `total`
    and `age`; with `flush`, a neuron that is silent at the final bin writes its reading too.
    Otherwise the one slice is the final reading. Slices never written are 0. `rectify` applies ReLU
    to them.

    The spikes, newest bin first, are a second value, named `spikes_name`.
    """

    input_stack: tuple[FloatConv | QuantizedConv, ...]
    spike_stack: tuple[FloatConv | QuantizedConv, ...]
    leak: float | None
    threshold: float
    reset: float | None
    readout: Literal["sum", "avg", "last"]
    adaptive: bool
    flush: bool
    rectify: bool
    slices: int

    @property
    def spikes_name(self) -> str:
        return f"{self.name}.spikes"

    @property
    def values(self) -> tuple[str, ...]:
        return self.name, self.spikes_name

    @property
    def fires(self) -> str:
        return self.spikes_name

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        def through(stack: Sequence[FloatConv | QuantizedConv], edge: TensorType) -> int:
            for connection in stack:
                edge = connection.infer(edge)
                same = connection.stride == (1, 1) and edge.shape[:3] == x.shape[:3]
                require(same, "changes the size")
            return edge.channels

        (x,), gated = inputs, self.leak is None
        drive = through(self.input_stack, x)
        require(self.input_stack and not (gated and drive % 2), "has a wrong input stack")
        y = replace(x, channels=drive // 2 if gated else drive)
        require(not self.spike_stack or through(self.spike_stack, y) == drive, "has odd stacks")
        require(self.slices <= (MAX_STEPS if self.adaptive else 1), "has too many slices")
        require(not x.spikes, "must read activations, not spikes")
        return replace(y, steps=self.slices)

    def edges(self, inputs: Sequence[TensorType], steps: int) -> dict[str, TensorType]:
        y = self.infer(inputs, steps)
        return {self.name: y, self.spikes_name: replace(y, steps=inputs[0].steps).counting(1)}

    def costs(self, inputs: Sequence[TensorType], steps: int) -> Iterable[Cost]:
        (bins,) = inputs
        for kind, stack in (("input", self.input_stack), ("feedback", self.spike_stack)):
            for index, connection in enumerate(stack):
                shape, name = ConvShape.of(connection, bins), f"{self.name}.{kind}.{index}"
                error = getattr(connection, "quantization_error", None)
                cost = Cost(
                    name, self.name, self.stage, shape, bins.steps, quantization_error=error
                )
                if kind == "feedback" and index == 0:
                    # The spikes of the final bin have no later bin to act on.
                    fan_out = FanOut(self.spikes_name, bins.steps - 1, shape)
                    cost = replace(cost, passes=0, fan_out=fan_out)
                yield cost
        updates = bins.steps * self.infer(inputs, steps).size
        yield Cost(f"{self.name}.neurons", self.name, self.stage, updates=updates, fires=self.fires)

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        op, channels = onnx.op, self.infer(inputs, onnx.steps).channels

        def through(stack: Sequence[FloatConv | QuantizedConv], x: str) -> str:
            for index, connection in enumerate(stack):
                assert isinstance(connection, FloatConv)
                x = connection.emit(onnx, op("Relu", x) if index else x, inputs[0])
            return x

        drives = onnx.split(through(self.input_stack, xs[0]), inputs[0].steps)[::-1]
        zeros = op("ConstantOfShape", op("Shape", onnx.channels(drives[0], 0, channels)))
        potential = spike = total = age = written = zeros
        slices, spikes = [zeros] * self.slices, []
        for step, current in enumerate(drives, 1):
            if self.spike_stack:
                current = op("Add", current, through(self.spike_stack, spike))
            gate: str | float | None = self.leak
            if gate is None:
                gate = op("Sigmoid", onnx.channels(current, 0, channels))
                current = onnx.channels(current, channels, 2 * channels)
            potential = op("Add", op("Mul", gate, potential), current)
            total, age = op("Add", total, potential), op("Add", age, 1)
            fired = op("Greater", potential, self.threshold)
            spikes.append(spike := onnx.to_float(fired))
            after = op("Sub", potential, self.threshold) if self.reset is None else self.reset
            potential = op("Where", fired, after, potential)
            reading = {"sum": total, "avg": op("Div", total, age), "last": potential}[self.readout]
            if not self.adaptive:
                slices = [reading]
                continue
            for index, held in enumerate(slices):
                writes = op("Equal", written, index)
                if step < len(drives) or not self.flush:
                    writes = op("And", writes, fired)
                slices[index] = op("Where", writes, reading, held)
            written = op("Add", written, spike)
            total, age = op("Where", fired, 0, total), op("Where", fired, 0, age)
        onnx.values[self.spikes_name] = op("Concat", *spikes, axis=0)
        result = op("Concat", *slices, axis=0)
        return op("Relu", result) if self.rectify else result


@dataclass(frozen=True, eq=False)
class QuantizedSampler(Sampler):
    """A `Sampler` in Q8.8, with a spike worth 256, and the gate and the leak in 1/4096ths:

        drive = saturate(input_stack(x) + spike_stack(256 * spike))
        gate = gate_table[first half of drive]
        potential = saturate(((gate * potential + 2048) >> 12) + current)
        total = saturate(total + potential)

    The average rounds down.
    """

    input_stack: tuple[QuantizedConv, ...]
    spike_stack: tuple[QuantizedConv, ...]
    leak: int | None
    threshold: int
    reset: int | None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(0 <= (self.leak or 0) <= rule.DECAY_ONE, "has a leak outside 0 to 1")
        fits = 0 <= self.threshold <= rule.REAL_MAX and abs(self.reset or 0) <= rule.REAL_MAX
        require(fits, "has a threshold or reset out of range")
        return super().infer(inputs, steps)

    emit = Node.emit

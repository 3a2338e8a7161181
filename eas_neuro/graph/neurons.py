"""The neurons of a float graph. Each adds up its sources, and holds one of a single step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer


@dataclass(frozen=True, eq=False)
class Neuron(Node):
    """What neurons share: v = decay * v + gain * x."""

    decay: float
    gain: float = 1.0
    arity = None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(0 <= self.decay <= 1, f"has a decay of {self.decay:g}, outside 0 to 1")
        return population(inputs, steps)

    def currents(
        self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]
    ) -> Iterator[str]:
        parts = [
            onnx.split(x, edge.steps) * (onnx.steps // edge.steps)
            for x, edge in zip(xs, inputs, strict=True)
        ]
        for first, *others in zip(*parts, strict=True):
            x = onnx.op("Sum", first, *others) if others else first
            yield x if self.gain == 1 else onnx.op("Mul", x, self.gain)

    def charge(self, onnx: "Writer", v: str | None, current: str) -> str:
        return onnx.op("Add", onnx.op("Mul", v, self.decay), current) if v else current


@dataclass(frozen=True, eq=False)
class Integrator(Neuron):
    """y = v, of neurons that never fire."""

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        v, potentials = None, []
        for current in self.currents(onnx, xs, inputs):
            potentials.append(v := self.charge(onnx, v, current))
        return onnx.op("Concat", *potentials, axis=0)


@dataclass(frozen=True, eq=False)
class LIF(Neuron):
    """y = v >= threshold, or v > threshold if `strict`. It is IF at a decay of 1, and PLIF too.

    After a spike, a hard reset makes v zero, and a soft one subtracts the threshold.
    """

    threshold: float = 1.0
    reset: Literal["hard", "soft"] = "soft"
    strict: bool = False

    @property
    def fires(self) -> str:
        return self.name

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(self.threshold > 0, f"has a threshold of {self.threshold:g}, which is not positive")
        return super().infer(inputs, steps).counting(1)

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        v, spikes, potentials = None, [], []
        for current in self.currents(onnx, xs, inputs):
            potentials.append(v := self.charge(onnx, v, current))
            fired = onnx.op("Greater" if self.strict else "GreaterOrEqual", v, self.threshold)
            spikes.append(spike := onnx.to_float(fired))
            if self.reset == "hard":
                v = onnx.op("Mul", v, onnx.op("Sub", 1, spike))
            else:
                drop = spike if self.threshold == 1 else onnx.op("Mul", spike, self.threshold)
                v = onnx.op("Sub", v, drop)
        onnx.values[potential_name(self.name)] = onnx.op("Concat", *potentials, axis=0)
        return onnx.op("Concat", *spikes, axis=0)


def potential_name(layer: str) -> str:
    """Asks `Program` or `Interpreter` for a layer's membrane potential before each reset."""
    return f"{layer}.potential"


def population(currents: Sequence[TensorType], steps: int) -> TensorType:
    """The real-valued state of the neurons that these currents drive."""
    require(len({x.shape[1:] for x in currents}) == 1, "adds currents of different shapes")
    for x in currents:
        require(x.steps in (1, steps), f"reads {x.steps} steps, and the network runs {steps}")
    return replace(
        currents[0].real(), steps=steps, axes="TCHW" if "H" in currents[0].axes else "TC"
    )

"""The neurons of a float graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from numpy.typing import NDArray

from eas_neuro.graph.node import Node, require
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer


@dataclass(frozen=True, eq=False)
class Neuron(Node):
    """A layer of neurons, with a synaptic current i and a membrane potential v.

        i = current_decay * i + gain * x
        v = decay * v + i + membrane_bias

    x is the sum of the sources, of which one with a single step is held. With a `current_decay`
    above 0, the neurons are current-based (CUBA). `membrane_bias` has an entry for each channel. It
    bypasses the current, as the bias of Lava's neuron does, whereas a convolution's is part of x.
    """

    decay: float
    gain: float = 1.0
    current_decay: float = field(default=0.0, kw_only=True)
    membrane_bias: NDArray | None = field(default=None, kw_only=True)
    arity = None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        for name, decay in (("decay", self.decay), ("current decay", self.current_decay)):
            require(0 <= decay <= 1, f"has a {name} of {decay:g}, outside 0 to 1")
        y = population(inputs, steps)
        fits = self.membrane_bias is None or self.membrane_bias.shape == (y.channels,)
        require(fits, "needs one membrane bias for each channel")
        return y

    def currents(
        self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]
    ) -> Iterator[str]:
        """Write what each step adds to the potential."""
        current, bias = None, self.membrane_bias
        parts = [
            onnx.split(x, edge.steps) * (onnx.steps // edge.steps)
            for x, edge in zip(xs, inputs, strict=True)
        ]
        for first, *others in zip(*parts, strict=True):
            x = onnx.op("Sum", first, *others) if others else first
            x = x if self.gain == 1 else onnx.op("Mul", x, self.gain)
            if current and self.current_decay:
                x = onnx.op("Add", onnx.op("Mul", current, self.current_decay), x)
            current = x
            yield x if bias is None else onnx.op("Add", x, bias[:, None, None])

    def charge(self, onnx: "Writer", v: str | None, current: str) -> str:
        return onnx.op("Add", onnx.op("Mul", v, self.decay), current) if v else current


@dataclass(frozen=True, eq=False)
class Integrator(Neuron):
    """Neurons that never fire. The output is their potential v."""

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        v, potentials = None, []
        for current in self.currents(onnx, xs, inputs):
            potentials.append(v := self.charge(onnx, v, current))
        return onnx.op("Concat", *potentials, axis=0)


@dataclass(frozen=True, eq=False)
class LIF(Neuron):
    """Leaky integrate-and-fire neurons: y = v >= threshold, or v > threshold if `strict`.

    A decay of 1 makes them IF neurons. What a spike does to v depends on `reset`:

    hard      v becomes zero.
    soft      v loses the threshold at once, before it next decays.
    delayed   v loses the whole threshold in the next step, after it has decayed, as in snnTorch.
    """

    threshold: float = 1.0
    reset: Literal["hard", "soft", "delayed"] = "soft"
    strict: bool = False

    @property
    def fires(self) -> str:
        return self.name

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        require(self.threshold > 0, f"has a threshold of {self.threshold:g}, which is not positive")
        return super().infer(inputs, steps).counting(1)

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        v, drop, spikes, potentials = None, None, [], []
        for current in self.currents(onnx, xs, inputs):
            v = self.charge(onnx, v, current)
            if drop and self.reset == "delayed":
                v = onnx.op("Sub", v, drop)
            potentials.append(v)
            fired = onnx.op("Greater" if self.strict else "GreaterOrEqual", v, self.threshold)
            spikes.append(spike := onnx.to_float(fired))
            drop = spike if self.threshold == 1 else onnx.op("Mul", spike, self.threshold)
            if self.reset == "hard":
                v = onnx.op("Mul", v, onnx.op("Sub", 1, spike))
            elif self.reset == "soft":
                v = onnx.op("Sub", v, drop)
        onnx.values[potential_name(self.name)] = onnx.op("Concat", *potentials, axis=0)
        return onnx.op("Concat", *spikes, axis=0)


def potential_name(layer: str) -> str:
    """The name under which a layer's membrane potential, before each reset, can be asked for."""
    return f"{layer}.potential"


def population(currents: Sequence[TensorType], steps: int) -> TensorType:
    """Give the type of the neurons that these currents drive. A current of one step is held."""
    require(len({x.shape[1:] for x in currents}) == 1, "adds currents of different shapes")
    for x in currents:
        require(x.steps in (1, steps), f"reads {x.steps} steps, and the network runs {steps}")
    return replace(
        currents[0].real(), steps=steps, axes="TCHW" if "H" in currents[0].axes else "TC"
    )

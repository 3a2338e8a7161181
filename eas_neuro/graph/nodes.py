"""The operations of the graph. Each docstring is the operation's exact integer rule.

Values are arrays of [steps, rows, columns, channels]. Real numbers are int16 in 1/256ths. Spikes
and their sums are uint8. `sat` clamps to int16, and `>>` rounds down. All state starts each window
at zero. Weights are [out, rows, columns, in], and `*` correlates them with zero-padded input.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import Activation

Stage = Literal["sampler", "backbone", "fpn", "head"]
STAGES: tuple[Stage, ...] = ("sampler", "backbone", "fpn", "head")


@dataclass(frozen=True, eq=False)
class Filter:
    """A convolution of real numbers: y = sat((gain * (weights * x) + bias) >> shift).

    The sum fits in int32 for every input, and gain * weights fits in int16.
    """

    weights: NDArray[np.int8]
    gain: NDArray[np.int32]
    bias: NDArray[np.int32]
    shift: int
    stride: int
    padding: int
    rounding_error: float = 0.0


@dataclass(frozen=True, eq=False)
class Neurons:
    """Leaky neurons with a soft reset, as a Loihi core computes them. For a current x:

        u = trunc(u * decay / 4096) + 64 * (x + bias - reset * spike)
        v = trunc(v / 4096) + u - threshold
        spike = v > 0;  v = 0 where spike

    `trunc` rounds towards zero. The arrays have an entry for each channel. `u` and `v` stay in
    range for every input, though `u * decay` may not fit in int32.
    """

    decay: int
    bias: NDArray[np.int32]
    reset: NDArray[np.int32]
    threshold: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Node:
    """`name` is the module's name in the checkpoint, where it has one."""

    name: str
    stage: Stage
    sources: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Input(Node):
    """y = to_fixed(bins), oldest first. Bins arrive as float32 [bins, channels, rows, columns]."""

    bins: int
    height: int
    width: int
    channels: int


@dataclass(frozen=True, eq=False)
class BinSum(Node):
    """y = sat(the sum of x over its steps), as one slice."""


@dataclass(frozen=True, eq=False)
class Sampler(Node):
    """Spiking neurons, one for each pixel and channel, that turn bins into slices.

    A stack applies its filters in turn, with ReLU between them. For each bin x, newest first:

        drive = sat(input_stack(x) + spike_stack(256 * spike))     an empty spike_stack gives 0
        gate, current = gate_table[first half of drive], second half         if leak is None
                      = leak, drive                                          otherwise
        potential = sat(((gate * potential + 2048) >> 12) + current)
        spike = potential > threshold
        total = sat(total + potential);  age = age + 1
        where spike: potential = reset, or potential - threshold if reset is None

    A neuron's reading is `total` (sum), `total // age` (avg) or `potential` (last). If `adaptive`,
    each spike writes the reading to the neuron's next slice, while there is one, and clears `total`
    and `age`; with `flush`, a neuron that is silent at the final bin writes its reading too.
    Otherwise the one slice is the final reading. Slices never written are 0. `rectify` applies ReLU
    to them.

    The spikes, newest bin first, are a second value, named `spikes_name`.
    """

    input_stack: tuple[Filter, ...]
    spike_stack: tuple[Filter, ...]
    leak: int | None
    threshold: int
    reset: int | None
    readout: Literal["sum", "avg", "last"]
    adaptive: bool
    flush: bool
    rectify: bool
    slices: int

    @property
    def spikes_name(self) -> str:
        return f"{self.name}.spikes"


@dataclass(frozen=True, eq=False)
class RealConv(Node):
    """y = activation_table[filter(x)], for each slice."""

    filter: Filter
    activation: Activation


@dataclass(frozen=True, eq=False)
class Encoder(Node):
    """spikes = neurons(filter(x)), for the graph's steps. A single slice drives every step."""

    filter: Filter
    neurons: Neurons


@dataclass(frozen=True, eq=False)
class SpikingConv(Node):
    """spikes = neurons(weights * x), where x holds spikes or sums of them.

    As on the chip, a weight of fewer than 8 `bits` has its low bits zero.
    """

    weights: NDArray[np.int8]
    stride: int
    bits: int
    neurons: Neurons
    rounding_error: float = 0.0

    @property
    def padding(self) -> int:
        return self.weights.shape[1] // 2


@dataclass(frozen=True, eq=False)
class Add(Node):
    """y = the sum of the sources, with no threshold."""


@dataclass(frozen=True, eq=False)
class Concat(Node):
    """y = the sources' channels, one after another."""


@dataclass(frozen=True, eq=False)
class MaxPool(Node):
    """y = 1 where any spike lies in the `size` x `size` square around the pixel."""

    size: int


@dataclass(frozen=True, eq=False)
class Upsample(Node):
    """y[row, column] = x[row // 2, column // 2]."""


@dataclass(frozen=True, eq=False)
class Count(Node):
    """y = the sum of x over its steps, as one step. It is what leaves the spiking network."""

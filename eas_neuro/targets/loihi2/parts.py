"""Populations and the connections between them. Each becomes one of Lava's built-in processes."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_ONE, WEIGHT_BITS
from eas_neuro.graph.geometry import Geometry, Pair
from eas_neuro.targets.loihi2.formats import has_mixed_signs

# As `du`, this clears u at every step. As `dv`, it keeps 1/4096th of v.
FORGET = DECAY_ONE - 1
POINTWISE = Geometry((1, 1))

Role = Literal["input", "layer", "integrator", "pool", "upsample", "relay", "readout", "clock"]
Purpose = Literal["weights", "reset", "bias", "blank", "pool", "upsample", "relay", "readout"]
Shape = tuple[int, int, int]


def _zero() -> NDArray:
    return np.zeros(1, np.int32)


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons on the chip, or an input that the host sends to it.

    Neurons become Lava's LIF, or LIFReset if they have a `reset_interval`. They carry the graph's
    `value`: step t of window w at Lava's time step `1 + depth + w * period + t`. An input whose
    `peak` is above 1 is sent as graded spikes. Other sums have a block of channels for each of
    their `levels`: block n fires where the sum is over n.

    `shape` is Lava's (width, height, channels). The last fields are Lava's too, with an entry for
    each channel. With their defaults, a neuron fires on any input and keeps no state.
    """

    name: str
    role: Role
    value: str | None
    shape: Shape
    depth: int
    peak: int = 1
    levels: int = 1
    reset_interval: int = 0
    du: int = FORGET
    dv: int = FORGET
    vth: int = 0
    v: NDArray = field(default_factory=_zero)
    bias_mant: NDArray = field(default_factory=_zero)
    bias_exp: NDArray = field(default_factory=_zero)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        """The channels of the value that it carries, without the copies for each level."""
        return self.shape[2] // self.levels


@dataclass(frozen=True, eq=False)
class ConvLink:
    """A connection that becomes Lava's Conv, or its Dense.

    The weights are [out, rows, columns, in / groups], as in the graph, and a synapse is its weight
    times 2 ** `exponent`.
    """

    source: str
    target: str
    weights: NDArray
    geometry: Geometry
    bits: int = WEIGHT_BITS
    exponent: int = 0
    dense: bool = False
    purpose: Purpose = "weights"
    groups: int = 1

    @property
    def field_bits(self) -> int:
        """The bits that a weight takes on the chip.

        Without an exponent, a Conv's signed weights lie one bit below the top of their field.
        """
        low = not (self.dense or self.exponent) and has_mixed_signs(self.weights)
        return min(self.bits + low, WEIGHT_BITS)


@dataclass(frozen=True, eq=False)
class SparseLink:
    """A connection that becomes Lava's Sparse, or with a `delay` its DelaySparse.

    A spike arrives `delay + 1` steps later. `geometry` links source pixels to target pixels, each
    of which comes `repeat` times. Every linked pair has the same `weights * 2 ** exponent`: a
    matrix [out, in], or a vector that joins each channel to itself.
    """

    source: str
    target: str
    purpose: Purpose
    weights: NDArray
    exponent: int = 0
    delay: int = 0
    bits: int = WEIGHT_BITS
    geometry: Geometry = POINTWISE
    repeat: Pair = (1, 1)

    def pixel_links(self, axis: int, target: Shape, source: Shape) -> NDArray[np.bool_]:
        """Along one of Lava's axes, whether each [target, source] pair is linked."""
        kernel, stride, padding, repeat = (
            pair[1 - axis] for pair in (*vars(self.geometry).values(), self.repeat)
        )
        start = np.arange(target[axis]) // repeat * stride - padding
        tap = np.arange(source[axis]) - start[:, None]
        return (tap >= 0) & (tap < kernel)


Link = ConvLink | SparseLink


@dataclass(frozen=True)
class Readout:
    """A population whose voltage gives the host a `value`, at each step or at a window's last."""

    value: str
    population: Population
    every_step: bool


@dataclass(frozen=True, eq=False)
class ChipGraph:
    """Everything that goes onto the chip.

    A window takes `period` time steps: `steps` active ones, and then any idle ones.
    """

    populations: dict[str, Population]
    connections: tuple[Link, ...]
    readouts: tuple[Readout, ...]
    steps: int
    period: int

    @property
    def inputs(self) -> list[Population]:
        return [p for p in self.populations.values() if p.role == "input"]

    @property
    def on_chip(self) -> list[Population]:
        return [p for p in self.populations.values() if p.role != "input"]

    @property
    def neurons(self) -> int:
        return sum(population.size for population in self.on_chip)

    @property
    def latency(self) -> int:
        """Time steps from a window's first input spike to its last result, both included."""
        return max((p.depth + self.steps for p in self.on_chip), default=0)

    @property
    def values_in(self) -> int:
        """The values that the host sends per window: a whole input per step and connection."""
        sources = (self.populations[connection.source] for connection in self.connections)
        return self.period * sum(p.size for p in sources if p.role == "input")

    @property
    def values_out(self) -> int:
        """The voltages that the host reads per window."""
        return sum(r.population.size * (self.period if r.every_step else 1) for r in self.readouts)

    def into(self, target: str) -> list[Link]:
        """List the connections that enter a population."""
        return self._incoming[target]

    @cached_property
    def _incoming(self) -> dict[str, list[Link]]:
        incoming: dict[str, list[Link]] = {name: [] for name in self.populations}
        for connection in self.connections:
            incoming[connection.target].append(connection)
        return incoming

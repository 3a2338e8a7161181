"""Populations and the connections between them. Each becomes one stock Lava process."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_ONE, WEIGHT_BITS

# As `du`, this clears u at every step. As `dv`, it keeps 1/4096th of v.
FORGET = DECAY_ONE - 1
DELAY_MAX = 62

Role = Literal["input", "layer", "pool", "upsample", "relay", "clock"]
Purpose = Literal["weights", "reset", "bias", "blank", "pool", "upsample", "relay"]


def _zero() -> NDArray:
    return np.zeros(1, np.int32)


@dataclass(frozen=True, eq=False)
class Population:
    """A LIFReset for a layer, the host's spikes for an input, and a LIF for any other role.

    It fires the graph's `value`: step t of window w at Lava's time step
    `1 + depth + w * period + t`. `shape` is Lava's (width, height, channels). The other fields are
    Lava's too, with an entry for each channel. Their defaults fire on any input, and keep nothing.
    """

    name: str
    role: Role
    value: str | None
    shape: tuple[int, int, int]
    depth: int
    du: int = FORGET
    dv: int = FORGET
    vth: int = 0
    v: NDArray = field(default_factory=_zero)
    bias_mant: NDArray = field(default_factory=_zero)
    bias_exp: NDArray = field(default_factory=_zero)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Convolution:
    """A Conv, padded by half its kernel. Weights are the graph's: [out, rows, columns, in]."""

    source: str
    target: str
    weights: NDArray
    stride: int
    bits: int
    purpose: Purpose = "weights"


@dataclass(frozen=True, eq=False)
class Synapses:
    """A Sparse, or with a `delay` a DelaySparse. A spike arrives `delay + 1` steps later.

    Every linked pair of pixels has the same `weights * 2 ** exponent`: a matrix [out, in], or a
    vector that joins each channel to itself. `pixel_links` says which pixels are linked.
    """

    source: str
    target: str
    purpose: Purpose
    weights: NDArray
    exponent: int = 0
    delay: int = 0
    bits: int = WEIGHT_BITS
    reach: int = 0


def pixel_links(target_side: int, source_side: int, reach: int) -> NDArray[np.bool_]:
    """Along one axis, [target, source]: true within `reach` of the target's own position."""
    position = np.arange(target_side) * source_side // target_side
    return np.abs(position[:, None] - np.arange(source_side)) <= reach


Connection = Convolution | Synapses


@dataclass(frozen=True, eq=False)
class ChipGraph:
    """A window takes `period` time steps: `steps` live ones, and then at least one dead one."""

    populations: dict[str, Population]
    connections: tuple[Connection, ...]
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
        """Time steps from a window's first input spike to its last output spike, both included."""
        return max((p.depth + self.steps for p in self.on_chip), default=0)

    def into(self, target: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.target == target]

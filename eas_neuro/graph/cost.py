"""Descriptions of an op's work, as far as its shape decides it. Taps on padding are no work."""

from dataclasses import dataclass

from numpy.typing import NDArray

from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.graph.geometry import Connection, Geometry
from eas_neuro.graph.tensor_type import TensorType


@dataclass(frozen=True)
class ConvShape:
    """A convolution on an input of `height` x `width`. The channels are those of all `groups`."""

    height: int
    width: int
    in_channels: int
    out_channels: int
    geometry: Geometry
    groups: int = 1

    @classmethod
    def of(cls, connection: Connection, x: TensorType) -> "ConvShape":
        (channels, _, _, reads), groups = connection.weights.shape, connection.groups
        return cls(x.height, x.width, reads * groups, channels, connection.geometry, groups)

    @property
    def channel_pairs(self) -> int:
        """The pairs of an input and an output channel that a kernel joins."""
        return self.in_channels * self.out_channels // self.groups

    @property
    def weights(self) -> int:
        rows, columns = self.geometry.kernel
        return rows * columns * self.channel_pairs

    @property
    def synapses(self) -> int:
        """The operations of one pass over the whole input."""
        down, across = self.geometry.taps(0, self.height), self.geometry.taps(1, self.width)
        return int(down.sum()) * int(across.sum()) * self.channel_pairs

    @property
    def outputs(self) -> int:
        pixels = self.geometry.length(0, self.height) * self.geometry.length(1, self.width)
        return pixels * self.out_channels


@dataclass(frozen=True, eq=False)
class FanOut:
    """A convolution that reads spikes, and so costs one addition for each weight that one reaches.

    It reads the first `steps` steps of the graph's `value`. A value that is held is read `repeats`
    times. `weights` are [out, rows, columns, in / groups].
    """

    value: str
    steps: int
    shape: ConvShape
    weights: NDArray | None = None
    repeats: int = 1


@dataclass(frozen=True)
class Cost:
    """One row of an energy profile: the work of a connection, or of a layer's neurons.

    It costs `passes` passes of MACs per window, or ACs through its `fan_out`. `node` is the op that
    does the work. `updates` counts its neurons' steps per window, and `fires` names the value that
    holds their spikes.
    """

    name: str
    node: str
    stage: str
    shape: ConvShape | None = None
    passes: int = 0
    fan_out: FanOut | None = None
    updates: int = 0
    fires: str | None = None
    weight_bits: int = WEIGHT_BITS
    quantization_error: float | None = None

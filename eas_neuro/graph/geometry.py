"""How a kernel slides over its input, for convolutions and pooling alike."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import GraphError
from eas_neuro.graph.tensor_type import TensorType

Pair = tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """A kernel's size, stride and zero padding, each as a pair for rows and then columns."""

    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    def length(self, axis: int, side: int) -> int:
        """Count the outputs along an axis that has `side` inputs."""
        return (side + 2 * self.padding[axis] - self.kernel[axis]) // self.stride[axis] + 1

    def taps(self, axis: int, side: int) -> NDArray[np.bool_]:
        """For each input along an axis and each tap, whether that pair reaches an output."""
        offsets = np.arange(side)[:, None] + self.padding[axis] - np.arange(self.kernel[axis])
        output, between = np.divmod(offsets, self.stride[axis])
        return (between == 0) & (output >= 0) & (output < self.length(axis, side))

    def slide(self, x: TensorType) -> TensorType:
        """Give the type of x after the kernel has slid over it."""
        if min(*self.kernel, *self.stride) < 1 or min(self.padding) < 0:
            raise GraphError("has a wrong kernel, stride or padding")
        return replace(x, height=self.length(0, x.height), width=self.length(1, x.width))

    @property
    def onnx_attributes(self) -> dict[str, tuple[int, ...]]:
        return {"kernel_shape": self.kernel, "strides": self.stride, "pads": self.padding * 2}


@dataclass(frozen=True, eq=False)
class Connection:
    """The weights and geometry of a convolution or a dense layer, whatever its number format.

    `weights * x` in an equation is a cross-correlation, with weights of [out, rows, columns, in /
    groups]. As in PyTorch, the channels are cut into `groups` runs, and each run of outputs reads
    its own run of inputs. A `dense` layer is a kernel that covers its whole input.
    """

    weights: NDArray
    stride: Pair = field(default=(1, 1), kw_only=True)
    padding: Pair = field(default=(0, 0), kw_only=True)
    dense: bool = field(default=False, kw_only=True)
    groups: int = field(default=1, kw_only=True)

    @property
    def geometry(self) -> Geometry:
        _, rows, columns, _ = self.weights.shape
        return Geometry((rows, columns), self.stride, self.padding)

    @property
    def layout(self) -> dict:
        """The arguments that give another connection this one's geometry."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dense", "groups")}

    @property
    def ungrouped_weights(self) -> NDArray:
        """The weights as [out, rows, columns, in], with zeros between the groups."""
        return merge_groups(self.weights, self.groups, 1)

    def is_matrix(self, x: TensorType) -> bool:
        """Whether it is a dense layer with exactly one weight for each input and output."""
        return self.dense and self.geometry.kernel == x.shape[1:3] and not any(self.padding)

    def infer(self, x: TensorType) -> TensorType:
        """Check the weights against their input, and give the type of the result as a float."""
        shape = self.weights.shape
        if len(shape) != 4 or not self.weights.size or shape[3] * self.groups != x.channels:
            raise GraphError(f"has weights of shape {shape} for {x.channels} channels")
        if shape[0] % self.groups or (self.dense and self.groups > 1):
            raise GraphError(f"cannot be cut into {self.groups} groups")
        y = replace(self.geometry.slide(x.real()), channels=len(self.weights))
        if self.dense and y.size != y.channels:
            raise GraphError("is a dense layer that does not cover its input")
        return replace(y, axes="TC" if "T" in y.axes else "C") if self.dense else y

    def check_channels(self, dtype: type, *arrays: NDArray) -> None:
        """Require each array to have this type, and one entry for each output channel."""
        if any(x.dtype != dtype or x.shape != self.weights.shape[:1] for x in arrays):
            raise GraphError(f"needs one {dtype.__name__} constant for each channel")


def merge_groups(weights: NDArray, groups: int, fewer: int) -> NDArray:
    """Restate the weights of `groups` groups for `fewer`, a divisor, by filling in zeros."""
    if groups == fewer:
        return weights
    outputs, *kernel, reads = weights.shape
    channels, merged = np.arange(outputs), groups // fewer
    spread = np.zeros((outputs, *kernel, merged, reads), weights.dtype)
    spread[channels, ..., channels // (outputs // groups) % merged, :] = weights
    return spread.reshape(outputs, *kernel, merged * reads)


def split_groups(weights: NDArray, groups: int) -> NDArray | None:
    """Restate ungrouped weights for so many groups, or give None if that would lose a weight."""
    outputs, *kernel, reads = weights.shape
    if outputs % groups or reads % groups:
        return None
    channels, blocks = np.arange(outputs), weights.reshape(outputs, *kernel, groups, -1)
    own = blocks[channels, ..., channels // (outputs // groups), :]
    return own if np.count_nonzero(own) == np.count_nonzero(weights) else None

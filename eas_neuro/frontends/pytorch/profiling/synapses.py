"""The synapses that each input of a convolution or a dense layer reaches."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.frontends.pytorch.profiling.operations import Sliding
from eas_neuro.frontends.pytorch.profiling.values import ValueRange, ValueStream, exact_sum


class WeightPattern:
    """Where a layer's weights are zero, which NeuroBench's metrics need.

    Attributes:
        kernel: The kernel's shape, which is empty for a dense layer.
        targets: The output channels that one input channel reaches.
        size: The number of weights.
        zeros: How many of them are zero.
        non_zero: For each input channel and tap, the non-zero weights. None if no weight is zero.
    """

    def __init__(self, weights: Tensor, sliding: Sliding) -> None:
        weights = weights.to_dense()
        self.kernel, self.size = weights.shape[2:], weights.numel()
        self.targets = weights.shape[1] if sliding.transposed else len(weights) // sliding.groups
        present = weights.bool()
        self.zeros = self.size - int(torch.count_nonzero(present))
        self.non_zero: NDArray | None = None
        if self.zeros:
            grouped = present if sliding.transposed else present.unflatten(0, (sliding.groups, -1))
            self.non_zero = grouped.sum(1).reshape(-1, *self.kernel).cpu().numpy()


class SynapseStream(ValueStream):
    """Follows a layer's inputs of one shape. Its total is each value times its fan-out.

    Args:
        values: Where the kind of the inputs is recorded.
        row: The shape of one input: its channels, and then any spatial axes.
        lengths: The output's length along each spatial axis.
        pattern: The layer's weights.
        sliding: The layer's geometry.

    Attributes:
        synapses: The operations of one dense pass over one input. Taps on padding are left out.
        effective: The pairs of a non-zero input and a non-zero weight so far.
        graded: Whether any input so far was other than 0, 1 or -1.
    """

    def __init__(
        self,
        values: ValueRange,
        row: Sequence[int],
        lengths: Sequence[int],
        pattern: WeightPattern,
        sliding: Sliding,
    ) -> None:
        super().__init__(values, row)
        channels, *sides = row
        self._taps = [
            _taps(sliding, axis, *sizes)
            for axis, sizes in enumerate(zip(sides, lengths, pattern.kernel, strict=True))
        ]
        per_axis = (taps.sum(1) for taps in self._taps)
        self._fan_out = reduce(np.multiply.outer, per_axis, np.array(float(pattern.targets)))
        self._non_zero = pattern.non_zero
        self.synapses = channels * int(self._fan_out.sum())
        self.effective, self.graded = 0.0, False

    def _finished(self) -> bool:
        return False

    def _measure(self, magnitudes: Tensor) -> None:
        binary = self.values.update(magnitudes)
        self.graded |= not binary
        if self.values.spikes:
            reached = self._reached(magnitudes)
            self._total += reached
            if binary and self._non_zero is None:
                self.effective += reached
                return
        active = magnitudes if binary else magnitudes.sign_().nan_to_num_(1)
        self.effective += self._reached(active) if self._non_zero is None else self._pairs(active)

    def _reached(self, x: Tensor) -> float:
        return float(np.vdot(exact_sum(x, (0, 1)), self._fan_out))

    def _pairs(self, active: Tensor) -> float:
        by_tap = exact_sum(active, (0,))
        for taps in self._taps:
            by_tap = np.tensordot(by_tap, taps, (1, 0))
        return float((by_tap * self._non_zero).sum())


def _taps(sliding: Sliding, axis: int, side: int, length: int, kernel: int) -> NDArray:
    """For each input along an axis and each tap, 1 if that pair reaches an output, and else 0."""
    # PyTorch lets one number stand for every axis.
    settings = sliding.stride, sliding.padding, sliding.dilation
    stride, padding, dilation = (each[axis % len(each)] for each in settings)
    inputs, offsets = np.arange(side)[:, None], np.arange(kernel) * dilation - padding
    if sliding.transposed:
        output, between = inputs * stride + offsets, np.zeros(1)
    else:
        output, between = np.divmod(inputs - offsets, stride)
    return ((between == 0) & (output >= 0) & (output < length)).astype(float)

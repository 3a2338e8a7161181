"""A network's weights as NumPy arrays, in the forms that a float graph needs."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op

BATCH_NORM_EPS = 1e-3
_STATISTICS = ("weight", "bias", "running_mean", "running_var")


class Weights:
    """Reads a state dict. Without one it gives placeholders, which serve for sizes and counts."""

    def __init__(self, arrays: Mapping[str, NDArray] | None) -> None:
        self._arrays = arrays

    def tensor(self, key: str, *shape: int) -> NDArray:
        if self._arrays is None:
            return np.broadcast_to(np.float32(0.5 / np.prod(shape[1:])), shape)
        return self._arrays[key]

    def sigmoid(self, key: str) -> float:
        return float(np.exp(-np.logaddexp(0, -float(self.tensor(key)))))

    def batch_norm(
        self, name: str, stage: str, source: str, module: str, channels: int
    ) -> op.Affine:
        """The op `name`, which applies the batch norm `module` to the value `source`."""
        statistics = (self.tensor(f"{module}.{key}", channels) for key in _STATISTICS)
        return op.Affine.batch_norm(name, stage, source, statistics, BATCH_NORM_EPS)


def batch_norm(arrays: Mapping[str, NDArray], module: str) -> op.Affine:
    """The gain and the bias of one of a state dict's batch norms."""
    return Weights(arrays).batch_norm(module, "", "", module, 0)


def same_size_conv(weight: NDArray, bias: NDArray, stride: int = 1) -> op.FloatConv:
    """A convolution with PyTorch's weight, padded so that only its stride changes the size."""
    margin = (weight.shape[-1] - 1) // 2
    return op.FloatConv(
        weight.transpose(0, 2, 3, 1), bias, stride=(stride,) * 2, padding=(margin,) * 2
    )

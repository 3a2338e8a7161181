"""A layer's float constants, with its batch norm folded in."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from eas_neuro.frontends.eas_snn.architecture import BATCH_NORM_EPS, Layer

Weights = Mapping[str, NDArray]


def fold(weights: Weights, layer: Layer) -> tuple[NDArray, NDArray]:
    """The weight, as [out, in, rows, columns], and the bias."""
    weight = weights[layer.weight_key].astype(np.float64)
    if layer.kind == "predict":
        return weight, weights[f"{layer.name}.bias"].astype(np.float64)
    gain, bias = batch_norm(weights, f"{layer.name}.bn")
    return weight * gain[:, None, None, None], bias


def batch_norm(weights: Weights, module: str) -> tuple[NDArray, NDArray]:
    """The gain and the bias of each channel."""
    gamma, beta, mean, variance = (
        weights[f"{module}.{key}"].astype(np.float64)
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    gain = gamma / np.sqrt(variance + BATCH_NORM_EPS)
    return gain, beta - gain * mean


def decay(weights: Weights, layer: Layer) -> float:
    """The share of a PLIF layer's potential that is kept from one step to the next."""
    return 1 - float(expit(float(weights[f"{layer.name}.act.w"])))


def unfocus(weight: NDArray) -> NDArray:
    """The stem's weight as one convolution of twice the size and stride, on the plain input."""
    channels, _, size, _ = weight.shape
    blocks = weight.reshape(channels, 2, 2, -1, size, size)  # the pixel's column, then its row
    return blocks.transpose(0, 3, 4, 2, 5, 1).reshape(channels, -1, 2 * size, 2 * size)

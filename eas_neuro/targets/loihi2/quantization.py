"""Quantizing a layer that reads spikes, into the integers that Loihi 2's fields hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.targets.loihi2.hard_quantization import round_hard
from eas_neuro.targets.loihi2.soft_quantization import round_soft
from eas_neuro.targets.loihi2.weight_matrix import WeightMatrix, subtracts
from eas_neuro.targets.loihi2.weight_rounding import relative_error

# A dense layer's biases show its inputs' rate only with this many channels, and this correlation.
_LEAST_CHANNELS, _LEAST_CORRELATION = 8, 0.7


class Quantized(NamedTuple):
    """An integer layer. For each channel, an int8 weight is `scale` times the float one.

    The neurons' constants are in units of `scale * 2 ** exponent`, as the synapses' sums are.
    """

    layer: op.Layer
    scale: NDArray


def in_thresholds(
    convs: Sequence[op.FloatConv], inputs: Sequence[op.TensorType], threshold: float
) -> tuple[list[NDArray], NDArray]:
    """What one spike adds through each connection, and the summed bias, in thresholds."""
    pairs = zip(convs, inputs, strict=True)
    weights = [conv.weights * np.float64(x.unit / threshold) for conv, x in pairs]
    return weights, np.sum([conv.bias for conv in convs], 0, np.float64) / threshold


def needs_even_weights(convs: Sequence[op.FloatConv], inputs: Sequence[op.TensorType]) -> bool:
    """Whether any connection becomes a Conv. Only a Dense's weights are rescaled for the chip."""
    return not all(conv.is_matrix(x) for conv, x in zip(convs, inputs, strict=True))


def quantize_synapses(
    node: op.Neuron,
    convs: Sequence[op.FloatConv],
    inputs: Sequence[op.TensorType],
    steps: int,
    bits: int,
    moments: NDArray | None = None,
) -> Quantized:
    """Round a layer's weights and neurons, so that no input can overflow a field of the chip.

    Args:
        node: The float neurons, whose sources are the values that the connections read.
        convs: The connection from each source.
        inputs: The type of each source.
        steps: The time steps of a window.
        bits: The width of the weights.
        moments: The sum of x x' over the patches that the layer read in calibration.

    Raises:
        GraphError: A weight is NaN or infinite.
    """
    threshold = node.threshold if isinstance(node, op.LIF) else 1.0
    weights, bias = in_thresholds(convs, inputs, threshold)
    parts = [part.reshape(len(part), -1) for part in weights]
    widths = [part.shape[1] for part in parts]
    rows = np.hstack(parts, dtype=np.float64)
    peaks = np.repeat([float(x.peak) for x in inputs], widths)
    direct = bias if node.membrane_bias is None else node.membrane_bias
    if not all(np.isfinite(x).all() for x in (rows, bias, direct)):
        raise op.GraphError(f"{node.name} has weights that are NaN or infinite.")
    matrix = WeightMatrix(rows, bias, peaks, bits, moments, needs_even_weights(convs, inputs))
    # With few inputs of a high mean, as after global pooling, rounding errors cannot cancel.
    if all(conv.dense for conv in convs):
        matrix = replace(matrix, rate=_input_rate(matrix))
    if isinstance(node, op.LIF) and subtracts(node):
        integers, exponent, neurons, scale = round_soft(matrix, node, steps)
    else:
        integers, exponent, neurons, scale = round_hard(matrix, node, steps)
    error = relative_error(integers / scale[:, None], rows)
    mantissas = np.split((integers / 2**exponent).astype(np.int8), np.cumsum(widths)[:-1], 1)
    synapses = tuple(
        op.Synapses(part.reshape(conv.weights.shape).copy(), bits, exponent, error, **conv.layout)
        for conv, part in zip(convs, mantissas, strict=True)
    )
    layer = op.Layer(node.name, node.stage, node.sources, synapses, neurons)
    return Quantized(layer, scale / threshold / 2**exponent)


def _input_rate(matrix: WeightMatrix) -> float:
    """The inputs' mean, as a share of their peak, or 0 where the biases do not show it.

    Batch norm subtracts a channel's mean current, so its bias falls as its summed weights rise.
    """
    sums, bias = matrix.rows @ matrix.peaks, matrix.bias
    sums, bias = sums - sums.mean(), bias - bias.mean()
    covariance, spread = sums @ bias, np.linalg.norm(sums) * np.linalg.norm(bias)
    shown = len(bias) >= _LEAST_CHANNELS and -covariance > _LEAST_CORRELATION * spread
    rate = float(-covariance / (sums @ sums)) if shown else 0.0
    return rate if rate <= 1 else 0.0

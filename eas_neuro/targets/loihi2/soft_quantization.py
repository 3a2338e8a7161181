"""Quantizing for a soft or a delayed reset.

Each channel has its own threshold, and so its own scale.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.weight_matrix import (
    BACK_OFF,
    Rounded,
    WeightMatrix,
    first_alike,
    quantize_decay,
    reset_share,
    spikes_at_rest,
    to_field,
)

# A layer's biases and resets share an exponent, which a channel of tiny weights would coarsen.
SCALE_SPREAD = 2.0
SCALES_TRIED, SCALE_KEPT = 8, 0.95
# A neuron of fewer synapses often gets no input at all, in every pixel of an empty region at once.
_FEW_SYNAPSES = 32
_NUDGES = np.array([0, 1, -1, 2, -2, 4, -4])[:, None]
_ONE = 1 << rule.INPUT_SHIFT


def round_soft(matrix: WeightMatrix, node: op.LIF, steps: int) -> Rounded:
    """Round each channel at the greatest scale at which no input can overflow a field."""
    decay = quantize_decay(node)
    share = reset_share(node, decay / rule.DECAY_ONE)
    limit = _greatest_scale(matrix, decay, share, steps)
    input_limit = formats.INPUT_MAX / (matrix.bound(matrix.rows) + 1e-9)
    matrix, scale = matrix.scaled_within(np.minimum(limit, input_limit), shared=False)
    if (weighted := matrix.rows.any(1)).any():
        scale = np.minimum(scale, SCALE_SPREAD * np.median(scale[weighted]))
    scale = np.minimum(scale, limit)
    # With fewer bits the weights' error dwarfs the bias's, and fine-tuning wants a steady scale.
    tries = SCALES_TRIED if matrix.bits == rule.WEIGHT_BITS else 1
    while True:
        neurons, scale = _neurons(scale, matrix.bias, decay, share, steps, tries)
        integers = matrix.quantized(scale)
        if matrix.rate:
            largest = formats.SIGNED_SYNAPSE_MAX
            exact = (matrix.corrected_bias(integers, scale) * scale).clip(-largest, largest)
            whole, threshold = _bias(scale, exact, np.abs(exact).max(), decay, steps)
            neurons = replace(neurons, bias=whole, threshold=threshold)
        up, down = current = matrix.bounds(integers)
        bias, reset = neurons.bias, neurons.reset
        sums = np.maximum(up + bias.clip(min=0), down - bias.clip(max=0) + reset)
        excess = (sums / formats.INPUT_MAX).clip(min=1)
        wraps = (excess > 1) | (
            neurons.membrane_bound(current.max(0), steps) > formats.MEMBRANE_MAX
        )
        if not wraps.any():
            break
        scale = np.where(wraps, BACK_OFF * scale / excess, scale)
    if matrix.rows.shape[1] < _FEW_SYNAPSES:
        nudged = (neurons.threshold + _NUDGES * _ONE // 4).clip(0, formats.BIAS_MAX)
        nudged = to_field(nudged, nudged, formats.BIAS_MANTISSA_MAX)
        found = spikes_at_rest(bias, decay / rule.DECAY_ONE, nudged / _ONE, reset, steps)
        wanted = spikes_at_rest(matrix.bias, node.decay, 1, reset_share(node, node.decay), steps)
        neurons = replace(neurons, threshold=first_alike(nudged, found, wanted))
    return Rounded(integers, matrix.exponent, neurons, scale)


def _greatest_scale(matrix: WeightMatrix, decay: int, share: float, steps: int) -> NDArray:
    """The scale at which a channel's membrane, bias or threshold would fill its field."""
    drive = matrix.bound(matrix.rows) + np.abs(matrix.bias)
    bound = rule.membrane_bound(drive, share + 1e-9, decay, steps)
    bias_field = formats.SIGNED_SYNAPSE_MAX / (abs(matrix.bias) + 1e-9)
    # Half, to leave room for the correction in `_bias`.
    threshold_field = (formats.BIAS_MAX >> rule.INPUT_SHIFT) / 2
    return np.minimum(formats.MEMBRANE_MAX / bound, bias_field).clip(max=threshold_field)


def _neurons(
    scale: NDArray, bias: NDArray, decay: int, share: float, steps: int, tries: int
) -> tuple[op.SoftLIF, NDArray]:
    """The neurons, and their scale, lowered until a reset of `share` thresholds is exact."""
    unit = 2.0 ** formats.exponent_for((share * scale).max(), formats.UNSIGNED_MANTISSA_MAX)
    largest_bias = np.abs(bias * scale).max()

    # Of the scales a little below that make the reset exact, take the one that suits the bias best.
    resets = np.floor(share * scale / unit + 1e-9) - np.arange(tries)[:, None]
    scales = resets * unit / (share or 1)
    held = to_field(bias * scales, largest_bias, formats.SIGNED_MANTISSA_MAX)
    misfit = np.abs(held - bias * scales)
    misfit[1:][scales[1:] < SCALE_KEPT * scale] = np.inf
    best = scales[misfit.argmin(0), np.arange(len(scale))]
    # A reset of a few units is rounded instead: making it exact would cost the weights a bit.
    scale = np.where(resets[0] >= 8, best, scale)
    reset = np.rint(share * scale / unit) * unit
    whole, threshold = _bias(scale, bias * scale, largest_bias, decay, steps)
    return op.SoftLIF(decay, whole, reset.astype(np.int32), threshold), scale


def _bias(
    scale: NDArray, exact: NDArray, largest: NDArray, decay: int, steps: int
) -> tuple[NDArray, NDArray]:
    """The bias that its field holds, and the threshold that goes with it."""
    whole = to_field(exact, largest, formats.SIGNED_MANTISSA_MAX)
    # What rounding adds to the bias builds up in the membrane, so the threshold follows it.
    build_up = np.cumsum((decay / rule.DECAY_ONE) ** np.arange(steps)).mean()
    threshold = ((scale + build_up * (whole - exact)) * _ONE).clip(0, formats.BIAS_MAX)
    threshold = to_field(threshold, threshold, formats.BIAS_MANTISSA_MAX)
    return whole.astype(np.int32), threshold.astype(np.int32)

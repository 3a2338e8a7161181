"""Float constants to the graph's integers. Weights arrive as [out, in, rows, columns]."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.compiler.mantissas import best_steps, round_mantissas
from eas_neuro.graph import Filter, Neurons
from eas_neuro.graph.ranges import current_reach, filter_fits

# An encoder's threshold, in its filter's units. Currents saturate at 32 thresholds.
ENCODER_THRESHOLD = 1024
# A layer's biases and resets share an exponent, which a channel of tiny weights would coarsen.
SCALE_SPREAD = 2.0
SCALES_TRIED, SCALE_KEPT = 8, 0.95
MAX_SHIFT = 20


@dataclass(frozen=True)
class RoundedSpiking:
    """`scale` is each channel's threshold, in the units of its integer weights."""

    weights: NDArray[np.int8]
    neurons: Neurons
    scale: NDArray
    bias: NDArray
    error: float

    def as_float(self) -> tuple[NDArray, NDArray, float]:
        """The weight, bias and decay that the integers stand for, at a threshold of 1."""
        weight = self.weights.transpose(0, 3, 1, 2) / self.scale[:, None, None, None]
        return weight, self.bias, self.neurons.decay / rule.DECAY_ONE


def round_decay(decay: float) -> int:
    return min(round(decay * rule.DECAY_ONE), rule.DECAY_ONE - 1)


def round_filter(weight: NDArray, bias: NDArray, stride: int = 1) -> Filter:
    """Take the finest shift at which no sum can overflow. With none, the graph's check refuses."""
    exact = weight.transpose(0, 2, 3, 1).astype(np.float64)
    largest = np.abs(exact).max((1, 2, 3))
    for shift in range(MAX_SHIFT, -1, -1):
        gain = np.ceil(largest * 2**shift / rule.SIGNED_MANTISSA_MAX).clip(1, rule.REAL_MAX)
        step = gain[:, None, None, None] / 2**shift
        mantissas = np.rint(exact / step).clip(-rule.SIGNED_MANTISSA_MAX, rule.SIGNED_MANTISSA_MAX)
        # The added half turns the shift's rounding down into rounding to nearest.
        offset = np.rint(bias.astype(np.float64) * rule.ONE * 2**shift) + 2**shift // 2
        layer = Filter(
            weights=np.ascontiguousarray(mantissas, np.int8),
            gain=gain.astype(np.int32),
            bias=offset.clip(-rule.ACCUMULATOR_MAX, rule.ACCUMULATOR_MAX).astype(np.int32),
            shift=shift,
            stride=stride,
            padding=(weight.shape[-1] - 1) // 2,
        )
        if filter_fits(layer):
            break
    return replace(layer, rounding_error=_relative_error(mantissas * step, exact))


def round_encoder(
    weight: NDArray, bias: NDArray, decay: float, stride: int
) -> tuple[Filter, Neurons]:
    kept = round_decay(decay)
    reset = ENCODER_THRESHOLD * kept // rule.DECAY_ONE
    threshold = reset * rule.DECAY_ONE / kept if reset else ENCODER_THRESHOLD
    scale = threshold / rule.ONE
    constants = (0, reset, round(threshold * (1 << rule.INPUT_SHIFT)))
    neurons = Neurons(kept, *(np.full(len(bias), value, np.int32) for value in constants))
    return round_filter(weight * scale, bias * scale, stride), neurons


def round_spiking(
    weight: NDArray,
    bias: NDArray,
    decay: float,
    bits: int,
    steps: int,
    peak: int,
    moments: NDArray | None = None,
) -> RoundedSpiking:
    """Round a layer whose inputs reach `peak`. `moments` is the mean of x x' over its patches."""
    shape = np.array(weight.shape)[[0, 2, 3, 1]]
    rows = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    kept, unit = round_decay(decay), 1 << rule.WEIGHT_BITS - bits
    scale = unit / best_steps(rows, bits)
    scale = np.minimum(scale, SCALE_SPREAD * np.median(scale))
    scale = np.minimum(scale, _greatest_scale(rows, bias, kept, steps, peak))
    # With fewer bits the weights' error dwarfs the bias's, and fine-tuning wants a steady scale.
    tries = SCALES_TRIED if bits == rule.WEIGHT_BITS else 1
    while True:
        neurons, scale = _round_neurons(scale, bias, kept, steps, tries)
        integers = unit * round_mantissas(rows * (scale / unit)[:, None], bits, moments)
        drive = current_reach(integers, peak) + np.abs(neurons.bias)
        wraps = rule.membrane_reach(drive, neurons.reset, kept, steps) > rule.MEMBRANE_MAX
        if not wraps.any():
            break
        scale = np.where(wraps, 0.95 * scale, scale)
    error = _relative_error(integers / scale[:, None], rows)
    return RoundedSpiking(integers.astype(np.int8).reshape(shape), neurons, scale, bias, error)


def _greatest_scale(rows: NDArray, bias: NDArray, kept: int, steps: int, peak: int) -> NDArray:
    """The scale at which a channel's membrane, bias or threshold would fill its field."""
    drive = current_reach(rows, peak) + np.abs(bias)
    membrane = rule.MEMBRANE_MAX / rule.membrane_reach(
        drive, kept / rule.DECAY_ONE + 1e-9, kept, steps
    )
    bias_field = (rule.SIGNED_MANTISSA_MAX << rule.EXPONENT_MAX) / (np.abs(bias) + 1e-9)
    # Half, to leave room for the correction in `_round_neurons`.
    threshold_field = (rule.THRESHOLD_MAX >> rule.INPUT_SHIFT) / 2
    return np.minimum(membrane, bias_field).clip(max=threshold_field)


def _round_neurons(
    scale: NDArray, bias: NDArray, kept: int, steps: int, tries: int
) -> tuple[Neurons, NDArray]:
    """Also give the scale, lowered until the soft reset is exact."""
    decay = kept / rule.DECAY_ONE
    unit = 2.0 ** rule.exponent_for((decay * scale).max(), rule.UNSIGNED_MANTISSA_MAX)
    largest_bias = np.abs(bias * scale).max()

    # Of the scales a little below that make the reset exact, take the one that suits the bias best.
    resets = np.floor(decay * scale / unit + 1e-9) - np.arange(tries)[:, None]
    scales = resets * unit / (decay or 1)
    misfit = np.abs(
        _to_field(bias * scales, largest_bias, rule.SIGNED_MANTISSA_MAX) - bias * scales
    )
    misfit[1:][scales[1:] < SCALE_KEPT * scale] = np.inf
    best = scales[misfit.argmin(0), np.arange(len(scale))]
    # A reset of a few units is rounded instead: making it exact would cost the weights a bit.
    scale = np.where(resets[0] >= 8, best, scale)
    reset = np.rint(decay * scale / unit) * unit

    whole_bias = _to_field(bias * scale, largest_bias, rule.SIGNED_MANTISSA_MAX)
    # What rounding adds to the bias builds up in the membrane, so the threshold follows it.
    build_up = np.cumsum(decay ** np.arange(steps)).mean()
    threshold = (scale + build_up * (whole_bias - bias * scale)) * (1 << rule.INPUT_SHIFT)
    threshold = threshold.clip(0, rule.THRESHOLD_MAX)
    threshold = _to_field(threshold, threshold, rule.THRESHOLD_MANTISSA_MAX)
    return Neurons(kept, *(a.astype(np.int32) for a in (whole_bias, reset, threshold))), scale


def _to_field(values: NDArray, magnitude: NDArray, mantissa_max: int) -> NDArray:
    unit = 2.0 ** rule.exponent_for(magnitude, mantissa_max)
    return np.rint(values / unit) * unit


def _relative_error(rounded: NDArray, exact: NDArray) -> float:
    return float(np.sqrt(np.square(rounded - exact).sum() / (np.square(exact).sum() or 1)))

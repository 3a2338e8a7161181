"""A layer that reads spikes, in the integers that Loihi 2's fields hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.weight_rounding import best_steps, relative_error, round_mantissas

# A layer's biases and resets share an exponent, which a channel of tiny weights would coarsen.
SCALE_SPREAD = 2.0
SCALES_TRIED, SCALE_KEPT = 8, 0.95
# Under a lower threshold, a leak would lose too much to the potential's six fractional bits.
_LEAST_KEPT_THRESHOLD = 16
_BACK_OFF = 0.95
# A neuron of fewer synapses often gets no input at all, in every pixel of an empty region at once.
_FEW_SYNAPSES = 32
# A dense layer's biases show its inputs' rate only with this many channels, and this correlation.
_LEAST_CHANNELS, _LEAST_CORRELATION = 8, 0.7
_NUDGES = np.array([0, 1, -1, 2, -2, 4, -4])[:, None]


class Quantized(NamedTuple):
    """For each channel, an integer weight is `scale` times the float one."""

    layer: op.Layer
    scale: NDArray


@dataclass(frozen=True)
class _Matrix:
    """A row of weights for each channel, in thresholds, and a column for each input of a patch."""

    rows: NDArray
    bias: NDArray
    peaks: NDArray
    bits: int
    moments: NDArray | None
    rate: float = 0.0

    @property
    def unit(self) -> int:
        return 1 << rule.WEIGHT_BITS - self.bits

    def quantized(self, scale: NDArray) -> NDArray:
        exact = self.rows * (scale / self.unit)[:, None]
        return self.unit * round_mantissas(exact, self.bits, self.moments)

    def corrected_bias(self, integers: NDArray, scale: NDArray) -> NDArray:
        """The bias, less what rounding the weights adds on inputs at their mean `rate`."""
        return self.bias - self.rate * ((integers / scale[:, None] - self.rows) @ self.peaks)

    def bounds(self, rows: NDArray) -> NDArray:
        """For each channel, the most that any input can add, and the most that it can subtract."""
        positive = np.maximum(rows, 0) @ self.peaks
        return np.stack([positive, positive - rows @ self.peaks])

    def bound(self, rows: NDArray) -> NDArray:
        return self.bounds(rows).max(0)


def quantize_decay(node: op.Neuron) -> int:
    """A soft reset keeps its membrane in u, which always leaks. v always keeps a little."""
    decay = round(node.decay * rule.DECAY_ONE)
    soft = isinstance(node, op.LIF) and node.reset == "soft"
    return min(decay, rule.DECAY_ONE - 1) if soft else max(decay, 1)


def in_thresholds(
    convs: Sequence[op.FloatConv], inputs: Sequence[op.TensorType], threshold: float
) -> tuple[list[NDArray], NDArray]:
    """What one spike adds through each connection, and the summed bias, in thresholds."""
    pairs = zip(convs, inputs, strict=True)
    weights = [conv.weights * np.float64(x.unit / threshold) for conv, x in pairs]
    return weights, np.sum([conv.bias for conv in convs], 0, np.float64) / threshold


def quantize_synapses(
    node: op.Neuron,
    convs: Sequence[op.FloatConv],
    inputs: Sequence[op.TensorType],
    steps: int,
    bits: int,
    moments: NDArray | None = None,
) -> Quantized:
    """`node` reads its sources through `convs`. `moments` is the sum of x x' over its patches."""
    threshold = node.threshold if isinstance(node, op.LIF) else 1.0
    weights, bias = in_thresholds(convs, inputs, threshold)
    parts = [part.reshape(len(part), -1) for part in weights]
    widths = [part.shape[1] for part in parts]
    peaks = np.repeat([float(x.peak) for x in inputs], widths)
    matrix = _Matrix(np.hstack(parts, dtype=np.float64), bias, peaks, bits, moments)
    if not (np.isfinite(matrix.rows).all() and np.isfinite(bias).all()):
        raise op.GraphError(f"{node.name} has weights that are NaN or infinite.")
    # With few inputs of a high mean, as after global pooling, rounding errors cannot cancel.
    if all(conv.dense for conv in convs):
        matrix = replace(matrix, rate=_input_rate(matrix))
    method = _soft if isinstance(node, op.LIF) and node.reset == "soft" else _hard
    integers, neurons, scale = method(matrix, node, steps)
    error = relative_error(integers / scale[:, None], matrix.rows)
    synapses = tuple(
        op.Synapses(part.astype(np.int8).reshape(conv.weights.shape), bits, 0, error, **conv.layout)
        for conv, part in zip(convs, np.split(integers, np.cumsum(widths)[:-1], 1), strict=True)
    )
    return Quantized(
        op.Layer(node.name, node.stage, node.sources, synapses, neurons), scale / threshold
    )


def _input_rate(matrix: _Matrix) -> float:
    """The inputs' mean, as a share of their peak, or 0 where the biases do not show it.

    Batch norm subtracts a channel's mean current, so its bias falls as its summed weights rise.
    """
    sums, bias = matrix.rows @ matrix.peaks, matrix.bias
    sums, bias = sums - sums.mean(), bias - bias.mean()
    covariance, spread = sums @ bias, np.linalg.norm(sums) * np.linalg.norm(bias)
    shown = len(bias) >= _LEAST_CHANNELS and -covariance > _LEAST_CORRELATION * spread
    rate = float(-covariance / (sums @ sums)) if shown else 0.0
    return rate if rate <= 1 else 0.0


def _hard(matrix: _Matrix, node: op.Neuron, steps: int) -> tuple[NDArray, op.Neurons, NDArray]:
    """Lava's own neuron: one threshold, and so one scale, for the whole layer."""
    decay, ones = quantize_decay(node), np.ones(len(matrix.rows))
    drive = matrix.bound(matrix.rows) + 1e-9
    scale = min(
        matrix.unit / best_steps(matrix.rows.reshape(1, -1), matrix.bits)[0],
        formats.INPUT_MAX / drive.max(),
        formats.BIAS_MANTISSA_MAX / (np.abs(matrix.bias).max() + 1e-9),
        formats.VTH_MAX - 1,
    )
    if isinstance(node, op.LIF) and _holds_integers(matrix, node, scale):
        integers, bias = (np.rint(x * node.threshold) for x in (matrix.rows, matrix.bias))
        unscaled = op.HardLIF(decay, bias.astype(np.int32), round(node.threshold))
        return integers, unscaled, node.threshold * ones
    if not node.fires:  # An integrator must not saturate.
        growth = ((decay / rule.DECAY_ONE) ** np.arange(formats.reset_interval(steps))).sum()
        scale = min(scale, _BACK_OFF * formats.VTH_MAX / growth / (drive + abs(matrix.bias)).max())
    # A whole potential must pass the threshold by 1, and one that has leaked by only 1/64.
    margin = 0.5 if decay in (1, rule.DECAY_ONE) or steps == 1 else 0.25
    while True:
        threshold = max(int(scale - margin), 0)
        exact = threshold + margin if node.fires else scale
        integers = matrix.quantized(exact * ones)
        wanted = matrix.corrected_bias(integers, exact * ones)
        # Ahead of a soft reset, a clock delivers the bias, rounded up.
        sums = matrix.bound(integers) + formats.round_up(np.ceil(wanted.clip(min=0) * exact))
        if sums.max() <= formats.INPUT_MAX or (node.fires and not threshold):
            break
        scale *= _BACK_OFF
    limit = formats.BIAS_MANTISSA_MAX
    bias = np.rint(wanted * exact).clip(-limit, limit).astype(np.int32)
    if node.fires:
        # Rounding the bias the other way costs little, where it keeps the spikes at rest.
        both = np.stack([bias, bias + np.sign(wanted * exact - bias)]).clip(-limit, limit)
        found = _at_rest(both, decay / rule.DECAY_ONE, threshold, None, steps)
        bias = _first_alike(both, found, _at_rest(matrix.bias, node.decay, 1, None, steps))
        return integers, op.HardLIF(decay, bias, threshold), exact * ones
    return (
        integers,
        op.Accumulator(decay, bias, 1 / (scale * (1 << rule.INPUT_SHIFT))),
        scale * ones,
    )


def _holds_integers(matrix: _Matrix, node: op.LIF, scale: float) -> bool:
    """Whether the layer was quantized for such a neuron already, so that nothing need change.

    `scale` is the threshold that quantizing it anew would give.
    """
    weights, bias = matrix.rows * node.threshold / matrix.unit, matrix.bias * node.threshold
    top = 1 << matrix.bits - 1
    return (
        node.strict
        and (node.decay == 1 or node.threshold >= min(_LEAST_KEPT_THRESHOLD, scale / 2 - 1))
        and all(np.abs(x - np.rint(x)).max() < 0.01 for x in (node.threshold, bias, weights))
        # Weights that are merely tiny are near zero, which is whole too.
        and (np.abs(weights).max() > 0.5 or not weights.any())
        and -top - 0.5 < weights.min() <= weights.max() < top - 0.5
        and np.abs(bias).max() <= formats.BIAS_MANTISSA_MAX
        and node.threshold < formats.VTH_MAX
        and matrix.bound(matrix.rows).max() * node.threshold < formats.INPUT_MAX + 0.5
    )


def _soft(matrix: _Matrix, node: op.Neuron, steps: int) -> tuple[NDArray, op.Neurons, NDArray]:
    """Each channel has its own threshold, and so its own scale."""
    decay = quantize_decay(node)
    scale = matrix.unit / best_steps(matrix.rows, matrix.bits)
    scale = np.minimum(scale, SCALE_SPREAD * np.median(scale))
    scale = np.minimum(scale, _greatest_scale(matrix, decay, steps))
    # With fewer bits the weights' error dwarfs the bias's, and fine-tuning wants a steady scale.
    tries = SCALES_TRIED if matrix.bits == rule.WEIGHT_BITS else 1
    while True:
        neurons, scale = _soft_neurons(scale, matrix.bias, decay, steps, tries)
        integers = matrix.quantized(scale)
        if matrix.rate:
            limit = formats.SIGNED_MANTISSA_MAX << formats.EXPONENT_MAX
            exact = (matrix.corrected_bias(integers, scale) * scale).clip(-limit, limit)
            whole, threshold = _soft_bias(scale, exact, np.abs(exact).max(), decay, steps)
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
        scale = np.where(wraps, _BACK_OFF * scale / excess, scale)
    if matrix.rows.shape[1] < _FEW_SYNAPSES:
        one = 1 << rule.INPUT_SHIFT
        nudged = (neurons.threshold + _NUDGES * one // 4).clip(0, formats.BIAS_MAX)
        nudged = _to_field(nudged, nudged, formats.BIAS_MANTISSA_MAX)
        found = _at_rest(neurons.bias, decay / rule.DECAY_ONE, nudged / one, neurons.reset, steps)
        wanted = _at_rest(matrix.bias, node.decay, 1, node.decay, steps)
        neurons = replace(neurons, threshold=_first_alike(nudged, found, wanted))
    return integers, neurons, scale


def _at_rest(
    bias: NDArray, decay: float, threshold: ArrayLike, reset: ArrayLike | None, steps: int
) -> NDArray:
    """The spikes of neurons that get no input, along a last axis. `reset` is subtracted after the
    leak, or is None for a hard reset.
    """
    v, spikes = np.zeros(np.broadcast(bias, threshold).shape), []
    for _ in range(steps):
        spikes.append(fired := (v := v + bias) > np.asarray(threshold))
        v = np.where(fired, 0 if reset is None else v * decay - np.asarray(reset), v * decay)
    return np.stack(spikes, -1)


def _first_alike(candidates: NDArray, found: NDArray, wanted: NDArray) -> NDArray:
    """For each channel, the first candidate that fires as wanted, or else the first of all."""
    best = (found == wanted).all(-1).argmax(0)
    return candidates[best, np.arange(len(best))].astype(np.int32)


def _greatest_scale(matrix: _Matrix, decay: int, steps: int) -> NDArray:
    """The scale at which a channel's membrane, bias or threshold would fill its field."""
    drive = matrix.bound(matrix.rows) + np.abs(matrix.bias)
    bound = rule.membrane_bound(drive, decay / rule.DECAY_ONE + 1e-9, decay, steps)
    bias_field = (formats.SIGNED_MANTISSA_MAX << formats.EXPONENT_MAX) / (abs(matrix.bias) + 1e-9)
    # Half, to leave room for the correction in `_soft_neurons`.
    threshold_field = (formats.BIAS_MAX >> rule.INPUT_SHIFT) / 2
    return np.minimum(formats.MEMBRANE_MAX / bound, bias_field).clip(max=threshold_field)


def _soft_neurons(
    scale: NDArray, bias: NDArray, decay: int, steps: int, tries: int
) -> tuple[op.SoftLIF, NDArray]:
    """Also give the scale, lowered until the soft reset is exact."""
    share = decay / rule.DECAY_ONE
    unit = 2.0 ** formats.exponent_for((share * scale).max(), formats.UNSIGNED_MANTISSA_MAX)
    largest_bias = np.abs(bias * scale).max()

    def bias_field(values: NDArray) -> NDArray:
        return _to_field(values, largest_bias, formats.SIGNED_MANTISSA_MAX)

    # Of the scales a little below that make the reset exact, take the one that suits the bias best.
    resets = np.floor(share * scale / unit + 1e-9) - np.arange(tries)[:, None]
    scales = resets * unit / (share or 1)
    misfit = np.abs(bias_field(bias * scales) - bias * scales)
    misfit[1:][scales[1:] < SCALE_KEPT * scale] = np.inf
    best = scales[misfit.argmin(0), np.arange(len(scale))]
    # A reset of a few units is rounded instead: making it exact would cost the weights a bit.
    scale = np.where(resets[0] >= 8, best, scale)
    reset = np.rint(share * scale / unit) * unit
    whole, threshold = _soft_bias(scale, bias * scale, largest_bias, decay, steps)
    return op.SoftLIF(decay, whole, reset.astype(np.int32), threshold), scale


def _soft_bias(
    scale: NDArray, exact: NDArray, largest: NDArray, decay: int, steps: int
) -> tuple[NDArray, NDArray]:
    """The bias that its field holds, and the threshold that goes with it."""
    whole = _to_field(exact, largest, formats.SIGNED_MANTISSA_MAX)
    # What rounding adds to the bias builds up in the membrane, so the threshold follows it.
    build_up = np.cumsum((decay / rule.DECAY_ONE) ** np.arange(steps)).mean()
    threshold = (scale + build_up * (whole - exact)) * (1 << rule.INPUT_SHIFT)
    threshold = threshold.clip(0, formats.BIAS_MAX)
    threshold = _to_field(threshold, threshold, formats.BIAS_MANTISSA_MAX)
    return whole.astype(np.int32), threshold.astype(np.int32)


def _to_field(values: NDArray, magnitude: NDArray, mantissa_max: int) -> NDArray:
    unit = 2.0 ** formats.exponent_for(magnitude, mantissa_max)
    return np.rint(values / unit) * unit

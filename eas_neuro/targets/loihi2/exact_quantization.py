"""Quantizing without any rounding, for layers whose potentials can land exactly on the threshold.

Their weights are simple fractions of the threshold: neurons that read spikes, or averages of them,
with no weights between, and layers that were trained with binary or ternary weights.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.hard_quantization import current_limit
from eas_neuro.targets.loihi2.quantization import Quantized, in_thresholds, needs_even_weights
from eas_neuro.targets.loihi2.weight_matrix import (
    quantize_current_decay,
    quantize_decay,
    reset_share,
    subtracts,
)

_MOST_PARTS = formats.UNSIGNED_MANTISSA_MAX
# A leak makes finer fractions, so the margin of one unit must be small beside the threshold.
_LEAST_LEAKY_THRESHOLD = 32
_ONE = 1 << rule.INPUT_SHIFT


def denominator(*arrays: NDArray) -> int | None:
    """The least n for which all the values are whole n-ths, to the precision of float32."""

    def whole(x: NDArray) -> NDArray:
        return np.abs(x - np.rint(x)) <= 1e-6 * np.abs(x)

    parts, largest = np.arange(1, _MOST_PARTS + 1), max(np.abs(x).max() for x in arrays)
    # One value rules out nearly every trained layer.
    likely = parts[whole(parts * largest)].tolist() if 0 < largest < np.inf else []
    return next((n for n in likely if all(whole(n * x).all() for x in arrays)), None)


def exact_layer(
    node: op.LIF,
    convs: Sequence[op.FloatConv],
    inputs: Sequence[op.TensorType],
    steps: int,
    bits: int,
) -> Quantized | None:
    """Quantize a layer with no weight rounded and ties decided as in float, or give None."""
    weights, bias = in_thresholds(convs, inputs, node.threshold)
    if node.membrane_bias is not None or not any(w.any() for w in weights):
        return None
    if not (parts := denominator(*weights, bias)):
        return None
    soft, decay, share = subtracts(node), quantize_decay(node), reset_share(node, node.decay)
    drive = sum(np.abs(w).sum((1, 2, 3)) * x.peak for w, x in zip(weights, inputs, strict=True))
    # Twice the bias, since a clock may deliver it rounded up, and 1 for a soft reset.
    drive = (drive + 2 * np.abs(bias)).max()
    # A Conv's weights must be even, so the whole layer is doubled, and its fields hold half.
    exponent = int(needs_even_weights(convs, inputs))
    limits = [
        formats.SIGNED_MANTISSA_MAX / max(np.abs(w).max() for w in weights),
        formats.SIGNED_MANTISSA_MAX / (np.abs(bias).max() + 1e-9),
        current_limit(node, steps) / (drive + 1) / 2**exponent,
    ]
    if soft:
        membrane = float(rule.membrane_bound(drive, 1, decay, steps))
        limits += [formats.UNSIGNED_MANTISSA_MAX, formats.MEMBRANE_MAX / membrane / 2**exponent]
    step, top = parts << rule.WEIGHT_BITS - bits, int(min(limits) + 1e-3)
    leaks = node.decay < 1 or node.current_decay
    least = _LEAST_LEAKY_THRESHOLD if leaks else 1
    if not (scales := [x for x in range(step, top + 1, step) if x >= least]):
        return None
    # The largest scale of those whose soft reset is nearest to a whole number.
    scale = min(scales[::-1], key=lambda x: soft * abs(x * share - round(x * share)))

    def each(value: float | NDArray) -> NDArray[np.int32]:
        return np.rint(np.broadcast_to(value, len(bias))).astype(np.int32) << exponent

    neurons: op.SoftLIF | op.HardLIF
    if soft:
        # Without a leak, go halfway to the next potential, since the chip leaks all the same.
        margin = _ONE // 4 if leaks else _ONE * scale // parts // 2
        threshold = _ONE * scale + (margin if node.strict else -margin)
        neurons = op.SoftLIF(decay, each(bias * scale), each(share * scale), each(threshold))
    else:
        neurons = op.HardLIF(decay, each(bias * scale), (scale << exponent) - (not node.strict))
    if isinstance(neurons, op.HardLIF) and node.current_decay:
        current_bias = neurons.bias if neurons.bias.any() else None
        current_decay = quantize_current_decay(node)
        neurons = replace(
            neurons, bias=each(0), current_decay=current_decay, current_bias=current_bias
        )
    synapses = tuple(
        op.Synapses(np.rint(w * scale).astype(np.int8, order="C"), bits, exponent, **conv.layout)
        for w, conv in zip(weights, convs, strict=True)
    )
    layer = op.Layer(node.name, node.stage, node.sources, synapses, neurons)
    return Quantized(layer, np.full(len(bias), scale / node.threshold))

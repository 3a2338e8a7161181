"""Quantizing for Lava's own neuron: hard resets and integrators, current-based or not.

That neuron has one threshold for a whole layer, and so the layer has one scale.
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
    quantize_current_decay,
    quantize_decay,
    spikes_at_rest,
    to_field,
)

# Under a lower threshold, a leak would lose too much to the potential's six fractional bits.
_LEAST_KEPT_THRESHOLD = 16
_TINY = 1e-9


def round_hard(matrix: WeightMatrix, node: op.Neuron, steps: int) -> Rounded:
    """Round a layer at the greatest scale at which no input can overflow a field."""
    decay, ones = quantize_decay(node), np.ones(len(matrix.rows))
    limit = _greatest_scale(matrix, node, steps)
    plain, (matrix, (scale,)) = matrix, matrix.scaled_within(limit, shared=True)
    scale = min(scale, limit)
    if isinstance(node, op.LIF) and (kept := _kept_integers(plain, node, scale)):
        return kept
    # A whole potential must pass the threshold by 1, and one that has leaked by only 1/64.
    whole = steps == 1 or (decay in (1, rule.DECAY_ONE) and not node.current_decay)
    # Under a leak, doubling leaves the mantissas alone, so they round as they did in training.
    margin, step = (0.5, 1) if whole else (0.25 * 2**matrix.exponent, 2**matrix.exponent)
    while True:
        threshold = max(int(scale - margin), 0) // step * step
        exact = threshold + margin if node.fires else scale
        integers = matrix.quantized(exact * ones)
        wanted = matrix.corrected_bias(integers, exact * ones) * exact
        if _fits(matrix.bound(integers), wanted, node, steps) or (node.fires and not threshold):
            break
        scale *= BACK_OFF
    bias, current = _biases(wanted, _membrane_bias(matrix, node) * exact, node)
    if not node.fires:
        unit = 1 / (scale * (1 << rule.INPUT_SHIFT))
        integrators = op.Accumulator(decay, bias, unit, **current)
        return Rounded(integers, matrix.exponent, integrators, scale * ones)
    if not node.current_decay:
        # Rounding the bias the other way costs little, where it keeps the spikes at rest.
        both = np.stack([bias, _to_bias(bias + np.sign(wanted - bias))])
        found = spikes_at_rest(both, decay / rule.DECAY_ONE, threshold, None, steps)
        bias = first_alike(both, found, spikes_at_rest(matrix.bias, node.decay, 1, None, steps))
    neurons = op.HardLIF(decay, bias, threshold, **current)
    return Rounded(integers, matrix.exponent, neurons, exact * ones)


def current_limit(node: op.Neuron, steps: int) -> float:
    """The greatest input, with its bias, at which neither its 16 bits nor the current can wrap."""
    share = quantize_current_decay(node) / rule.DECAY_ONE
    return min(formats.INPUT_MAX, formats.VTH_MAX / rule.build_up(steps, share))


def _membrane_bias(matrix: WeightMatrix, node: op.Neuron) -> NDArray:
    """What bypasses a current-based neuron's current, in thresholds."""
    if node.membrane_bias is None:
        return np.zeros_like(matrix.bias)
    return node.membrane_bias / (node.threshold if isinstance(node, op.LIF) else 1)


def _greatest_scale(matrix: WeightMatrix, node: op.Neuron, steps: int) -> float:
    drive, bias = matrix.bound(matrix.rows) + _TINY, np.abs(matrix.bias) + _TINY
    direct = np.abs(_membrane_bias(matrix, node)) + _TINY
    limits = [formats.VTH_MAX - 1, formats.BIAS_MANTISSA_MAX / direct.max()]
    if node.current_decay:
        limits += [current_limit(node, steps) / (drive + bias).max()]
        limits += [formats.SIGNED_SYNAPSE_MAX / bias.max()]
    else:
        limits += [formats.INPUT_MAX / drive.max(), formats.BIAS_MANTISSA_MAX / bias.max()]
    if not node.fires:  # An integrator must not saturate, even on idle steps.
        interval = formats.reset_interval(steps)
        decays = np.divide([quantize_decay(node), quantize_current_decay(node)], rule.DECAY_ONE)
        highest = (drive + bias) * rule.build_up(interval, *decays)
        highest += direct * rule.build_up(interval, decays[0])
        limits.append(BACK_OFF * formats.VTH_MAX / highest.max())
    return min(limits)


def _fits(drive: NDArray, bias: NDArray, node: op.Neuron, steps: int) -> bool:
    """Whether the rounded weights, and any bias that a clock delivers, keep within their fields."""
    if node.current_decay:
        return (drive + np.abs(_to_current_bias(bias))).max() <= current_limit(node, steps)
    # Ahead of a soft reset, a clock delivers the bias, rounded up.
    return (drive + formats.round_up(np.ceil(bias.clip(min=0)))).max() <= formats.INPUT_MAX


def _biases(of_input: NDArray, of_membrane: NDArray, node: op.Neuron) -> tuple[NDArray, dict]:
    """The neurons' own bias, and the fields that make them current-based if they are."""
    if not node.current_decay:
        return _to_bias(of_input + of_membrane), {}
    bias = _to_current_bias(of_input)
    return _to_bias(of_membrane), {
        "current_decay": quantize_current_decay(node),
        "current_bias": bias if bias.any() else None,
    }


def _to_bias(values: NDArray) -> NDArray[np.int32]:
    limit = formats.BIAS_MANTISSA_MAX
    return np.rint(values).clip(-limit, limit).astype(np.int32)


def _to_current_bias(values: NDArray) -> NDArray[np.int32]:
    values = values.clip(-formats.SIGNED_SYNAPSE_MAX, formats.SIGNED_SYNAPSE_MAX)
    largest = np.abs(np.rint(values)).max()
    return to_field(values, largest, formats.SIGNED_MANTISSA_MAX).astype(np.int32)


def _kept_integers(matrix: WeightMatrix, node: op.LIF, scale: float) -> Rounded | None:
    """The layer with nothing rounded, if it was quantized for such a neuron already.

    `scale` is the threshold that quantizing it anew would give. Odd weights of a Conv are doubled,
    except in one of our own NIR files, which must give the spikes of the bundle that it came from.
    """
    weights, bias, direct = (
        x * node.threshold for x in (matrix.rows, matrix.bias, _membrane_bias(matrix, node))
    )
    fine = node.decay == 1 or node.threshold >= min(_LEAST_KEPT_THRESHOLD, scale / 2 - 1)
    whole = all(np.abs(x - np.rint(x)).max() < 0.01 for x in (node.threshold, bias, direct))
    if not (node.strict and fine and whole):
        return None
    ours = abs(node.threshold % 1 - formats.TIE_MARGIN) < formats.TIE_MARGIN / 2
    holds_odd = ours or not matrix.even or matrix.bits < rule.WEIGHT_BITS
    for factor, exponent in [(1, 1), (1, 0) if holds_odd else (2, 1)]:
        integers, biases = np.rint(factor * weights), factor * np.rint([bias, direct])
        own, current = _biases(biases[0], biases[1], node)
        held = _to_current_bias(biases[0]) if node.current_decay else _to_bias(biases[0])
        threshold = factor * round(node.threshold)
        if (
            _are_mantissas(factor * weights / replace(matrix, exponent=exponent).unit, matrix.bits)
            and (held == biases[0]).all()
            and np.abs(biases).max() <= formats.BIAS_MANTISSA_MAX
            and threshold < formats.VTH_MAX
            and matrix.bound(integers).max() <= formats.INPUT_MAX
        ):
            neurons = op.HardLIF(quantize_decay(node), own, threshold, **current)
            return Rounded(integers, exponent, neurons, np.full(len(own), factor * node.threshold))
    return None


def _are_mantissas(values: NDArray, bits: int) -> bool:
    top = 1 << bits - 1
    return bool(
        np.abs(values - np.rint(values)).max() < 0.01
        # Weights that are merely tiny are near zero, which is whole too.
        and (np.abs(values).max() > 0.5 or not values.any())
        and -top - 0.5 < values.min() <= values.max() < top - 0.5
    )

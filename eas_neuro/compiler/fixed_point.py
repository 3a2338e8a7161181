"""Quantizing what comes before the first spike, which the host computes in Q8.8."""

from dataclasses import fields, replace

import numpy as np
from numpy.typing import ArrayLike

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.compiler.linear import scaled
from eas_neuro.targets.loihi2.exact_quantization import denominator
from eas_neuro.targets.loihi2.weight_matrix import (
    quantize_current_decay,
    quantize_decay,
    reset_share,
)
from eas_neuro.targets.loihi2.weight_rounding import relative_error

# The first spiking layer's threshold, in its convolution's units. Currents saturate at 32 of them.
ENCODER_THRESHOLD = 1024
_LEAST_ENCODER_THRESHOLD = 128
MAX_SHIFT = 20
_WEIGHT_MAX = 127


def quantize_conv(conv: op.FloatConv) -> op.QuantizedConv:
    """Quantize a convolution of activations, at the finest shift at which no sum can overflow.

    If there is no such shift, building the graph refuses the result.
    """
    exact = conv.weights.astype(np.float64)
    largest = np.abs(exact).max((1, 2, 3))
    for shift in range(MAX_SHIFT, -1, -1):
        gain = np.ceil(largest * 2**shift / _WEIGHT_MAX).clip(1, rule.REAL_MAX)
        step = gain[:, None, None, None] / 2**shift
        mantissas = np.rint(exact / step).clip(-_WEIGHT_MAX, _WEIGHT_MAX)
        # The added half turns the shift's rounding down into rounding to nearest.
        offset = np.rint(conv.bias.astype(np.float64) * rule.ONE * 2**shift) + 2**shift // 2
        quantized = op.QuantizedConv(
            weights=np.ascontiguousarray(mantissas, np.int8),
            gain=gain.astype(np.int32),
            bias=offset.clip(-rule.ACCUMULATOR_MAX, rule.ACCUMULATOR_MAX).astype(np.int32),
            shift=shift,
            **conv.layout,
        )
        if not quantized.overflows:
            break
    return replace(quantized, quantization_error=relative_error(mantissas * step, exact))


def quantize_encoder(
    conv: op.FloatConv, node: op.LIF, steps: int
) -> tuple[op.QuantizedConv, op.SoftLIF | op.HardLIF]:
    """Quantize a spiking layer that reads activations, and the convolution before it."""
    decay, current_decay = quantize_decay(node), quantize_current_decay(node)
    # A current that builds up needs more room, or it would wrap before its input saturates.
    room = rule.POTENTIAL_MAX / (rule.REAL_MAX << rule.INPUT_SHIFT)
    room /= rule.build_up(steps, node.current_decay)
    whole = int(np.clip(ENCODER_THRESHOLD * room, _LEAST_ENCODER_THRESHOLD, ENCODER_THRESHOLD))
    threshold = float(whole)

    def each(value: ArrayLike) -> np.ndarray:
        return np.rint(np.broadcast_to(value, len(conv.bias))).astype(np.int32)

    # The integers fire above the threshold. Where a potential can equal it, it is one unit lower.
    ties = not node.strict and denominator(
        conv.weights / node.threshold, conv.bias / node.threshold
    )
    margin = 1 if ties else 0
    neurons: op.SoftLIF | op.HardLIF
    if node.reset == "hard":
        bias = 0 if node.membrane_bias is None else node.membrane_bias * whole / node.threshold
        neurons = op.HardLIF(decay, each(bias), whole - margin, current_decay=current_decay)
    else:
        # The threshold is lowered until the reset, which acts a step late, is a whole number.
        share = reset_share(node, decay / rule.DECAY_ONE)
        reset = int(whole * share)
        threshold = reset / share if reset else threshold
        shifted = round((threshold - margin) * (1 << rule.INPUT_SHIFT))
        neurons = op.SoftLIF(decay, each(0), each(reset), each(shifted))
    return quantize_conv(scaled(conv, threshold / rule.ONE / node.threshold)), neurons


def quantize_sampler(node: op.Sampler) -> op.QuantizedSampler:
    """Quantize a sampler's convolutions and constants to Q8.8."""
    values = {field.name: getattr(node, field.name) for field in fields(node)}
    values.update(
        input_stack=tuple(map(quantize_conv, values["input_stack"])),
        spike_stack=tuple(map(quantize_conv, values["spike_stack"])),
        leak=None if node.leak is None else round(node.leak * rule.DECAY_ONE),
        threshold=int(rule.to_fixed(node.threshold)),
        reset=None if node.reset is None else int(rule.to_fixed(node.reset)),
    )
    return op.QuantizedSampler(**values)

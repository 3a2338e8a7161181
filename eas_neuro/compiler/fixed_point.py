"""Quantizing what comes before the first spike, which the host computes in Q8.8."""

from dataclasses import fields, replace

import numpy as np

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.compiler.linear import scaled
from eas_neuro.targets.loihi2.exact_quantization import denominator
from eas_neuro.targets.loihi2.quantization import quantize_decay
from eas_neuro.targets.loihi2.weight_rounding import relative_error

# The first spiking layer's threshold, in its convolution's units. Currents saturate at 32 of them.
ENCODER_THRESHOLD = 1024
MAX_SHIFT = 20
_WEIGHT_MAX = 127


def quantize_conv(conv: op.FloatConv) -> op.QuantizedConv:
    """Take the finest shift at which no sum can overflow. With none, the graph's check refuses."""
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
    conv: op.FloatConv, node: op.LIF
) -> tuple[op.QuantizedConv, op.SoftLIF | op.HardLIF]:
    decay, threshold = quantize_decay(node), float(ENCODER_THRESHOLD)

    def each(value: int) -> np.ndarray:
        return np.full(len(conv.bias), value, np.int32)

    # The integers fire above the threshold. Where a potential can equal it, it is one unit lower.
    ties = not node.strict and denominator(
        conv.weights / node.threshold, conv.bias / node.threshold
    )
    margin = 1 if ties else 0
    neurons: op.SoftLIF | op.HardLIF = op.HardLIF(decay, each(0), ENCODER_THRESHOLD - margin)
    if node.reset == "soft":
        # The threshold is lowered until the reset, which acts a step late, is a whole number.
        reset = ENCODER_THRESHOLD * decay // rule.DECAY_ONE
        threshold = reset * rule.DECAY_ONE / decay if reset else threshold
        shifted = round((threshold - margin) * (1 << rule.INPUT_SHIFT))
        neurons = op.SoftLIF(decay, each(0), each(reset), each(shifted))
    return quantize_conv(scaled(conv, threshold / rule.ONE / node.threshold)), neurons


def quantize_sampler(node: op.Sampler) -> op.QuantizedSampler:
    values = {field.name: getattr(node, field.name) for field in fields(node)}
    values.update(
        input_stack=tuple(map(quantize_conv, values["input_stack"])),
        spike_stack=tuple(map(quantize_conv, values["spike_stack"])),
        leak=None if node.leak is None else round(node.leak * rule.DECAY_ONE),
        threshold=int(rule.to_fixed(node.threshold)),
        reset=None if node.reset is None else int(rule.to_fixed(node.reset)),
    )
    return op.QuantizedSampler(**values)

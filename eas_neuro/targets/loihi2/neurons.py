"""The graph's neurons from a stock LIFReset, which has only a hard reset and no bias on u.

The membrane lives in u, and v only compares it with the threshold, which sits in the neuron's
bias. A synapse from each neuron to itself makes the soft reset. A clock delivers the layer's bias
on live steps, and blanks the first dead step: a spike there would reach into the next window.
"""

import math
from collections.abc import Iterator

import numpy as np

from eas_neuro import arithmetic as rule
from eas_neuro.graph import Layer, SoftLIF
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.parts import FORGET, Population, Synapses

CLOCK = "clock"


def clock(period: int) -> Population:
    """Neuron i fires at time step i + 1, and then once in every period."""
    tick = 1 << rule.INPUT_SHIFT
    return Population(
        CLOCK,
        "clock",
        value=None,
        shape=(1, 1, period),
        depth=0,
        dv=0,
        vth=period - 1,
        v=tick * np.arange(period)[::-1],
        bias_mant=np.array([tick]),
    )


def layer(node: Layer, shape: tuple[int, int, int], depth: int) -> Population:
    assert isinstance(node.neurons, SoftLIF)
    exponent = formats.exponent_for(node.neurons.threshold, formats.BIAS_MANTISSA_MAX)
    return Population(
        node.name,
        "layer",
        node.name,
        shape,
        depth,
        du=FORGET - node.neurons.decay,
        bias_mant=-(node.neurons.threshold >> exponent),
        bias_exp=exponent,
    )


def support(
    node: Layer, current: np.ndarray, depth: int, steps: int, period: int
) -> Iterator[Synapses]:
    """The layer's soft reset, bias and blanking, with no reset or bias that is all zero."""
    assert isinstance(node.neurons, SoftLIF)
    reset, bias = node.neurons.reset, node.neurons.bias

    def on_steps(which: range, weights: np.ndarray | int) -> np.ndarray:
        matrix = np.zeros((len(bias), period), np.int32)
        matrix[:, [(depth - 1 + step) % period for step in which]] = np.reshape(weights, (-1, 1))
        return matrix

    if reset.any():
        exponent = int(formats.exponent_for(reset.max(), formats.UNSIGNED_MANTISSA_MAX))
        yield Synapses(node.name, node.name, "reset", -(reset >> exponent), exponent)
    if bias.any():
        exponent = int(formats.exponent_for(np.abs(bias).max(), formats.SIGNED_MANTISSA_MAX))
        yield Synapses(CLOCK, node.name, "bias", on_steps(range(steps), bias >> exponent), exponent)
    excess = max(_excess_after_window(node.neurons, current, steps), 1)
    count = math.ceil(excess / (formats.UNSIGNED_MANTISSA_MAX << formats.EXPONENT_MAX))
    for _ in range(count):
        exponent = int(formats.exponent_for(excess / count, formats.UNSIGNED_MANTISSA_MAX))
        weights = on_steps(range(steps, steps + 1), -formats.UNSIGNED_MANTISSA_MAX)
        yield Synapses(CLOCK, node.name, "blank", weights, exponent)


def _excess_after_window(neurons: SoftLIF, current: np.ndarray, steps: int) -> float:
    """How far above its threshold any membrane can be on the first dead step, in weight units."""
    drive = current[0] + neurons.bias
    highest = rule.membrane_bound(drive.clip(min=0), 0, neurons.decay, steps)
    excess = highest * neurons.decay / rule.DECAY_ONE - neurons.threshold
    return float(excess.max()) / (1 << rule.INPUT_SHIFT)

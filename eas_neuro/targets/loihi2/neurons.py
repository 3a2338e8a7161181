"""The graph's neurons as Lava's LIFReset, which has only a hard reset and no bias on u.

A hard-reset neuron is that neuron itself, and an integrator is one whose threshold is out of reach.
If either is current-based, a clock delivers any bias on its current.

For a soft reset the membrane lives in u, and v only compares it with the threshold, which sits in
the neuron's bias. A synapse from each neuron to itself makes the reset. A clock delivers the
layer's bias on active steps, and any blanking on the first idle one.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.graph import Accumulator, HardLIF, Layer, SoftLIF
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.parts import FORGET, Population, Purpose, Shape, SparseLink
from eas_neuro.targets.loihi2.schedule import WindowSchedule

CLOCK = "clock"


def clock(period: int) -> Population:
    """Make the clock, whose neuron i fires at time step i + 1, and then once in every period."""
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


def counter(layer: Population, schedule: WindowSchedule) -> Population:
    """Make a readout: integrators whose voltage is 64 times a layer's spikes in this window."""
    return Population(
        f"{layer.name} readout",
        "readout",
        layer.value,
        layer.shape,
        layer.depth + 1,
        reset_interval=schedule.reset_interval,
        dv=0,
        vth=formats.VTH_MAX,
    )


def layer(node: Layer, shape: Shape, depth: int, schedule: WindowSchedule) -> Population:
    """Make the population that holds a layer's neurons."""
    neurons, interval = node.neurons, schedule.reset_interval
    plain = Population(node.name, "layer", node.name, shape, depth, reset_interval=interval)
    if isinstance(neurons, SoftLIF):
        exponent = formats.exponent_for(neurons.threshold, formats.BIAS_MANTISSA_MAX)
        mantissa = -(neurons.threshold >> exponent)
        return replace(plain, du=FORGET - neurons.decay, bias_mant=mantissa, bias_exp=exponent)
    assert neurons
    bias = neurons.bias if neurons.current_decay else neurons.bias - _clocked_bias(node, schedule)
    exponent = formats.exponent_for(bias, formats.BIAS_MANTISSA_MAX)
    # dv is one bit short of clearing v. A reset at every step does it, but clears u too.
    clears = not (neurons.decay or neurons.current_decay)
    return replace(
        plain,
        role="integrator" if isinstance(neurons, Accumulator) else "layer",
        reset_interval=1 if clears else interval,
        du=FORGET - neurons.current_decay,
        dv=FORGET if clears else rule.DECAY_ONE - neurons.decay,
        vth=neurons.threshold if isinstance(neurons, HardLIF) else formats.VTH_MAX,
        bias_mant=bias >> exponent,
        bias_exp=exponent + rule.INPUT_SHIFT,
    )


def support(node: Layer, population: Population, schedule: WindowSchedule) -> Iterator[SparseLink]:
    """Make the synapses of a layer's soft reset, clocked bias and blanking, where it has them."""

    def clocked(purpose: Purpose, steps: range, weights: NDArray, largest: int) -> SparseLink:
        exponent = formats.shared_exponent(weights, largest)
        matrix = np.zeros((len(weights), schedule.period), np.int32)
        ticks = [(population.depth - 1 + step) % schedule.period for step in steps]
        matrix[:, ticks] = weights[:, None] >> exponent
        width, height, _ = population.shape
        return SparseLink(CLOCK, node.name, purpose, matrix, exponent, repeat=(height, width))

    assert node.neurons
    signed, steps = isinstance(node.neurons, SoftLIF) or node.neurons.current_decay, schedule.steps
    if isinstance(node.neurons, SoftLIF) and (reset := node.neurons.reset).any():
        exponent = formats.shared_exponent(reset, formats.UNSIGNED_MANTISSA_MAX)
        yield SparseLink(node.name, node.name, "reset", -(reset >> exponent), exponent)
    if (bias := _clocked_bias(node, schedule)).any():
        largest = formats.SIGNED_MANTISSA_MAX if signed else formats.UNSIGNED_MANTISSA_MAX
        yield clocked("bias", range(steps), bias, largest)
    if (blank := schedule.blanks.get(node.name)) is not None:
        yield clocked("blank", range(steps, steps + 1), -blank, formats.UNSIGNED_MANTISSA_MAX)


def _clocked_bias(node: Layer, schedule: WindowSchedule) -> NDArray:
    """The bias that a clock must bring to a layer's input, for each channel."""
    assert node.neurons
    if isinstance(node.neurons, SoftLIF):
        return node.neurons.bias
    if node.neurons.current_decay:
        bias = node.neurons.current_bias
        return np.zeros_like(node.neurons.bias) if bias is None else bias
    # A hard-reset layer that feeds a soft-reset one keeps no bias that could fire it when idle.
    return formats.round_up(node.neurons.bias.clip(min=0) * (node.name in schedule.silent))

"""The kernels of `graph.Neurons`, which turn a layer's sums into spikes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, INPUT_SHIFT, POTENTIAL_MAX
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.patches import Target
from eas_neuro.backends.cpu.plan import packed
from eas_neuro.backends.cpu.simd import LANES, Vector, get, inlined, load, round_up
from eas_neuro.backends.cpu.tasks import Boxed, Call, Scratch
from eas_neuro.graph import HardLIF, Neurons, SoftLIF

_FRACTION = DECAY_ONE - 1
_CURRENT_MASK = 2 * POTENTIAL_MAX + 1
# Two registers at a time, since each step waits for the one before.
WIDTH = 2 * LANES


class _Constants(NamedTuple):
    y: Target
    soft: bool
    decay: int
    bias: NDArray[np.int32]
    reset: NDArray[np.int32]
    threshold: NDArray[np.int32]
    steps: int  # of the sums
    pitch: int
    shift: int  # from a sum to a current


class _Currents(NamedTuple):
    """The constants of current-based neurons, with the decay and bias of their current."""

    neurons: _Constants
    decay: int
    bias: NDArray[np.int32]


def fire(neurons: Neurons, y: Target, steps: int, pitch: int, exponent: int = 0) -> Call:
    """Make the call that turns `sums` of so many steps, each worth 2 ** exponent, into spikes.

    A target of int32 is given the potentials instead.
    """
    if isinstance(neurons, SoftLIF):
        rest = neurons.reset << INPUT_SHIFT, neurons.threshold
    else:
        top = neurons.threshold << INPUT_SHIFT if isinstance(neurons, HardLIF) else POTENTIAL_MAX
        rest = np.zeros_like(neurons.bias), np.full_like(neurons.bias, top)
    width, soft = round_up(y.channels, WIDTH), isinstance(neurons, SoftLIF)
    bias, reset, threshold = (packed(np.resize(x, width)) for x in (neurons.bias, *rest))
    bias <<= INPUT_SHIFT
    shift = INPUT_SHIFT + exponent
    constants = _Constants(y, soft, neurons.decay, bias, reset, threshold, steps, pitch, shift)
    if isinstance(neurons, SoftLIF) or not neurons.current_decay:
        return _fire, constants
    bias = np.zeros(1, np.int32) if neurons.current_bias is None else neurons.current_bias
    currents = _Currents(
        constants, neurons.current_decay, packed(np.resize(bias << INPUT_SHIFT, width))
    )
    return _fire_current_based, currents


def _fire(work: Boxed, scratch: Boxed, _: int) -> None:
    if work[0].soft:
        _integrate(work[0], scratch[0], True)
    else:
        _integrate(work[0], scratch[0], False)


@inlined
def _integrate(neurons: _Constants, scratch: Scratch, soft: bool) -> None:
    """Run each vector of neurons through every step, so that their state stays in registers."""
    y, step_apart = neurons.y, neurons.pitch if neurons.steps > 1 else 0
    for slot in range(scratch.counts[0]):
        pixel = get(y.pixels, get(scratch.picked, slot))
        for channel in range(0, y.channels, WIDTH):
            bias, reset = load(neurons.bias, channel, WIDTH), load(neurons.reset, channel, WIDTH)
            threshold = load(neurons.threshold, channel, WIDTH)
            first = slot * neurons.steps * neurons.pitch + channel
            at, room = pixel + channel, y.channels - channel
            u = bias + (load(scratch.sums, first, WIDTH) << neurons.shift)
            u, v, spike = _compare(u, simd.zeros(np.int32, WIDTH), threshold, soft)
            _write(y, at, room, u, spike)
            for _ in range(1, y.steps):
                first, at = first + step_apart, at + y.step_apart
                if soft or neurons.decay < DECAY_ONE:
                    u = _decay(u, neurons.decay)
                u = simd.where(spike, u - reset, u) if soft else simd.where(spike, 0, u)
                u += bias + (load(scratch.sums, first, WIDTH) << neurons.shift)
                u, v, spike = _compare(u, (min(v, 0) + _FRACTION) >> DECAY_BITS, threshold, soft)
                _write(y, at, room, u, spike)


@inlined
def _compare(u: Vector, v: Vector, threshold: Vector, soft: bool) -> tuple[Vector, Vector, Vector]:
    """Give a step's potential, the state of a soft reset's comparator, and the spikes."""
    if soft:
        v = u + v - threshold
        return u, v, v > 0
    u = max(min(u, POTENTIAL_MAX), -POTENTIAL_MAX)
    return u, v, u > threshold


@inlined
def _write(y: Target, at: int, room: int, potential: Vector, spike: Vector) -> None:
    if y.y.itemsize > 1:
        simd.store_first(y.y, at, potential, room)
    else:
        simd.store_first(y.y, at, spike, room)


def _fire_current_based(work: Boxed, memory: Boxed, _: int) -> None:
    currents, neurons, scratch = work[0], work[0].neurons, memory[0]
    y, step_apart = neurons.y, neurons.pitch if neurons.steps > 1 else 0
    for slot in range(scratch.counts[0]):
        pixel = get(y.pixels, get(scratch.picked, slot))
        for channel in range(0, y.channels, WIDTH):
            bias = load(neurons.bias, channel, WIDTH)
            current_bias = load(currents.bias, channel, WIDTH)
            threshold = load(neurons.threshold, channel, WIDTH)
            first = slot * neurons.steps * neurons.pitch + channel
            u = v = simd.zeros(np.int32, WIDTH)
            for step in range(y.steps):
                x = load(scratch.sums, first + step * step_apart, WIDTH) << neurons.shift
                u = _decay(u, currents.decay) + x + current_bias
                u = ((u + POTENTIAL_MAX) & _CURRENT_MASK) - POTENTIAL_MAX
                v = max(min(_decay(v, neurons.decay) + u + bias, POTENTIAL_MAX), -POTENTIAL_MAX)
                spike, at = v > threshold, pixel + step * y.step_apart + channel
                _write(y, at, y.channels - channel, v, spike)
                v = simd.where(spike, 0, v)


@inlined
def _decay(u: Vector, decay: int) -> Vector:
    """Give trunc(u * decay / 4096). The product may pass 32 bits, so u is split in two first."""
    towards_zero = (u >> 31) & _FRACTION
    return (u >> DECAY_BITS) * decay + (((u & _FRACTION) * decay + towards_zero) >> DECAY_BITS)

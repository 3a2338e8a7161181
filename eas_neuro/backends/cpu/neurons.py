"""`graph.Neurons`, for a vector of channels at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, INPUT_SHIFT, POTENTIAL_MAX
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.arrays import crop_channels, pad_channels
from eas_neuro.backends.cpu.simd import LANES, Vector, inlined, kernel, load, store
from eas_neuro.graph import Accumulator, HardLIF, Neurons, SoftLIF

_FRACTION = DECAY_ONE - 1


class PackedNeurons(NamedTuple):
    soft: bool
    decay: int
    bias: NDArray[np.int32]
    reset: NDArray[np.int32]
    threshold: NDArray[np.int32]


def pack_neurons(neurons: Neurons) -> PackedNeurons:
    if isinstance(neurons, SoftLIF):
        rest = neurons.reset, neurons.threshold
    else:
        top = neurons.threshold << INPUT_SHIFT if isinstance(neurons, HardLIF) else POTENTIAL_MAX
        rest = np.zeros_like(neurons.bias), np.full_like(neurons.bias, top)
    constants = pad_channels(np.stack([neurons.bias, *rest]))
    return PackedNeurons(isinstance(neurons, SoftLIF), neurons.decay, *constants)


class NeuronLayer:
    """From currents to spikes, or to the `potential`. A single step of currents is held."""

    def __init__(self, neurons: Neurons, steps: int, potential: bool = False) -> None:
        self._neurons, self._steps, self._channels = pack_neurons(neurons), steps, len(neurons.bias)
        self._potential = potential or isinstance(neurons, Accumulator)

    def __call__(self, currents: NDArray) -> NDArray:
        padded = pad_channels(currents)
        spikes = np.empty((self._steps, *padded.shape[1:]), np.uint8)
        potentials = np.empty(spikes.size * self._potential, np.int32)
        _fire_all(self._neurons, padded, spikes, potentials)
        y = potentials.reshape(spikes.shape) if self._potential else spikes
        return crop_channels(y, self._channels)


@kernel
def _fire_all(
    neurons: PackedNeurons, currents: NDArray, spikes: NDArray, potentials: NDArray
) -> None:
    steps, height, width, channels = spikes.shape
    size = height * width * channels
    step_apart = size if len(currents) > 1 else 0
    for pixel in range(0, size, channels):
        for channel in range(0, channels, LANES):
            bias, at = load(neurons.bias, channel, LANES), pixel + channel
            reset = load(neurons.reset, channel, LANES) << INPUT_SHIFT
            threshold = load(neurons.threshold, channel, LANES)
            u = v = simd.zeros(np.int32, LANES)
            for step in range(steps):
                u += (bias + load(currents, at + step * step_apart, LANES)) << INPUT_SHIFT
                if neurons.soft:
                    v += u - threshold
                else:
                    u = max(min(u, POTENTIAL_MAX), -POTENTIAL_MAX)
                    v = u - threshold
                spike = v > 0
                store(spikes, at + step * size, spike)
                if len(potentials):
                    store(potentials, at + step * size, u)
                u = _decay(u, neurons.decay)
                u = simd.where(spike, u - reset, u) if neurons.soft else simd.where(spike, 0, u)
                v = (min(v, 0) + _FRACTION) >> DECAY_BITS


@inlined
def _decay(u: Vector, decay: int) -> Vector:
    """u * decay may pass 32 bits, so u's whole part and its fraction are multiplied apart."""
    towards_zero = (u >> 31) & _FRACTION
    return (u >> DECAY_BITS) * decay + (((u & _FRACTION) * decay + towards_zero) >> DECAY_BITS)

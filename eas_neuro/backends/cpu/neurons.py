"""`graph.Neurons`, for a vector of channels at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, INPUT_SHIFT
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.arrays import crop_channels, pad_channels
from eas_neuro.backends.cpu.simd import LANES, inlined, kernel, load, store
from eas_neuro.graph import Neurons

_FRACTION = DECAY_ONE - 1


class PackedNeurons(NamedTuple):
    decay: int
    bias: NDArray[np.int32]
    reset: NDArray[np.int32]
    threshold: NDArray[np.int32]


def pack_neurons(neurons: Neurons) -> PackedNeurons:
    constants = np.stack([neurons.bias, neurons.reset, neurons.threshold])
    return PackedNeurons(neurons.decay, *pad_channels(constants))


class NeuronLayer:
    """From currents to spikes. A single step of currents drives every step."""

    def __init__(self, neurons: Neurons, steps: int) -> None:
        self._neurons, self._steps = pack_neurons(neurons), steps

    def __call__(self, currents: NDArray[np.int16]) -> NDArray[np.uint8]:
        padded = pad_channels(currents)
        spikes = np.empty((self._steps, *padded.shape[1:]), np.uint8)
        _fire_all(self._neurons, padded, spikes)
        return crop_channels(spikes, currents.shape[-1])


@kernel
def _fire_all(neurons: PackedNeurons, currents: NDArray, spikes: NDArray) -> None:
    _, height, width, channels = spikes.shape
    step_apart = currents[0].size if len(currents) > 1 else 0
    for pixel in range(height * width):
        for channel in range(0, channels, LANES):
            fire(neurons, currents, pixel * channels + channel, step_apart, spikes, pixel, channel)


@inlined
def fire(
    neurons: PackedNeurons, currents: NDArray, first: int, step_apart: int,
    spikes: NDArray, pixel: int, channel: int,
) -> None:  # fmt: skip
    """Run one vector of neurons through every step, so that their state never reaches memory."""
    steps, height, width, channels = spikes.shape
    bias, decay = load(neurons.bias, channel, LANES), neurons.decay
    reset = load(neurons.reset, channel, LANES) << INPUT_SHIFT
    threshold = load(neurons.threshold, channel, LANES)
    u = v = simd.zeros(np.int32, LANES)
    for step in range(steps):
        u += (bias + load(currents, first + step * step_apart, LANES)) << INPUT_SHIFT
        v += u - threshold
        spike = v > 0
        store(spikes, (step * height * width + pixel) * channels + channel, spike)
        if step == steps - 1:
            break
        # u * decay may pass 32 bits, so u's whole part and its fraction are multiplied apart.
        towards_zero = (u >> 31) & _FRACTION
        u = (u >> DECAY_BITS) * decay + (((u & _FRACTION) * decay + towards_zero) >> DECAY_BITS)
        u = simd.where(spike, u - reset, u)
        v = (min(v, 0) + _FRACTION) >> DECAY_BITS

"""`graph.Neurons`, for a vector of channels at a time."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, INPUT_SHIFT
from eas_neuro.backends.cpu.arrays import crop_channels, pad_channels
from eas_neuro.backends.cpu.simd import (
    LANES,
    inlined,
    kernel,
    load,
    round_up,
    store,
    where,
    widen,
    zeros,
)
from eas_neuro.graph import Neurons

_FRACTION = DECAY_ONE - 1


def pack_neurons(neurons: Neurons) -> NDArray[np.int32]:
    """Rows of bias, reset and threshold, padded to whole vectors with neurons that never fire."""
    constants = np.stack([neurons.bias, neurons.reset, neurons.threshold])
    channels = constants.shape[1]
    return np.pad(constants, ((0, 0), (0, round_up(channels) - channels)))


class NeuronLayer:
    """From currents to spikes. A single step of currents drives every step."""

    def __init__(self, neurons: Neurons, steps: int) -> None:
        self._constants, self._decay, self._steps = pack_neurons(neurons), neurons.decay, steps

    def __call__(self, currents: NDArray[np.int16]) -> NDArray[np.uint8]:
        padded = pad_channels(currents)
        spikes = np.empty((self._steps, *padded.shape[1:]), np.uint8)
        _fire_all(padded, self._constants, self._decay, spikes)
        return crop_channels(spikes, currents.shape[-1])


@inlined
def fire(
    currents: NDArray, source: int, source_step: int,
    constants: NDArray, decay: int, channel: int,
    spikes: NDArray, target: int,
) -> None:  # fmt: skip
    """Run one vector of neurons through every step, so that their state never reaches memory."""
    steps, height, width, channels = spikes.shape
    bias = load(constants, channel, LANES)
    reset = load(constants, channels + channel, LANES)
    threshold = load(constants, 2 * channels + channel, LANES)
    u = v = zeros(np.int32, LANES)
    for step in range(steps):
        u += (widen(load(currents, source + step * source_step, LANES)) + bias) << INPUT_SHIFT
        v += u - threshold
        spike = v > 0
        store(spikes, target + step * height * width * channels, spike)
        if step == steps - 1:
            break
        # u * decay may pass 32 bits, so u's whole part and fraction are multiplied apart.
        towards_zero = (u >> 31) & _FRACTION
        u = (u >> DECAY_BITS) * decay + (((u & _FRACTION) * decay + towards_zero) >> DECAY_BITS)
        u = where(spike, u - (reset << INPUT_SHIFT), u)
        v = (min(v, 0) + _FRACTION) >> DECAY_BITS


@kernel
def _fire_all(currents: NDArray, constants: NDArray, decay: int, spikes: NDArray) -> None:
    _, height, width, channels = spikes.shape
    source_step = height * width * channels if len(currents) > 1 else 0
    for pixel in range(height * width):
        for channel in range(0, channels, LANES):
            at = pixel * channels + channel
            fire(currents, at, source_step, constants, decay, channel, spikes, at)

"""`graph.Sampler`: its filters, then its neurons, one bin at a time."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, ONE, REAL_MIN, gate_table
from eas_neuro.backends.cpu.filters import FilterLayer, saturate
from eas_neuro.backends.cpu.simd import (
    LANES,
    bits,
    kernel,
    load,
    look_up,
    round_up,
    store,
    unzip,
    where,
    widen,
    zeros,
)
from eas_neuro.graph import Edge, Filter, Sampler

_PAIRS = 2 * LANES
_SUM, _AVERAGE, _LAST = range(3)


class SamplerLayer:
    def __init__(self, node: Sampler, target: Edge) -> None:
        self._node, self._target = node, target
        self._input_stack, self._spike_stack = (
            _stack(stack, gated=node.leak is None) for stack in (node.input_stack, node.spike_stack)
        )
        silence = np.zeros((1, *target.shape[1:]), np.int16)
        self._at_rest = _drive(self._spike_stack, silence) if node.spike_stack else None

    def __call__(self, bins: NDArray[np.int16]) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
        node, size, shape = self._node, self._target.size, self._target.shape[1:]
        potential, total, pulses = np.zeros((3, round_up(size)), np.int16)
        since, written = np.zeros((2, round_up(size)), np.uint8)
        slices = np.zeros((node.slices, round_up(size)), np.int16)
        spikes = np.empty((len(bins), round_up(size)), np.uint8)
        feedback = self._at_rest
        for step, x in enumerate(bins[::-1]):
            drive = _drive(self._input_stack, x[None])
            if feedback is None:
                feedback = np.zeros_like(drive)
            elif step and node.spike_stack:
                feedback = _drive(self._spike_stack, pulses[:size].reshape(1, *shape))
            _integrate(
                drive,
                feedback,
                gate_table(),
                -1 if node.leak is None else node.leak,
                node.threshold,
                node.reset is None,
                node.reset or 0,
                ("sum", "avg", "last").index(node.readout),
                node.adaptive,
                step == len(bins) - 1 and (node.flush or not node.adaptive),
                REAL_MIN * (not node.rectify),
                step,
                potential,
                total,
                pulses,
                since,
                written,
                spikes[step],
                slices,
            )
        return tuple(
            np.ascontiguousarray(y[:, :size]).reshape(-1, *shape) for y in (slices, spikes)
        )


def _stack(stack: tuple[Filter, ...], gated: bool) -> list[FilterLayer]:
    if not stack:
        return []
    last = stack[-1]
    if gated:  # Put each neuron's gate beside its current.
        order = np.arange(len(last.weights)).reshape(2, -1).T.ravel()
        last = replace(
            last, weights=last.weights[order], gain=last.gain[order], bias=last.bias[order]
        )
    return [*(FilterLayer(layer, "relu") for layer in stack[:-1]), FilterLayer(last)]


def _drive(stack: list[FilterLayer], x: NDArray) -> NDArray:
    for layer in stack:
        x = layer(x)
    spare = -x.size % _PAIRS
    return np.pad(x.ravel(), (0, spare)) if spare else x.ravel()


@kernel
def _integrate(
    drive,
    feedback,
    gates,
    leak,
    threshold,
    subtracts,
    reset,
    readout,
    adaptive,
    all_write,
    floor,
    step,
    potentials,
    totals,
    pulses,
    since,
    written,
    spikes,
    slices,
):
    for at in range(0, len(potentials), LANES):
        if leak < 0:
            gate, current = unzip(
                saturate(widen(load(drive, 2 * at, _PAIRS)) + load(feedback, 2 * at, _PAIRS))
            )
            gate = widen(look_up(gates, gate - REAL_MIN))
        else:
            gate = zeros(np.int32, LANES) + leak
            current = saturate(widen(load(drive, at, LANES)) + load(feedback, at, LANES))
        kept = (gate * load(potentials, at, LANES) + DECAY_ONE // 2) >> DECAY_BITS
        potential = saturate(kept + current)
        spike = potential > threshold
        store(totals, at, saturate(potential + load(totals, at, LANES)))
        after = potential - threshold if subtracts else zeros(np.int32, LANES) + reset
        store(potentials, at, where(spike, after, potential))
        store(spikes, at, spike)
        store(pulses, at, widen(spike) * ONE)
        if not (all_write or (adaptive and bits(spike))):
            continue
        for neuron in range(at, at + LANES):
            if all_write or spikes[neuron]:
                reading = potentials[neuron] if readout == _LAST else totals[neuron]
                if readout == _AVERAGE:
                    reading //= step + 1 - since[neuron]
                if written[neuron] < len(slices):
                    slices[written[neuron], neuron] = max(reading, floor)
                written[neuron] += 1
                totals[neuron], since[neuron] = 0, step + 1

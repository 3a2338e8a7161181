"""`graph.QuantizedSampler`: its filters, then its neurons, one bin at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, ONE, REAL_MAX, REAL_MIN, gate_table
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.filters import FilterLayer
from eas_neuro.backends.cpu.simd import LANES, PAIRS, Vector, inlined, kernel, load, round_up, store
from eas_neuro.graph import Edge, QuantizedConv, QuantizedSampler


class _Rule(NamedTuple):
    """A sampler's options, in types that one compiled kernel can take."""

    gates: NDArray[np.int16]
    gated: bool
    leak: int
    threshold: int
    subtracts: bool
    reset: int
    reads_total: bool
    averages: bool
    adaptive: bool
    floor: int


class _State(NamedTuple):
    """An entry for each neuron, padded to whole vectors."""

    potential: NDArray[np.int16]
    total: NDArray[np.int16]
    pulse: NDArray[np.int16]  # the last spike, as a real number
    cleared: NDArray[np.int16]  # the step from which `total` counts
    written: NDArray[np.int16]


class SamplerLayer:
    def __init__(self, node: QuantizedSampler, target: Edge) -> None:
        self._node, self._target = node, target
        self._rule = _Rule(
            gates=gate_table(),
            gated=node.leak is None,
            leak=node.leak or 0,
            threshold=node.threshold,
            subtracts=node.reset is None,
            reset=node.reset or 0,
            reads_total=node.readout != "last",
            averages=node.readout == "avg",
            adaptive=node.adaptive,
            floor=0 if node.rectify else REAL_MIN,
        )
        self._input_stack = _stack(node.input_stack, self._rule.gated)
        self._spike_stack = _stack(node.spike_stack, self._rule.gated)
        # No spike comes before the first bin, so its feedback is the same in every window.
        self._first_feedback = (
            _drive(self._spike_stack, np.zeros(target.shape[1:], np.int16))
            if node.spike_stack
            else np.zeros(2 * round_up(target.size), np.int16)
        )

    def __call__(self, bins: NDArray[np.int16]) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
        node, neurons, shape = self._node, self._target.size, self._target.shape[1:]
        state = _State(*np.zeros((len(_State._fields), round_up(neurons)), np.int16))
        slices = np.zeros((node.slices, round_up(neurons)), np.int16)
        spikes = np.empty((len(bins), round_up(neurons)), np.uint8)
        feedback = self._first_feedback
        for step, x in enumerate(bins[::-1]):
            if step and self._spike_stack:
                feedback = _drive(self._spike_stack, state.pulse[:neurons].reshape(shape))
            all_write = step == len(bins) - 1 and (node.flush or not node.adaptive)
            drive = _drive(self._input_stack, x)
            _integrate(drive, feedback, self._rule, state, step, all_write, spikes[step], slices)
        return (
            np.ascontiguousarray(slices[:, :neurons]).reshape(-1, *shape),
            np.ascontiguousarray(spikes[:, :neurons]).reshape(-1, *shape),
        )


def _stack(filters: tuple[QuantizedConv, ...], gated: bool) -> list[FilterLayer]:
    if not filters:
        return []
    *hidden, last = filters
    if gated:  # Put each neuron's gate beside its current.
        order = np.arange(len(last.weights)).reshape(2, -1).T.ravel()
        last = replace(last, **{k: getattr(last, k)[order] for k in ("weights", "gain", "bias")})
    return [*(FilterLayer(layer, "relu") for layer in hidden), FilterLayer(last)]


def _drive(stack: list[FilterLayer], x: NDArray[np.int16]) -> NDArray[np.int16]:
    x = x[None]
    for layer in stack:
        x = layer(x)
    return np.pad(x.ravel(), (0, -x.size % PAIRS)) if x.size % PAIRS else x.ravel()


@kernel
def _integrate(
    drive: NDArray, feedback: NDArray, rule: _Rule, state: _State,
    step: int, all_write: bool, spikes: NDArray, slices: NDArray,
) -> None:  # fmt: skip
    zero = simd.zeros(np.int32, LANES)
    for at in range(0, len(spikes), LANES):
        if rule.gated:
            both = simd.widen(load(drive, 2 * at, PAIRS)) + load(feedback, 2 * at, PAIRS)
            gate, current = simd.unzip(_saturate(both))
            gate = simd.widen(simd.look_up(rule.gates, gate - REAL_MIN))
        else:
            gate = zero + rule.leak
            current = _saturate(simd.widen(load(drive, at, LANES)) + load(feedback, at, LANES))
        kept = (gate * load(state.potential, at, LANES) + DECAY_ONE // 2) >> DECAY_BITS
        potential = _saturate(kept + current)
        spike = potential > rule.threshold
        after = potential - rule.threshold if rule.subtracts else zero + rule.reset
        store(state.total, at, _saturate(potential + load(state.total, at, LANES)))
        store(state.potential, at, simd.where(spike, after, potential))
        store(state.pulse, at, simd.widen(spike) * ONE)
        store(spikes, at, spike)
        if all_write or (rule.adaptive and simd.bits(spike)):
            for neuron in range(at, at + LANES):
                if all_write or spikes[neuron]:
                    _write(neuron, rule, state, step, slices)


@inlined
def _write(neuron: int, rule: _Rule, state: _State, step: int, slices: NDArray) -> None:
    reading = state.total[neuron] if rule.reads_total else state.potential[neuron]
    if rule.averages:
        reading //= step + 1 - state.cleared[neuron]
    if state.written[neuron] < len(slices):
        slices[state.written[neuron], neuron] = max(reading, rule.floor)
    state.written[neuron] += 1
    state.total[neuron], state.cleared[neuron] = 0, step + 1


@inlined
def _saturate(x: Vector) -> Vector:
    return max(min(x, REAL_MAX), REAL_MIN)

"""`graph.QuantizedSampler`: its convolutions, then its neurons, one bin at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, REAL_MAX, REAL_MIN, gate_table
from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.layers import add_convolution
from eas_neuro.backends.cpu.patches import Target
from eas_neuro.backends.cpu.plan import Buffer, Layout, Plan
from eas_neuro.backends.cpu.simd import LANES, Vector, convert, inlined, load, store, store_first
from eas_neuro.backends.cpu.tasks import Boxed, aligned
from eas_neuro.graph import QuantizedConv, QuantizedSampler

_PAIRS = 2 * LANES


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


class _Bin(NamedTuple):
    """One step of the neurons. The targets' pixels are whole rows."""

    rule: _Rule
    drive: NDArray[np.int16]
    feedback: NDArray[np.int16]
    state: NDArray[np.int16]  # for each vector of neurons: potential, total, age, slices written
    spikes: Target
    slices: Target
    first: bool
    all_write: bool
    span: int


def add_sampler(
    plan: Plan, node: QuantizedSampler, bins: Buffer, slices: Buffer, spikes: Buffer
) -> None:
    rule = _Rule(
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
    steps, height, width, channels = spikes.layout.shape
    inputs, feedbacks = (
        plan.constant(_paired, s, rule.gated) for s in (node.input_stack, node.spike_stack)
    )
    state = aligned(4 * height * simd.round_up(width * channels), np.int16)
    span = plan.span(height, 16 * width * channels)
    for step in range(steps):
        drive = _add_stack(plan, inputs, bins.step(steps - 1 - step))
        if step and feedbacks:
            feedback = _add_stack(plan, feedbacks, spikes.step(step - 1))
        else:
            feedback = plan.constant(
                _first_feedback, feedbacks, spikes.step(0).layout, drive.layout
            )
        all_write = step == steps - 1 and (node.flush or not node.adaptive)
        written = _rows(spikes.step(step)), _rows(slices)
        work = _Bin(rule, drive.data, feedback.data, state, *written, step == 0, all_write, span)
        plan.add(height, span, (_integrate, work))
        plan.free(drive)
        if step and feedbacks:
            plan.free(feedback)


def _paired(stack: tuple[QuantizedConv, ...], gated: bool) -> tuple[QuantizedConv, ...]:
    """The stack, with each neuron's gate beside its current."""
    if not (stack and gated):
        return stack
    *hidden, last = stack
    order = np.arange(len(last.weights)).reshape(2, -1).T.ravel()
    arrays = {name: getattr(last, name)[order] for name in ("weights", "gain", "bias")}
    return *hidden, replace(last, **arrays)


def _add_stack(plan: Plan, stack: Sequence[QuantizedConv], x: Buffer) -> Buffer:
    for index, conv in enumerate(stack):
        last = index == len(stack) - 1
        margin = (0, 0) if last else stack[index + 1].padding
        y = plan.buffer(Layout((*x.layout.shape[:3], len(conv.weights)), np.int16, margin))
        add_convolution(plan, conv, x, "none" if last else "relu", y)
        if index:
            plan.free(x)
        x = y
    return x


def _first_feedback(stack: Sequence[QuantizedConv], spikes: Layout, drive: Layout) -> Buffer:
    """No spike comes before the first bin, so its feedback is the same in every window."""
    plan = Plan(1, {})
    feedback = _add_stack(plan, stack, plan.buffer(spikes)) if stack else plan.buffer(drive)
    plan.schedule().run()
    return feedback


def _rows(y: Buffer) -> Target:
    steps, height, width, channels = y.layout.shape
    rows = y.layout.offsets(0, np.arange(height), 0).astype(np.uint32)
    return Target(y.data, rows, steps, y.layout.step_apart, width * channels)


def _integrate(box: Boxed, _: Boxed, task: int) -> None:
    work = box[0]
    rule, state, width = work.rule, work.state, work.spikes.channels
    zero, pitch = simd.zeros(np.int32, LANES), width + -width % LANES
    for row in range(task * work.span, min((task + 1) * work.span, len(work.spikes.pixels))):
        for column in range(0, width, LANES):
            gate, current = _drive(work, row * width + column)
            at = 4 * (row * pitch + column)
            potential = total = age = written = zero
            if not work.first:
                potential, total = _read(state, at), _read(state, at + LANES)
                age, written = _read(state, at + 2 * LANES), _read(state, at + 3 * LANES)
            potential = _saturate(((gate * potential + DECAY_ONE // 2) >> DECAY_BITS) + current)
            spike, total, age = potential > rule.threshold, _saturate(total + potential), age + 1
            after = potential - rule.threshold if rule.subtracts else zero + rule.reset
            potential = simd.where(spike, after, potential)
            store_first(work.spikes.y, work.spikes.pixels[row] + column, spike, width - column)

            reading = total if rule.reads_total else potential
            if rule.averages:
                reading = (reading - ((reading >> 31) & (age - 1))) / age
            writes = convert(spike, np.int32) * rule.adaptive + work.all_write > 0
            _write(work, row, column, simd.where(writes, written, -1), max(reading, rule.floor))
            store(state, at, potential)
            store(state, at + LANES, simd.where(writes, 0, total))
            store(state, at + 2 * LANES, simd.where(writes, 0, age))
            store(state, at + 3 * LANES, written + writes)


@inlined
def _drive(work: _Bin, at: int) -> tuple[Vector, Vector]:
    """The gate and the current."""
    if not work.rule.gated:
        current = _saturate(_read(work.drive, at) + load(work.feedback, at, LANES))
        return simd.zeros(np.int32, LANES) + work.rule.leak, current
    both = convert(load(work.drive, 2 * at, _PAIRS), np.int32) + load(work.feedback, 2 * at, _PAIRS)
    gate, current = simd.unzip(_saturate(both))
    if work.first:  # There is no potential to gate yet, and the table is slow.
        return gate, current
    return convert(simd.look_up(work.rule.gates, gate - REAL_MIN), np.int32), current


@inlined
def _write(work: _Bin, row: int, column: int, chosen: Vector, reading: Vector) -> None:
    """Put each neuron's reading in its chosen slice, if there is such a slice."""
    y = work.slices
    for index in range(y.steps):
        at = index * y.step_apart + y.pixels[row] + column
        held = simd.zeros(np.int32, LANES) if work.first else _read(y.y, at)
        store_first(y.y, at, simd.where(chosen == index, reading, held), y.channels - column)


@inlined
def _read(x: NDArray, at: int) -> Vector:
    return convert(load(x, at, LANES), np.int32)


@inlined
def _saturate(x: Vector) -> Vector:
    return max(min(x, REAL_MAX), REAL_MIN)

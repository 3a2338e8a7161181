"""The kernels of `graph.QuantizedSampler`: its convolutions, then its neurons, one bin at a time.

Inside it, every value is stored as the planes of two channels that `planar` describes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import DECAY_BITS, DECAY_ONE, ONE, REAL_MAX, REAL_MIN, gate_table
from eas_neuro.backends.cpu import planar, simd, structure
from eas_neuro.backends.cpu.patches import Target
from eas_neuro.backends.cpu.plan import Buffer, Layout, Plan
from eas_neuro.backends.cpu.simd import LANES, Vector, convert, inlined, load, store, store_first
from eas_neuro.backends.cpu.tasks import Boxed, Call, aligned
from eas_neuro.graph import QuantizedConv, QuantizedSampler

Stack = Sequence[planar.Filter]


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


class _Drive(NamedTuple):
    """One plane of the currents that a stack gives, and of its gates if there are any."""

    gate: NDArray[np.int16]
    current: NDArray[np.int16]


class _Bin(NamedTuple):
    """One step of one plane of the neurons. The targets' pixels are whole rows."""

    rule: _Rule
    drive: _Drive
    feedback: _Drive
    state: NDArray[np.int16]  # for each vector of neurons: potential, total, age, slices written
    spikes: Target
    echo: Target  # the spikes again, as the next bin's feedback reads them
    slices: Target
    first: bool
    all_write: bool
    span: int


def add_sampler(
    plan: Plan, node: QuantizedSampler, bins: Buffer, slices: Buffer, spikes: Buffer
) -> None:
    """Add the stages that fill `slices` and `spikes` from `bins`."""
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
    planes, span = -(-channels // 2), plan.span(height, 32 * width)
    inputs, feedbacks = (
        plan.constant(_filters, stack, rule.gated) for stack in (node.input_stack, node.spike_stack)
    )
    slice_planes, spike_planes = (_output_planes(plan, y) for y in (slices, spikes))
    states = [aligned(4 * height * simd.round_up(2 * width), np.int16) for _ in range(planes)]
    margin = feedbacks[0].padding if feedbacks else (0, 0)
    echo = plan.constant(_silence, Layout((planes, height, width, 2), np.int16, margin))
    for step in range(steps):
        x = _input_planes(plan, bins.step(steps - 1 - step))
        used = [echo] if step else []
        drive, calls = _add_stack(plan, inputs, x, span, used)
        feedback = plan.constant(_silence, drive.layout)
        if feedbacks:
            feedback, more = _add_stack(plan, feedbacks, echo, span, used)
            calls += more
        echo = plan.buffer(echo.layout)
        all_write = step == steps - 1 and (node.flush or not node.adaptive)
        for plane, state in enumerate(states):
            work = _Bin(
                rule=rule,
                drive=_drive(drive, plane, planes * rule.gated),
                feedback=_drive(feedback, plane, planes * rule.gated),
                state=state,
                spikes=_rows(spike_planes[plane].step(step)),
                echo=_rows(echo.step(plane)),
                slices=_rows(slice_planes[plane]),
                first=step == 0,
                all_write=all_write,
                span=span,
            )
            calls.append((_integrate, work))
        plan.add(height, span, *calls)
        for buffer in used if bins.layout.shape[3] == 2 else [*used, x]:
            plan.free(buffer)
    if channels != 2:
        structure.add_concat(plan, slice_planes, slices)
        structure.add_concat(plan, spike_planes, spikes)


def _filters(stack: tuple[QuantizedConv, ...], gated: bool) -> Stack:
    filters: list[planar.Filter] = []
    for index, conv in enumerate(stack):
        last = index == len(stack) - 1
        before = filters[-1] if filters else None
        filters.append(
            planar.Filter.of(_parted(conv) if last and gated else conv, before, not last)
        )
    return filters


def _parted(conv: QuantizedConv) -> QuantizedConv:
    """Repeat channels of a stack's last convolution, so that no plane has a gate and a current."""
    halves = np.arange(len(conv.weights)).reshape(2, -1)
    order = np.pad(halves, ((0, 0), (0, halves.shape[1] % 2)), "edge").ravel()
    weights, gain, bias = (x[order] for x in (conv.ungrouped_weights, conv.gain, conv.bias))
    return replace(conv, weights=weights, gain=gain, bias=bias, groups=1)


def _add_stack(
    plan: Plan, stack: Stack, x: Buffer, span: int, used: list[Buffer]
) -> tuple[Buffer, list[Call]]:
    """Add a stage for each convolution but the last, and give that one's output and its call.

    The last shares the neurons' stage, so that its rows are read while they are in the cache. The
    buffers that are taken are added to `used`.
    """
    (_, height, width, _), calls = x.layout.shape, list[Call]()
    margins = [*(conv.padding for conv in stack[1:]), (0, 0)]
    for conv, margin in zip(stack, margins, strict=True):
        if calls:
            plan.add(height, span, *calls)
        used.append(y := plan.buffer(Layout((conv.planes, height, width, 2), np.int16, margin)))
        calls, x = [planar.convolve(plan, conv, x, y, span)], y
    return x, calls


def _input_planes(plan: Plan, x: Buffer) -> Buffer:
    """One bin as planes. With the usual two polarities, it is a plane already."""
    _, height, width, channels = x.layout.shape
    if channels == 2:
        return x
    planes = plan.buffer(replace(x.layout, shape=(-(-channels // 2), height, width, 2)))
    structure.add_split(plan, x, [planes.step(index) for index in range(planes.layout.shape[0])])
    return planes


def _output_planes(plan: Plan, y: Buffer) -> list[Buffer]:
    """A buffer with all the steps of each plane of y."""
    steps, height, width, channels = y.layout.shape
    layout = Layout((steps, height, width, 2), y.layout.dtype)
    return [y] if channels == 2 else [plan.buffer(layout) for _ in range(0, channels, 2)]


def _silence(layout: Layout) -> Buffer:
    """Zeros that nothing writes to."""
    return Plan(1, {}).buffer(layout)


def _drive(y: Buffer, plane: int, gate_planes: int) -> _Drive:
    return _Drive(y.step(plane).data, y.step(gate_planes + plane).data)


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
            gate, current = _gate_and_current(work, row * width + column)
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
            echo = simd.where(spike, zero + ONE, 0)
            store_first(work.echo.y, work.echo.pixels[row] + column, echo, width - column)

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
def _gate_and_current(work: _Bin, at: int) -> tuple[Vector, Vector]:
    current = _saturate(_read(work.drive.current, at) + _read(work.feedback.current, at))
    if work.first or not work.rule.gated:  # At first there is no potential to gate.
        return simd.zeros(np.int32, LANES) + work.rule.leak, current
    gate = _saturate(_read(work.drive.gate, at) + _read(work.feedback.gate, at))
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

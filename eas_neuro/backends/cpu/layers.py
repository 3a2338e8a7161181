"""The stages of a `graph.Layer`. A task takes some pixels through its weights and neurons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import ONE, REAL_MAX, REAL_MIN, Activation, activation_table
from eas_neuro.backends.cpu import events, simd, structure
from eas_neuro.backends.cpu.dense import TILE, dense
from eas_neuro.backends.cpu.neurons import WIDTH, fire
from eas_neuro.backends.cpu.patches import Grouped, Target, group_for, pick, repeat, target
from eas_neuro.backends.cpu.plan import Buffer, Plan, packed
from eas_neuro.backends.cpu.simd import LANES, get, load, round_up, store
from eas_neuro.backends.cpu.tasks import Boxed, Call
from eas_neuro.graph import Neurons, QuantizedConv, Synapses

# With fewer weights than this, listing the events takes longer than dense dot products.
_EVENT_WEIGHTS = 1 << 14 if simd.DOTS_BYTES else 1 << 11
# Wider pixels count as this wide, so that many share each pass over the weights.
_MOST_PIXEL_BYTES = 800
# A wider group would repeat more of a fixed-point convolution's work, and be flat less often.
_GROUP_LANES = 16
_INT32 = np.iinfo(np.int32)


class _Scaling(NamedTuple):
    """sums = clip((gain * sums + bias) >> shift, low, high)."""

    gain: NDArray[np.int32]
    bias: NDArray[np.int32]
    shift: int
    low: int
    high: int
    steps: int


def add_synapses(
    plan: Plan, synapses: Sequence[Synapses], xs: Sequence[Buffer], peaks: Sequence[int],
    neurons: Neurons, y: Buffer,
) -> None:  # fmt: skip
    """Add the stage of a layer that reads spikes. `peaks` are the greatest values of xs."""
    group, steps = group_for(y.layout, WIDTH), max(x.layout.shape[0] for x in xs)
    written, parts = target(plan, y, group), [Grouped(each, group) for each in synapses]
    by_events = [
        peak == 1
        and each.weights.size * each.groups >= _EVENT_WEIGHTS
        and events.rows(part) <= events.MAX_ROWS
        for each, part, peak in zip(synapses, parts, peaks, strict=True)
    ]
    pitch = round_up(written.channels, events.BLOCK if any(by_events) else LANES)
    span = span_for(plan, written, steps * pitch)
    calls, copies = [pick(plan, xs[0], parts[0].geometry, span, len(xs) == 1)], []
    # By Horner's rule: the greatest exponent comes first, and the sums are shifted in between.
    order = sorted(range(len(xs)), key=lambda index: -synapses[index].exponent)
    exponents = [synapses[index].exponent for index in (*order, order[-1])]
    for place, index in enumerate(order):
        x = xs[index]
        if not by_events[index] and not simd.DOTS_BYTES:
            copies.append(x := _widened(plan, x))
        connect = events.event_driven if by_events[index] else dense
        calls.append(connect(plan, x, parts[index], steps, span, pitch, place > 0))
        if shift := exponents[place] - exponents[place + 1]:
            gain, bias = np.full(pitch, 1 << shift, np.int32), np.zeros(pitch, np.int32)
            calls.append((_scale, _Scaling(gain, bias, 0, _INT32.min, _INT32.max, steps)))
    calls += [fire(neurons, written, steps, pitch, exponents[-1]), repeat(plan, y, group)]
    plan.add(len(written.pixels), span, *calls)
    for copy in copies:
        plan.free(copy)


def add_convolution(
    plan: Plan, conv: QuantizedConv, x: Buffer, after: Neurons | Activation, y: Buffer
) -> None:
    """Add the stage of a fixed-point convolution, with the neurons or activation `after` it.

    If x holds spikes, each is worth 1.0.
    """
    group = group_for(y.layout, _GROUP_LANES)
    steps, spikes = x.layout.shape[0], x.layout.dtype == np.uint8
    written, grouped = target(plan, y, group), Grouped(conv, group)
    pitch = round_up(written.channels)
    span = span_for(plan, written, steps * pitch)
    gain = packed(np.resize(conv.gain * np.int32(ONE if spikes else 1), pitch))
    bias = packed(np.resize(conv.bias, pitch))
    floor = 0 if after == "relu" else REAL_MIN
    if isinstance(after, str):
        table = activation_table(after)[: 0 if after in ("none", "relu") else None]
        finish: Call = _activate, (written, table)
    else:
        finish = fire(after, written, steps, pitch)
    read = _widened(plan, x) if spikes and not simd.DOTS_BYTES else x
    plan.add(
        len(written.pixels),
        span,
        pick(plan, x, grouped.geometry, span, True),
        dense(plan, read, grouped, steps, span, pitch, False),
        (_scale, _Scaling(gain, bias, conv.shift, floor, REAL_MAX, steps)),
        finish,
        repeat(plan, y, group),
    )
    if read is not x:
        plan.free(read)


def span_for(plan: Plan, y: Target, sums: int) -> int:
    """Choose how many pixels to give each task, if a pixel has so many sums."""
    pixel_bytes = min(4 * sums, _MOST_PIXEL_BYTES)
    return min(round_up(plan.span(len(y.pixels), pixel_bytes), TILE), len(y.pixels))


def _widened(plan: Plan, x: Buffer) -> Buffer:
    copy = plan.buffer(replace(x.layout, dtype=np.int16))
    structure.add_sum(plan, [x], copy)
    return copy


def _scale(work: Boxed, memory: Boxed, _: int) -> None:
    scaling, scratch = work[0], memory[0]
    pitch = len(scaling.gain)
    for channel in range(0, pitch, LANES):
        gain, bias = load(scaling.gain, channel, LANES), load(scaling.bias, channel, LANES)
        for entry in range(scratch.counts[0] * scaling.steps):
            x = (load(scratch.sums, entry * pitch + channel, LANES) * gain + bias) >> scaling.shift
            store(scratch.sums, entry * pitch + channel, max(min(x, scaling.high), scaling.low))


def _activate(work: Boxed, memory: Boxed, _: int) -> None:
    """Write the sums to the output, through the activation's table unless that is empty."""
    (y, table), scratch = work[0], memory[0]
    pitch = y.channels + -y.channels % LANES
    for step in range(y.steps):
        for channel in range(0, y.channels, LANES):
            for slot in range(scratch.counts[0]):
                x = load(scratch.sums, (slot * y.steps + step) * pitch + channel, LANES)
                if len(table):
                    x = simd.convert(simd.look_up(table, x - REAL_MIN), np.int32)
                at = get(y.pixels, get(scratch.picked, slot)) + step * y.step_apart + channel
                simd.store_first(y.y, at, x, y.channels - channel)

"""The integer graph's ops that have no weights. A program computes a block of entries."""

import triton
import triton.language as tl

from eas_neuro import arithmetic as rule
from eas_neuro.backends.cuda.kernels.access import (
    clip,
    coordinates,
    entries,
    in_window,
    load,
    round_to_even,
    saturate,
    store,
)

_ONE = tl.constexpr(rule.ONE)
_DECAY_BITS = tl.constexpr(rule.DECAY_BITS)
_HALF = tl.constexpr(rule.DECAY_ONE // 2)


@triton.jit
def read_bins(
    bins: tl.tensor,
    BINS: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    taps: tl.tensor,
    weights: tl.tensor,
    R: tl.constexpr,
    PEAK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`Input`, from float [steps, C, H, W], through the letterbox if there is a `Resize`.

    It rounds as the letterbox does, at each product and sum and in the same order.
    """
    pixel, channel, mask = entries(Y, BLOCK)
    step, row, column = coordinates(pixel, Y)
    image = in_window(bins, BINS) + (step * Y.channels + channel) * (BINS.height * BINS.width)
    if R is None:
        value = tl.load(image + (row * BINS.width + column), mask, 0)
    else:
        count: tl.constexpr = R.taps
        inside = mask & (row < R.height) & (column < R.width)
        value = tl.full((BLOCK,), 0, tl.float32)
        for across in tl.static_range(count):
            at_column = column + (count * R.height + across * R.width)
            source = image + tl.load(taps + at_column, inside, 0)
            line = tl.full((BLOCK,), 0, tl.float32)
            for down in tl.static_range(count):
                at_row = row + down * R.height
                x = tl.load(source + tl.load(taps + at_row, inside, 0) * BINS.width, inside, 0)
                line += x * tl.load(weights + at_row, inside, 0)
            value += line * tl.load(weights + at_column, inside, 0)
    if Y.format == "fixed":
        value = round_to_even(saturate(value * _ONE)).to(tl.int32)
    elif Y.format == "spikes":
        value = round_to_even(clip(value, 0, PEAK)).to(tl.int32)
    store(y, Y, pixel, channel, mask, value)


@triton.jit
def gather(
    x: tl.tensor,
    X: tl.constexpr,
    addend: tl.tensor,
    ADDEND: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """y = the sum or maximum of x over a `Field`, plus `addend`. With one entry, it is a copy."""
    pixel, channel, mask = entries(Y, BLOCK)
    step, row, column = coordinates(pixel, Y)
    top = row // F.row_repeats * F.row_stride - F.top
    left = column // F.column_repeats * F.column_stride - F.left
    total = tl.full((BLOCK,), -32768 if F.maximum else 0, tl.int32)
    if X.format == "float":
        total = tl.full((BLOCK,), float("-inf") if F.maximum else 0.0, tl.float32)
    for tap in range(F.steps * F.rows * F.columns):
        r, c = top + tap // F.columns % F.rows, left + tap % F.columns
        inside = mask & (r >= 0) & (r < X.height) & (c >= 0) & (c < X.width)
        source = ((step + tap // (F.rows * F.columns)) * X.height + r) * X.width + c
        value = load(x, X, source, channel, inside)
        total = tl.where(inside, tl.maximum(total, value), total) if F.maximum else total + value
    if ADDEND is not None:
        total += load(addend, ADDEND, pixel, channel, mask)
    if Y.format == "fixed":
        total = saturate(total)
    elif Y.format == "float":
        total = tl.div_rn(total.to(tl.float32), tl.full((BLOCK,), F.divisor, tl.float32))
    store(y, Y, pixel, channel, mask, total)


@triton.jit
def space_to_depth(
    x: tl.tensor,
    X: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    SIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pixel, channel, mask = entries(Y, BLOCK)
    _, row, column = coordinates(pixel, Y)
    part = channel // X.channels
    row = part // (SIDE * SIDE) * X.height + row * SIDE + part // SIDE % SIDE
    source = row * X.width + column * SIDE + part % SIDE
    store(y, Y, pixel, channel, mask, load(x, X, source, channel % X.channels, mask))


@triton.jit(do_not_specialize=["flushes"])
def sampler_step(
    drive: tl.tensor,
    DRIVE: tl.constexpr,
    feedback: tl.tensor,
    FEEDBACK: tl.constexpr,
    state: tl.tensor,
    STATE: tl.constexpr,
    spikes: tl.tensor,
    SPIKES: tl.constexpr,
    slices: tl.tensor,
    SLICES: tl.constexpr,
    gates: tl.tensor,
    flushes: tl.tensor,
    N: tl.constexpr,
    FIRST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One bin of a `QuantizedSampler`, whose `SamplerNeurons` are `N`.

    The steps of `state` are the potential, the total, the slices written, and the age.
    If it `flushes`, every neuron writes its reading.
    """
    pixel, channel, mask = entries(SPIKES, BLOCK)
    neuron = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    potential = _drive(
        drive, DRIVE, feedback, FEEDBACK, pixel, channel + (DRIVE.channels - SPIKES.channels), mask
    )
    written = tl.full((BLOCK,), 0, tl.int32)
    total, age = potential, written + 1
    if not FIRST:
        if N.leak is None:
            opening = _drive(drive, DRIVE, feedback, FEEDBACK, pixel, channel, mask)
            gate = tl.load(gates + (opening + 32768)).to(tl.int32)
        else:
            gate = N.leak
        carried = load(state, STATE, 0, neuron, mask) * gate + _HALF
        potential = saturate((carried >> _DECAY_BITS) + potential)
        total = saturate(load(state, STATE, 1, neuron, mask) + potential)
        written = load(state, STATE, 2, neuron, mask)
        if N.readout == "avg":
            age += load(state, STATE, 3, neuron, mask)
    spike = potential > N.threshold
    potential = tl.where(spike, potential - N.threshold if N.reset is None else N.reset, potential)

    reading = potential if N.readout == "last" else total
    if N.readout == "avg":
        # Triton's division rounds towards zero, so it is given no negative number.
        reading = (total + age * 32768) // age - 32768
    if N.rectify:
        reading = tl.maximum(reading, 0)
    writes = (spike & N.adaptive) | (flushes != 0)
    area: tl.constexpr = SLICES.height * SLICES.width
    for index in range(SLICES.steps):
        chosen = writes & (written == index)
        changed = mask if FIRST else mask & chosen
        store(slices, SLICES, pixel + index * area, channel, changed, tl.where(chosen, reading, 0))

    store(spikes, SPIKES, pixel, channel, mask, spike)
    store(state, STATE, 0, neuron, mask, potential)
    store(state, STATE, 1, neuron, mask, tl.where(writes, 0, total))
    store(state, STATE, 2, neuron, mask, written + writes.to(tl.int32))
    if N.readout == "avg":
        store(state, STATE, 3, neuron, mask, tl.where(writes, 0, age))


@triton.jit
def _drive(
    drive: tl.tensor,
    DRIVE: tl.constexpr,
    feedback: tl.tensor,
    FEEDBACK: tl.constexpr,
    pixel: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    total = load(drive, DRIVE, pixel, channel, mask)
    if FEEDBACK is not None:
        total = saturate(total + load(feedback, FEEDBACK, pixel, channel, mask))
    return total

"""The kernels for the float and 8-bit ops of a detector's head."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu import simd
from eas_neuro.backends.cpu.dense import dense
from eas_neuro.backends.cpu.layers import span_for
from eas_neuro.backends.cpu.patches import Grouped, Target, pick, repeat, target
from eas_neuro.backends.cpu.plan import Buffer, Plan, packed
from eas_neuro.backends.cpu.simd import LANES, Vector, convert, get, inlined, load, round_up
from eas_neuro.backends.cpu.tasks import Boxed
from eas_neuro.graph import Conv, Int8Conv

ACTIVATIONS = ("none", "relu", "lrelu", "silu")
_NONE, _RELU, _LEAKY_RELU, _SILU = range(len(ACTIVATIONS))
_BYTE_MAX = 255
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
# The first part has so few bits that its product with an exponent is exact.
_LOG_2 = 0.693359375, math.log(2) - 0.693359375


class _Quantizer(NamedTuple):
    """Dynamic quantization of a whole buffer. Its margins become the zero point."""

    x: NDArray[np.float32]
    y: NDArray
    ranges: NDArray[np.float32]  # for each task, the least and the greatest value
    span: int


class _Finish(NamedTuple):
    """y = activation(scale * unit * (sums - zero point * totals) + bias), or of sums + bias."""

    y: Target
    activation: int
    bias: NDArray[np.float32]
    scale: NDArray[np.float32]
    totals: NDArray[np.int32]  # of each channel's weights
    ranges: NDArray[np.float32]  # empty if the sums are floats


def add_conv(
    plan: Plan, node: Conv, x: Buffer, y: Buffer, only: tuple[Buffer, float] | None
) -> None:
    """Add the stages of a convolution with its activation.

    `only` is a map of one channel and a limit. Pixels at which the map is lower are not computed.
    """
    conv, written, steps = node.connection, target(plan, y, 1), x.layout.shape[0]
    grouped, pitch = Grouped(conv, 1), round_up(written.channels)
    bias = packed(np.resize(conv.bias.astype(np.float32), pitch))
    no_totals, no_ranges = np.empty(0, np.int32), np.empty((0, 2), np.float32)
    finish = _Finish(written, ACTIVATIONS.index(node.activation), bias, bias, no_totals, no_ranges)
    if isinstance(conv, Int8Conv):
        # It has no margins of its own, since those of a pooled buffer must stay zero.
        dtype = np.uint8 if simd.DOTS_BYTES else np.int16
        memory = plan.buffer(replace(x.layout, shape=x.layout.padded, dtype=dtype, margin=(0, 0)))
        scale, totals = (np.resize(a, pitch) for a in (conv.scale, conv.weights.sum((1, 2, 3))))
        ranges = _add_quantizer(plan, x.data, memory.data)
        finish = finish._replace(scale=scale, totals=totals.astype(np.int32), ranges=ranges)
        x = Buffer(replace(x.layout, dtype=dtype), memory.data)
        plan.free(memory)
    span = span_for(plan, written, steps * pitch)
    begin = pick(plan, x, conv.geometry, span, isinstance(conv, Int8Conv))
    if only:
        begin = _pick_at_least, (target(plan, only[0], 1), np.array([only[1]], np.float32), span)
    plan.add(
        len(written.pixels),
        span,
        begin,
        dense(plan, x, grouped, steps, span, pitch, False),
        (_finish, finish),
        repeat(plan, y, 1),
    )


def add_decoder(plan: Plan, strides: Sequence[int], xs: Sequence[Buffer], y: Buffer) -> None:
    calls, rows = [], y.array[0, 0]
    for x, stride in zip(xs, strides, strict=True):
        _, height, width, _ = x.layout.shape
        level, rows = rows[: height * width], rows[height * width :]
        calls.append((_decode, (target(plan, x, 1), width, stride, level)))
    plan.add(1, 1, *calls)


def _add_quantizer(plan: Plan, x: NDArray, y: NDArray) -> NDArray:
    span = round_up(plan.span(len(x), 2))
    work = _Quantizer(x, y, np.empty((math.ceil(len(x) / span), 2), np.float32), span)
    plan.add(len(x), span, (_find_range, work))
    plan.add(len(x), span, (_quantize, work))
    return work.ranges


def _pick_at_least(box: Boxed, memory: Boxed, task: int) -> None:
    (x, least, span), scratch, picked = box[0], memory[0], 0
    for pixel in range(task * span, min((task + 1) * span, len(x.pixels))):
        scratch.picked[picked] = pixel
        picked += x.y[x.pixels[pixel]] >= least[0]
    scratch.counts[0], scratch.counts[1] = picked, 0


def _find_range(box: Boxed, _: Boxed, task: int) -> None:
    """Find a span's least and greatest values. They include 0, so reading past x is harmless."""
    work = box[0]
    low = high = simd.zeros(np.float32, LANES)
    for at in range(task * work.span, min((task + 1) * work.span, len(work.x)), LANES):
        low, high = min(load(work.x, at, LANES), low), max(load(work.x, at, LANES), high)
    least = greatest = np.float32(0)
    for index in range(LANES):
        least, greatest = min(least, simd.lane(low, index)), max(greatest, simd.lane(high, index))
    work.ranges[task, 0], work.ranges[task, 1] = least, greatest


@inlined
def _unit_and_zero_point(ranges: NDArray) -> tuple[np.float32, int]:
    """Choose the quantization of a range of values, as ONNX's DynamicQuantizeLinear does."""
    least = greatest = np.float32(0)
    for task in range(len(ranges)):
        least, greatest = min(least, ranges[task, 0]), max(greatest, ranges[task, 1])
    unit = (greatest - least) / np.float32(_BYTE_MAX) if greatest > least else np.float32(1)
    return unit, int(np.rint(-least / unit))


def _quantize(box: Boxed, _: Boxed, task: int) -> None:
    work = box[0]
    unit, zero_point = _unit_and_zero_point(work.ranges)
    for at in range(task * work.span, min((task + 1) * work.span, len(work.x)), LANES):
        levels = simd.rint(load(work.x, at, LANES) / unit) + zero_point
        simd.store(work.y, at, convert(min(max(levels, 0), _BYTE_MAX), np.int32))


def _finish(box: Boxed, memory: Boxed, _: int) -> None:
    work, scratch = box[0], memory[0]
    (unit, zero_point), y = _unit_and_zero_point(work.ranges), work.y
    for entry in range(scratch.counts[0] * y.steps):
        slot, step = divmod(entry, y.steps)
        at = get(y.pixels, get(scratch.picked, slot)) + step * y.step_apart
        for channel in range(0, y.channels, LANES):
            sums = load(scratch.sums, entry * len(work.bias) + channel, LANES)
            x = simd.reinterpret(sums, np.float32)
            if len(work.ranges):
                sums = sums - load(work.totals, channel, LANES) * zero_point
                x = convert(sums, np.float32) * (load(work.scale, channel, LANES) * unit)
            x = _activate(x + load(work.bias, channel, LANES), work.activation)
            simd.store_first(y.y, at + channel, x, y.channels - channel)


def _decode(box: Boxed, _: Boxed, __: int) -> None:
    x, width, stride, rows = box[0]
    for pixel in range(len(x.pixels)):
        row, column = divmod(pixel, width)
        for first in range(0, x.channels, LANES):
            raw = load(x.y, x.pixels[pixel] + first, LANES)
            channel = load(_LANE_NUMBERS, 0, LANES) + first
            centre = simd.where(channel > 0, raw + row, raw + column)
            box_side = simd.where(channel > 1, _exp(raw), centre) * stride
            y = simd.where(channel > 3, _sigmoid(raw), box_side)
            simd.store_first(rows, pixel * x.channels + first, y, x.channels - first)


@inlined
def _activate(x: Vector, activation: int) -> Vector:
    if activation == _SILU:
        return x * _sigmoid(x)
    if activation == _NONE:
        return x
    return max(x, x * (0.1 if activation == _LEAKY_RELU else 0.0))


@inlined
def _sigmoid(x: Vector) -> Vector:
    return (simd.zeros(np.float32, LANES) + 1) / (_exp(x * -1) + 1)


@inlined
def _exp(x: Vector) -> Vector:
    """Give exp(x) as 2 ** n * exp(rest), by Taylor's series. x is clipped to keep it finite."""
    x = min(max(x, -80), 80)
    n = simd.rint(x * (1 / math.log(2)))
    rest = x - n * _LOG_2[0] - n * _LOG_2[1]
    series = rest * (1 / 720) + 1 / 120
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + coefficient
    return series * simd.reinterpret((convert(n, np.int32) + 127) << 23, np.float32)

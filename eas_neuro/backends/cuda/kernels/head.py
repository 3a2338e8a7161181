"""What a detector's head needs beside its convolutions."""

import triton
import triton.language as tl

from eas_neuro.backends.cuda.kernels.access import (
    clip,
    coordinates,
    entries,
    in_window,
    load,
    round_to_even,
    store,
)


@triton.jit
def find_extremes(
    x: tl.tensor, X: tl.constexpr, y: tl.tensor, Y: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Each program's channel of y gets the least and the greatest of its share of x, and of 0."""
    least = tl.full((BLOCK,), 0, tl.float32)
    most = least
    for turn in range((X.size - 1) // (Y.channels * BLOCK) + 1):
        index = (tl.program_id(0) + turn * Y.channels) * BLOCK + tl.arange(0, BLOCK)
        value = load(x, X, index // X.channels, index % X.channels, index < X.size)
        least, most = tl.minimum(least, value), tl.maximum(most, value)
    at = in_window(y, Y) + tl.program_id(0)
    tl.store(at, tl.min(least, 0))
    tl.store(at + Y.pitch, tl.max(most, 0))


@triton.jit
def quantize(
    x: tl.tensor,
    X: tl.constexpr,
    extremes: tl.tensor,
    EXTREMES: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    scales: tl.tensor,
    SCALES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """ONNX's DynamicQuantizeLinear of a window, less 128. `scales` gets its unit and zero point."""
    at = in_window(extremes, EXTREMES) + tl.arange(0, EXTREMES.channels)
    least, most = tl.min(tl.load(at), 0), tl.max(tl.load(at + EXTREMES.pitch), 0)
    unit = tl.div_rn(tl.where(most == least, 255.0, most - least), 255.0)
    zero = round_to_even(clip(tl.div_rn(-least, unit), 0, 255))
    pixel, channel, mask = entries(Y, BLOCK)
    level = round_to_even(tl.div_rn(load(x, X, pixel, channel, mask), unit)) + zero
    store(y, Y, pixel, channel, mask, clip(level, 0, 255).to(tl.int32) - 128)
    tl.store(in_window(scales, SCALES), unit, tl.program_id(0) == 0)
    tl.store(in_window(scales, SCALES) + 1, zero, tl.program_id(0) == 0)


@triton.jit
def decode_boxes(
    x: tl.tensor,
    X: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    FIRST_ROW: tl.constexpr,
    STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One source of `DecodeBoxes`."""
    pixel, channel, mask = entries(X, BLOCK)
    _, row, column = coordinates(pixel, X)
    value = load(x, X, pixel, channel, mask)
    centre = value + tl.where(channel == 0, column, row).to(tl.float32)
    box = tl.where(channel < 2, centre, tl.exp(value)) * STRIDE
    score = 1 / (tl.exp(-value) + 1)
    store(y, Y, pixel + FIRST_ROW, channel, mask, tl.where(channel < 4, box, score))

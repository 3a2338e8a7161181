"""Convolutions as implicit matrix products, each with what follows it in the same kernel.

A program computes a tile of pixels by output channels. `G` is a `Product`, which also describes
`weights`, `borders` and `constants`.
"""

import triton
import triton.language as tl

from eas_neuro import arithmetic as rule
from eas_neuro.backends.cuda.kernels.access import clip, in_window, load, saturate, store

# The rows of `constants`. The sums of weights come after them.
GAIN, OFFSET, BIAS, CURRENT_BIAS, RESET, THRESHOLD, SUMS = map(tl.constexpr, range(7))

_DECAY_BITS = tl.constexpr(rule.DECAY_BITS)
_INPUT_SHIFT = tl.constexpr(rule.INPUT_SHIFT)
_POTENTIAL_MAX = tl.constexpr(rule.POTENTIAL_MAX)


@triton.jit
def _tile(Y: tl.constexpr, G: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A column of pixels within one step, a row of channels, and their mask."""
    across: tl.constexpr = G.outputs // G.tile_outputs
    pixel = (tl.program_id(0) // across * G.tile_pixels + tl.arange(0, G.tile_pixels))[:, None]
    channel = (tl.program_id(0) % across * G.tile_outputs + tl.arange(0, G.tile_outputs))[None, :]
    return pixel, channel, (pixel < Y.height * Y.width) & (channel < Y.channels)


@triton.jit
def _constant(
    constants: tl.tensor, G: tl.constexpr, row: tl.tensor, channel: tl.tensor
) -> tl.tensor:
    return tl.load(constants + (channel + row * G.outputs))


@triton.jit
def _correlate(
    x: tl.tensor,
    X: tl.constexpr,
    weights: tl.tensor,
    Y: tl.constexpr,
    G: tl.constexpr,
    step: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
) -> tl.tensor:
    """The weights times the stored numbers, with zeros for those that fall in the padding."""
    top = pixel // Y.width * G.row_stride - G.top
    left = pixel % Y.width * G.column_stride - G.left
    corner = ((top + step * X.height) * X.width + left) * X.pitch
    x = in_window(x, X)
    total = tl.full((G.tile_pixels, G.tile_outputs), 0, tl.int32)
    low = total
    if X.format == "float":
        total = total.to(tl.float32)
    else:
        # Casting the loaded spikes instead would send them through registers.
        x = x.to(tl.pointer_type(tl.int8))
    for block in range(G.depth // G.tile_depth):
        index = block * G.tile_depth + tl.arange(0, G.tile_depth)
        tap, plane = index[None, :] // X.channels, index[None, :] % X.channels
        down, across = tap // G.columns, tap % G.columns
        row, column = top + down, left + across
        inside = (row >= 0) & (row < X.height) & (column >= 0) & (column < X.width)
        inside &= down < G.rows
        at = x + (corner + ((down * X.width + across) * X.pitch + plane))
        w = tl.load(weights + (channel * G.depth + index[:, None]))
        values = tl.load(at, inside, 0)
        if X.format == "float":
            # Plain TF32, the default, keeps only 10 bits.
            total = tl.dot(values, w, total, input_precision="tf32x3")
        else:
            total = tl.dot(values, w, total, out_dtype=tl.int32)
        if X.format == "fixed":
            low = tl.dot(tl.load(at + X.plane, inside, 0), w, low, out_dtype=tl.int32)
    if X.format == "fixed":
        total = total * 256 + low
    return total


@triton.jit
def _weight_sums(
    borders: tl.tensor, constants: tl.tensor, G: tl.constexpr, pixel: tl.tensor, channel: tl.tensor
) -> tl.tensor:
    """The correlation with an image of ones. It puts back what was subtracted to fit int8."""
    return _constant(constants, G, tl.load(borders + pixel) + SUMS, channel)


@triton.jit
def _current(
    x: tl.tensor,
    X: tl.constexpr,
    weights: tl.tensor,
    borders: tl.tensor,
    constants: tl.tensor,
    shift: tl.tensor,
    Y: tl.constexpr,
    G: tl.constexpr,
    step: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
) -> tl.tensor:
    """What a `QuantizedConv` gives, if `G.rescales`, and otherwise what `Synapses` give."""
    total = _correlate(x, X, weights, Y, G, step, pixel, channel)
    if X.format == "fixed":
        total += _weight_sums(borders, constants, G, pixel, channel) * 128
    if G.rescales:
        total *= _constant(constants, G, GAIN, channel)
        total = saturate((total + _constant(constants, G, OFFSET, channel)) >> shift)
    else:
        total <<= shift
    return total


@triton.jit
def _decayed(x: tl.tensor, decay: tl.tensor) -> tl.tensor:
    """trunc(x * decay / 4096). With |x| split at 12 bits, no product passes int32."""
    size = tl.abs(x)
    whole = size >> _DECAY_BITS
    size = whole * decay + (((size - (whole << _DECAY_BITS)) * decay) >> _DECAY_BITS)
    return tl.where(x < 0, -size, size)


@triton.jit(do_not_specialize=["shift", "decay", "current_decay"])
def neuron_layer(
    x: tl.tensor,
    X: tl.constexpr,
    earlier: tl.tensor,
    EARLIER: tl.constexpr,
    shortcut: tl.tensor,
    SHORTCUT: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    weights: tl.tensor,
    borders: tl.tensor,
    constants: tl.tensor,
    G: tl.constexpr,
    shift: tl.tensor,
    decay: tl.tensor,
    current_decay: tl.tensor,
    KIND: tl.constexpr,
) -> None:
    """A connection and all steps of its neurons, whose state stays in registers.

    `earlier` holds the currents of the layer's other connections. `shortcut` is added to y.
    `current_decay` is None unless the neurons are current-based.
    """
    pixel, channel, mask = _tile(Y, G)
    area: tl.constexpr = Y.height * Y.width
    if X.steps == 1:
        held = _current(x, X, weights, borders, constants, shift, Y, G, 0, pixel, channel)
    u = tl.full((G.tile_pixels, G.tile_outputs), 0, tl.int32)
    v = u
    for step in range(Y.steps):
        if X.steps == 1:
            drive = held
        else:
            drive = _current(x, X, weights, borders, constants, shift, Y, G, step, pixel, channel)
        if EARLIER is not None:
            drive = drive + load(
                earlier, EARLIER, pixel + step % EARLIER.steps * area, channel, mask
            )
        if current_decay is None:
            drive = (drive + _constant(constants, G, BIAS, channel)) << _INPUT_SHIFT
        else:
            drive = (drive + _constant(constants, G, CURRENT_BIAS, channel)) << _INPUT_SHIFT
            u = _decayed(u, current_decay) + drive
            u = ((u + _POTENTIAL_MAX) & (2 * _POTENTIAL_MAX + 1)) - _POTENTIAL_MAX
            drive = u + (_constant(constants, G, BIAS, channel) << _INPUT_SHIFT)
        threshold = _constant(constants, G, THRESHOLD, channel)
        if KIND == "SoftLIF":
            # Between steps, u and v hold what they will carry into the next.
            u += drive
            v += u - threshold
            spike = v > 0
            reset = _constant(constants, G, RESET, channel) << _INPUT_SHIFT
            u = _decayed(u, decay) - tl.where(spike, reset, 0)
            v = tl.where(spike, 0, -(-v >> _DECAY_BITS))
            result = spike.to(tl.int32)
        else:
            v = clip(_decayed(v, decay) + drive, -_POTENTIAL_MAX, _POTENTIAL_MAX)
            result = v
            if KIND == "HardLIF":
                spike = v > (threshold << _INPUT_SHIFT)
                v = tl.where(spike, 0, v)
                result = spike.to(tl.int32)
        if SHORTCUT is not None:
            result += load(shortcut, SHORTCUT, pixel + step * area, channel, mask)
        store(y, Y, pixel + step * area, channel, mask, result)


@triton.jit(do_not_specialize=["shift"])
def integer_conv(
    x: tl.tensor,
    X: tl.constexpr,
    earlier: tl.tensor,
    EARLIER: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    weights: tl.tensor,
    borders: tl.tensor,
    constants: tl.tensor,
    G: tl.constexpr,
    shift: tl.tensor,
    table: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> None:
    """A connection without neurons, plus `earlier` currents. The grid's third axis is the step."""
    pixel, channel, mask = _tile(Y, G)
    area: tl.constexpr = Y.height * Y.width
    step = tl.program_id(2)
    total = _current(x, X, weights, borders, constants, shift, Y, G, step % X.steps, pixel, channel)
    if EARLIER is not None:
        total += load(earlier, EARLIER, pixel + step % EARLIER.steps * area, channel, mask)
    if ACTIVATION == "relu":
        total = tl.maximum(total, 0)
    elif ACTIVATION != "none":
        total = tl.load(table + (total + 32768)).to(tl.int32)
    store(y, Y, pixel + step * area, channel, mask, total)


@triton.jit
def float_conv(
    x: tl.tensor,
    X: tl.constexpr,
    scales: tl.tensor,
    SCALES: tl.constexpr,
    y: tl.tensor,
    Y: tl.constexpr,
    weights: tl.tensor,
    borders: tl.tensor,
    constants: tl.tensor,
    G: tl.constexpr,
    affine: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> None:
    """A `Conv`. For an `Int8Conv`, x and `scales` are what `quantize` gave.

    `affine` has a gain and an offset for each channel. The grid's third axis is the step.
    """
    pixel, channel, mask = _tile(Y, G)
    step = tl.program_id(2)
    total = _correlate(x, X, weights, Y, G, step, pixel, channel)
    if SCALES is not None:
        unit, zero = tl.load(in_window(scales, SCALES)), tl.load(in_window(scales, SCALES) + 1)
        total += _weight_sums(borders, constants, G, pixel, channel) * (128 - zero.to(tl.int32))
        total = total.to(tl.float32) * (unit * _constant(affine, G, GAIN, channel))
    total += _constant(affine, G, OFFSET, channel)
    if ACTIVATION == "relu":
        total = tl.maximum(total, 0.0)
    elif ACTIVATION == "lrelu":
        total = tl.where(total < 0, total * 0.1, total)
    elif ACTIVATION == "silu":
        total = total / (tl.exp(-total) + 1)
    store(y, Y, pixel + step * (Y.height * Y.width), channel, mask, total)

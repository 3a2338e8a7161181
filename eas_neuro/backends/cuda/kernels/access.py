"""What all kernels share: reading and writing this program's window, and rounding."""

import triton
import triton.language as tl


@triton.jit
def in_window(x: tl.tensor, X: tl.constexpr) -> tl.tensor:
    # A batch can pass 2 ** 31 entries.
    return x + tl.program_id(1).to(tl.int64) * X.stride


@triton.jit
def load(
    x: tl.tensor, X: tl.constexpr, pixel: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """As int32 or float32, and 0 where masked. `pixel` runs through steps, rows and columns."""
    at = in_window(x, X) + (pixel * X.pitch + channel)
    value = tl.load(at, mask, 0)
    if X.format != "float":
        value = value.to(tl.int32)
    if X.format == "fixed":
        value = value * 256 + tl.load(at + X.plane, mask, -128).to(tl.int32) + 128
    return value


@triton.jit
def store(
    y: tl.tensor,
    Y: tl.constexpr,
    pixel: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    value: tl.tensor,
) -> None:
    at = in_window(y, Y) + (pixel * Y.pitch + channel)
    if Y.format == "fixed":
        tl.store(at, (value >> 8).to(tl.int8), mask)
        tl.store(at + Y.plane, ((value & 255) - 128).to(tl.int8), mask)
    else:
        tl.store(at, value.to(y.dtype.element_ty), mask)


@triton.jit
def entries(Y: tl.constexpr, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The pixels, channels and mask of this program's block of entries."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return index // Y.channels, index % Y.channels, index < Y.size


@triton.jit
def coordinates(pixel: tl.tensor, Y: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The step, row and column."""
    return pixel // (Y.height * Y.width), pixel // Y.width % Y.height, pixel % Y.width


@triton.jit
def clip(x: tl.tensor, least: tl.constexpr, most: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.maximum(x, least), most)


@triton.jit
def saturate(x: tl.tensor) -> tl.tensor:
    return clip(x, -32768, 32767)


@triton.jit
def round_to_even(x: tl.tensor) -> tl.tensor:
    """For |x| < 2 ** 22. Around 1.5 * 2 ** 23, float32 holds the whole numbers and no others."""
    return (x + 12582912.0) - 12582912.0

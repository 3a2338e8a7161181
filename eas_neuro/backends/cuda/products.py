"""A convolution as a tiled matrix product, with its weights as the kernels read them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import triton
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from eas_neuro.backends.cuda.kernels.convolution import SUMS
from eas_neuro.backends.cuda.launch import upload
from eas_neuro.backends.cuda.memory import VECTOR, Constants, GpuLayout, GpuView
from eas_neuro.graph import Connection, QuantizedConv

_TILE_OUTPUTS = 64
# From here on, one window has a large tile for about each multiprocessor of a large GPU.
_MANY_OUTPUTS = 128 * _TILE_OUTPUTS * 128


@dataclass(frozen=True)
class Product(Constants):
    """The sizes of a convolution's matrix product, and of its tiles.

    The weights are [outputs, depth], padded with zeros to whole tiles. The depth runs through the
    kernel's `rows` and `columns` and the input's channels. `top` and `left` are the padding.
    """

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    top: int
    left: int
    rescales: bool
    outputs: int
    depth: int
    tile_pixels: int
    tile_outputs: int
    tile_depth: int


class TiledConv:
    """A connection from x to y, laid out for the kernels.

    With few channels, loads would be narrow and tiles mostly empty. So several neighbours in a row
    count as one pixel, which moves no data, and the weights become a band matrix. A grouped
    convolution's weights are filled out with zeros. `others` are read pixel for pixel with y.
    """

    def __init__(
        self,
        connection: Connection,
        x: GpuView,
        y: GpuView,
        *others: GpuView | None,
        device: torch.device,
    ) -> None:
        (row_stride, stride), (top, left) = connection.stride, connection.padding
        gapless = all(v.layout.pitch == v.layout.channels for v in (x, y, *others) if v)
        reads, writes = _groups(x.layout, y.layout, stride) if gapless else (1, 1)
        self._device = device
        self.x = x.grouped(reads)
        self.y = y.grouped(writes)
        self.others = [view and view.grouped(writes) for view in others]
        self._weights = weights = _banded(connection.ungrouped_weights, stride, left, reads, writes)
        outputs, rows, columns, _ = weights.shape
        depth, pixels = weights[0].size, self.y.layout.height * self.y.layout.width
        tile = _tile(pixels, outputs, depth, self.x.layout)
        self.product = Product(
            *(rows, columns, row_stride, stride * writes // reads, top, triton.cdiv(left, reads)),
            isinstance(connection, QuantizedConv),
            outputs + -outputs % tile[1],
            depth + -depth % tile[2],
            *tile,
        )
        self._pixel_tiles = triton.cdiv(pixels, tile[0])
        self.programs = self._pixel_tiles * triton.cdiv(outputs, tile[1])
        self.warps = 8 if tile[0] > 64 else 4

    def arguments(self, constants: dict[int, ArrayLike]) -> tuple[Tensor, Tensor, Tensor, Product]:
        """Upload a kernel's `weights`, `borders` and `constants`, and give them with its `G`."""
        product, weights = self.product, self._weights
        matrix = np.zeros((product.outputs, product.depth), weights.dtype)
        matrix[: len(weights), : weights[0].size] = weights.reshape(len(weights), -1)
        table = self.table(constants, SUMS.value)
        borders = np.zeros(1)
        if self.x.layout.format in ("fixed", "int8"):
            borders, sums = self._weight_sums()
            table = np.vstack([table, np.pad(sums, ((0, 0), (0, product.outputs - len(weights))))])
        dtype = np.int8 if weights.dtype == np.int8 else np.float32
        return (
            upload(matrix, dtype, self._device),
            upload(borders, np.int32, self._device),
            upload(table, np.int32, self._device),
            product,
        )

    def table(self, rows: dict[int, ArrayLike], count: int) -> NDArray:
        """Stack rows into [count, outputs]. Each has one number, or one for each channel."""
        table, outputs = np.zeros((count, self.product.outputs)), len(self._weights)
        for index, row in rows.items():
            table[index, :outputs] = np.resize(row, outputs)
        return table

    def _weight_sums(self) -> tuple[NDArray, NDArray]:
        """Sort the pixels by which taps miss the padding, and sum the weights for each kind."""
        g, x, y = self.product, self.x.layout, self.y.layout
        rows, row_kinds = _taps_inside(y.height, g.rows, g.row_stride, g.top, x.height)
        columns, column_kinds = _taps_inside(y.width, g.columns, g.column_stride, g.left, x.width)
        taps = self._weights.sum(3, dtype=np.int64)
        sums = np.einsum("ar,bc,orc->abo", rows, columns, taps, optimize=True)
        kinds = (row_kinds[:, None] * len(columns) + column_kinds).ravel()
        overhang = self._pixel_tiles * g.tile_pixels - len(kinds)
        return np.pad(kinds, (0, overhang)), sums.reshape(-1, len(taps))


def _groups(x: GpuLayout, y: GpuLayout, stride: int) -> tuple[int, int]:
    """Choose how many pixels of the input count as one, and how many of the output."""
    reads = VECTOR // math.gcd(VECTOR, x.channels)
    writes = reads // math.gcd(reads, stride)
    if x.format == "float" or x.channels >= VECTOR or x.width % reads or y.width % writes:
        return 1, 1
    while writes * y.channels < _TILE_OUTPUTS and y.width % (2 * writes) == 0:
        writes *= 2
    return reads, writes


def _banded(weights: NDArray, stride: int, padding: int, reads: int, writes: int) -> NDArray:
    outputs, rows, columns, channels = weights.shape
    first = -padding % reads
    span = first + (writes - 1) * stride + columns
    band = np.zeros((writes, outputs, rows, span + -span % reads, channels), weights.dtype)
    for pixel in range(writes):
        start = first + pixel * stride
        band[pixel, :, :, start : start + columns] = weights
    return band.reshape(writes * outputs, rows, -1, reads * channels)


def _tile(pixels: int, outputs: int, depth: int, x: GpuLayout) -> tuple[int, int, int]:
    """Choose a tile's pixels, outputs and depth. An int8 product needs at least 16, 16 and 32.

    Three stages of the largest fit the 99 kB of shared memory that every supported GPU has.
    """
    large = pixels * outputs >= _MANY_OUTPUTS and x.format != "float"
    deepest = {"float": 32, "fixed": 64}.get(x.format, 128)
    return (
        min(max(triton.next_power_of_2(pixels), 16), 128 if large else 64),
        min(max(triton.next_power_of_2(outputs), 16), _TILE_OUTPUTS),
        next((n for n in (128, 64) if n <= deepest and -depth % n <= depth // 8), 32),
    )


def _taps_inside(
    outputs: int, kernel: int, stride: int, padding: int, side: int
) -> tuple[NDArray, NDArray]:
    read = np.arange(outputs)[:, None] * stride - padding + np.arange(kernel)
    patterns, kinds = np.unique((read >= 0) & (read < side), axis=0, return_inverse=True)
    return patterns.astype(np.int64), kinds.ravel()

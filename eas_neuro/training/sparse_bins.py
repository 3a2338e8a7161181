"""A window's bins without their zeros, which are small enough to keep and quick to resample."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.jit import compiled

_CELL = np.dtype([("x", np.uint16), ("step", np.uint8), ("channel", np.uint8), ("value", "f4")])
Taps = tuple[NDArray, NDArray]
"""The pixels that each pixel of a line reads, and their weights. Both are [taps, pixels]."""


class SparseBins(NamedTuple):
    """The values of bins [Tm, C, H, W] that are not zero, row by row.

    Attributes:
        shape: The shape of the bins.
        starts: Where each row's cells start, and where the last one's end.
        cells: Each value with its column, its bin and its channel.
    """

    shape: tuple[int, ...]
    starts: NDArray
    cells: NDArray

    @classmethod
    def of(cls, bins: NDArray) -> "SparseBins":
        starts, cells = np.zeros(bins.shape[2] + 1, np.int64), np.empty(bins.size + 1, _CELL)
        _gather(bins, starts, cells)
        return cls(bins.shape, starts, cells[: starts[-1]].view(np.uint64).copy().view(_CELL))

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.cells.nbytes

    def add_to(self, image: NDArray, corner: tuple[int, int], rows: Taps, columns: Taps) -> None:
        """Add the resampled bins to `image` [Tm, H, W, C], from the row and column `corner` on."""
        _scatter(self.starts, self.cells, self.shape[3], *rows, *columns, *corner, image)


@compiled
def _gather(bins: NDArray, starts: NDArray, cells: NDArray) -> None:
    count = 0
    for y in range(bins.shape[2]):
        for step in range(bins.shape[0]):
            for channel in range(bins.shape[1]):
                line = bins[step, channel, y]
                for x in range(len(line)):
                    # Writing every value, and keeping only some, spares a branch that is random.
                    cell = cells[count]
                    cell.x, cell.step, cell.channel, cell.value = x, step, channel, line[x]
                    count += line[x] != 0
        starts[y + 1] = count


@compiled
def _scatter(
    starts: NDArray,
    cells: NDArray,
    width: int,
    rows: NDArray,
    row_weights: NDArray,
    columns: NDArray,
    column_weights: NDArray,
    top: int,
    left: int,
    image: NDArray,
) -> None:
    """Add each cell of the rows that are read to every pixel that reads it."""
    readers, weights, read = _readers(columns, column_weights, width)
    for y in range(rows.shape[1]):
        line = image[:, top + y, left:]
        for tap in range(len(rows)):
            source, weight = rows[tap, y], row_weights[tap, y]
            if weight == 0:
                continue
            for number in range(np.uintp(starts[source]), np.uintp(starts[source + 1])):
                cell = cells[number]
                if read[cell.x]:
                    for at in range(np.uintp(readers.shape[1])):
                        value = weight * weights[cell.x, at] * cell.value
                        line[cell.step, readers[cell.x, at], cell.channel] += value


@compiled
def _readers(indices: NDArray, weights: NDArray, sources: int) -> tuple[NDArray, NDArray, NDArray]:
    """Turn taps around. Give each source's readers, their weights, and how many there are.

    Every source has room for the most readers, since a loop of one length mispredicts no branch.
    """
    read = np.zeros(sources, np.intp)
    for tap, pixel in np.ndindex(weights.shape):
        read[indices[tap, pixel]] += weights[tap, pixel] != 0
    shape = sources, read.max()
    readers, shares = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
    read[:] = 0
    for tap, pixel in np.ndindex(weights.shape):
        if weights[tap, pixel] != 0:
            source = indices[tap, pixel]
            readers[source, read[source] :] = pixel
            shares[source, read[source]] = weights[tap, pixel]
            read[source] += 1
    return readers, shares, read

"""Tables of plain decimal numbers, which most text files are, at several times NumPy's speed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eas_neuro.jit import compiled

_END, _SPACE, _MINUS, _POINT, _ZERO, _NINE = b"\n -.09"
# As many as 64 bits hold.
_MOST_DIGITS = 19
_POWERS = 10.0 ** np.arange(_MOST_DIGITS + 1)


def parse_decimals(
    text: str, separator: str | None, width: int, columns: Sequence[int]
) -> NDArray | None:
    """Parse these columns. Give None unless every line is `width` plain numbers and a line end."""
    data = np.frombuffer(text.encode(), np.uint8)
    if not text.endswith("\n"):
        return None
    table = np.empty((width, np.count_nonzero(data == _END)))
    return table[list(columns)].T if _parse(data, ord(separator or " "), table) else None


@compiled
def _parse(data: NDArray, separator: int, table: NDArray) -> bool:
    """Fill the table. No bounds are checked: the data end in a line end, which no loop passes."""
    # Unsigned, so that Numba does not check each index for its sign.
    one, ten = np.uint64(1), np.uint64(10)
    width, at = len(table), np.uint64(0)
    for row in range(table.shape[1]):
        for column in range(width):
            while data[at] == _SPACE:
                at += one
            sign = 1
            if data[at] == _MINUS:
                sign, at = -1, at + one
            start, whole = at, np.uint64(0)
            while _ZERO <= data[at] <= _NINE:
                whole, at = whole * ten + np.uint64(data[at] - _ZERO), at + one
            if not 0 < at - start <= _MOST_DIGITS:
                return False
            value = float(whole)
            if data[at] == _POINT:
                start = at = at + one
                fraction = np.uint64(0)
                while _ZERO <= data[at] <= _NINE:
                    fraction, at = fraction * ten + np.uint64(data[at] - _ZERO), at + one
                if at - start > _MOST_DIGITS:
                    return False
                value += fraction / _POWERS[at - start]
            if data[at] != (separator if column + 1 < width else _END):
                return False
            table[column, row], at = sign * value, at + one
    return True

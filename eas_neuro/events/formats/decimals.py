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
    """Some columns of lines that each have `width` numbers and a line end, or else None."""
    data = np.frombuffer(text.encode(), np.uint8)
    if not text.endswith("\n"):
        return None
    table = np.empty((width, np.count_nonzero(data == _END)))
    return table[list(columns)].T if _parse(data, ord(separator or " "), table) else None


@compiled
def _digits(data: NDArray, at: int) -> tuple[float, int]:
    value = np.uint64(0)
    while _ZERO <= data[np.uint64(at)] <= _NINE:
        value = value * np.uint64(10) + np.uint64(data[np.uint64(at)] - _ZERO)
        at += 1
    return float(value), at


@compiled
def _parse(data: NDArray, separator: int, table: NDArray) -> bool:
    """No scan passes a line end, and the data end with one."""
    width, at = len(table), 0
    for row in range(table.shape[1]):
        for column in range(width):
            while data[at] == _SPACE:
                at += 1
            negative = data[at] == _MINUS
            start = at + negative
            value, at = _digits(data, start)
            if not 0 < at - start <= _MOST_DIGITS:
                return False
            if data[at] == _POINT:
                start = at + 1
                fraction, at = _digits(data, start)
                if at - start > _MOST_DIGITS:
                    return False
                value += fraction / _POWERS[at - start]
            table[column, row] = -value if negative else value
            if data[at] != (separator if column + 1 < width else _END):
                return False
            at += 1
    return True

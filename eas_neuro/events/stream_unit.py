"""Inferring the unit of time of a live stream or an array, by the rule for files."""

import logging

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.columns import check_numbers
from eas_neuro.events.formats.guessing import UnclearUnitError, infer_unit, shows_microseconds
from eas_neuro.events.formats.reader import CHUNK_EVENTS

log = logging.getLogger(__name__)


def unit_of_array(t: NDArray, x: NDArray, y: NDArray) -> str:
    """The unit that these events would be read in, if they were a file that states none."""
    if not len(t):
        return "us"
    first = np.s_[:CHUNK_EVENTS]
    return _infer(t[first], x[first], y[first], share=min(CHUNK_EVENTS / len(t), 1))


class UnitProbe:
    """Collects a stream's first events until they show the unit of their times.

    Microseconds, which cameras give, usually show within 20 ms. Any other unit is believed only on
    as many events as a file is judged by, or on the whole stream if that is shorter.
    """

    def __init__(self) -> None:
        self._pieces: list[tuple[NDArray, NDArray, NDArray]] = []
        self._count = self._next_look = 0

    def add(self, t: NDArray, x: NDArray, y: NDArray) -> str | None:
        """Take more events. Give the unit, or None while it is in doubt."""
        room = max(CHUNK_EVENTS - self._count, 0)
        self._pieces.append((t[:room].copy(), x[:room].copy(), y[:room].copy()))
        self._count += len(t)
        if self._count >= CHUNK_EVENTS:
            return _infer(*self._columns(), share=0)  # There is no telling how much will follow.
        # Looking at every call would take quadratic time on chunks of one event.
        if self._count <= self._next_look:
            return None
        self._next_look = self._count + self._count // 16
        return "us" if shows_microseconds(*self._columns()) else None

    def finish(self) -> str:
        """The unit of a stream that has ended."""
        return unit_of_array(*self._columns()) if self._count else "us"

    def _columns(self) -> tuple[NDArray, NDArray, NDArray]:
        t, x, y = map(np.concatenate, zip(*self._pieces, strict=True))
        self._pieces = [(t, x, y)]
        return t, x, y


def _infer(t: NDArray, x: NDArray, y: NDArray, share: float) -> str:
    for name, column in zip("txy", (t, x, y), strict=True):
        check_numbers(name, column)
    try:
        unit = infer_unit(t, x, y, share)
    except UnclearUnitError as error:
        raise UserError(
            f"The unit of the events' times is unclear: {error.doubt}. Give time_unit='s', 'ms', "
            "'us' or 'ns'."
        ) from None
    if unit != "us":
        log.warning(f"The events' times are read as {unit}. If that is wrong, give time_unit.")
    return unit

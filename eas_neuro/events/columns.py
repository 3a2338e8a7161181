"""Turning other programs' columns of t, x, y and p into events."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import EVENT
from eas_neuro.limits import MAX_SENSOR_SIDE

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# In microseconds: about 3,000 years, and far from overflowing.
LATEST_TIME = 10**17

_SPELLINGS = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps", "stamp"),
    "x": ("x", "xs", "col", "column"),
    "y": ("y", "ys", "row"),
    "p": ("p", "ps", "pol", "polarity", "polarities", "on"),
}
_UNIT_SPELLINGS = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "milliseconds"),
    "us": ("us", "\u03bcs", "usec", "microseconds"),
    "ns": ("ns", "nsec", "nanoseconds"),
}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def find_columns(names: Iterable[str]) -> dict[str, str]:
    """Which names stand for t, x, y and p, in that order. Any that is missing is left out."""
    names = list(names)
    found = {}
    for field, spellings in _SPELLINGS.items():
        exact = [name for name in names if name.casefold() in spellings]
        loose = [name for name in names if set(_words(name)) & set(spellings)]
        if len(candidates := exact or loose) == 1:
            found[field] = candidates[0]
    return found


def unit_in_name(name: str) -> str | None:
    """The unit that a name such as "t_us" or "time [s]" states."""
    words = set(_words(name))
    return next((unit for unit, forms in _UNIT_SPELLINGS.items() if words & set(forms)), None)


def to_events(t: NDArray, x: NDArray, y: NDArray, p: NDArray, unit: str = "us") -> NDArray:
    """Pack columns of any numeric type, refusing every value that would not survive it."""
    events = np.empty(len(t), EVENT)
    if len(t):
        side = MAX_SENSOR_SIDE - 1
        events["t"] = _microseconds(t, unit)
        events["x"], events["y"] = _whole("x", x, 0, side), _whole("y", y, 0, side)
        events["p"] = _whole("polarity", p, -1, 1) > 0
    return events


def copy_events(source: NDArray | Mapping[str, Any]) -> NDArray:
    """Convert a structured array, as tonic and faery give, or a dict of columns."""
    names = source if isinstance(source, Mapping) else np.asarray(source).dtype.names or ()
    found = find_columns(names)
    if len(found) < len(_SPELLINGS):
        raise UserError(f"Events need the fields t, x, y and p, not {', '.join(names) or 'none'}.")
    t, x, y, p = (np.asarray(source[name]).reshape(-1) for name in found.values())
    if not len(t) == len(x) == len(y) == len(p):
        raise UserError("The columns t, x, y and p differ in length.")
    if t.dtype.kind == "f" and (t != np.rint(t)).any():
        raise UserError("Times must be whole microseconds. Multiply seconds by 1e6, and round.")
    return to_events(t, x, y, p)


def _check_range(name: str, values: NDArray, lowest: int, highest: int) -> None:
    if values.dtype.kind not in "biuf":
        raise UserError(f"{name} holds {values.dtype} values, not numbers.")
    for value in (values.min().item(), values.max().item()):
        if not lowest <= value <= highest:
            raise UserError(f"{name} must be from {lowest} to {highest}, not {value}.")


def _whole(name: str, values: NDArray, lowest: int, highest: int) -> NDArray:
    _check_range(name, values, lowest, highest)
    if values.dtype.kind == "f" and (broken := values != np.rint(values)).any():
        raise UserError(f"{name} must be a whole number, not {values[broken][0]}.")
    return values


def _microseconds(t: NDArray, unit: str) -> NDArray:
    latest = min(LATEST_TIME * 1000 // NANOSECONDS[unit], 2**62)
    _check_range(f"A time in {unit}", t, -latest, latest)
    if t.dtype.kind == "f":
        return np.rint(t.astype(np.float64) * (NANOSECONDS[unit] / 1000))
    t = t.astype(np.int64, copy=False)
    return (t + 500) // 1000 if unit == "ns" else t * (NANOSECONDS[unit] // 1000)

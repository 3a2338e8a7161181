"""Turning other programs' columns of t, x, y and p into events."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError, unknown
from eas_neuro.events.arrays import EVENT

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# In microseconds: about 3,000 years, and far from overflowing.
LATEST_TIME = 10**17
# Stands for any coordinate that no sensor has.
_NOWHERE = 0xFFFF

_SPELLINGS = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps", "stamp"),
    "x": ("x", "xs", "col", "column"),
    "y": ("y", "ys", "row"),
    "p": ("p", "ps", "pol", "polarity", "polarities", "on"),
}
_UNIT_SPELLINGS = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "millisecond", "milliseconds"),
    "us": ("us", "\u03bcs", "usec", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanosecond", "nanoseconds"),
}


def words(name: str) -> set[str]:
    """The words of a name, in lower case."""
    return set(re.findall(r"[^\W_]+", name.casefold()))


def find_columns(names: Iterable[str]) -> dict[str, str]:
    """Which names stand for t, x, y and p, in that order. Any that is missing is left out."""
    names = list(names)
    found = {}
    for field, spellings in _SPELLINGS.items():
        exact = [name for name in names if name.casefold() in spellings]
        loose = [name for name in names if words(name) & set(spellings)]
        if len(candidates := exact or loose) == 1:
            found[field] = candidates[0]
    return found


def unit_in_name(name: str) -> str | None:
    """The unit that a name such as "t_us", "time [s]" or "1e-6 s" states."""
    text = re.sub(r"(milli|micro|nano)[\W_]+", r"\1", name.casefold())
    unit = next((unit for unit, forms in _UNIT_SPELLINGS.items() if words(text) & set(forms)), None)
    if not unit:
        return None
    forms = "|".join(_UNIT_SPELLINGS[unit])
    if not (factor := re.search(rf"(?<!\w)(\d+(\.\d+)?(e-?\d+)?) +({forms})\b", text)):
        return unit
    for other, nanoseconds in NANOSECONDS.items():
        if math.isclose(float(factor[1]) * NANOSECONDS[unit], nanoseconds):
            return other
    raise UserError(f"Its times count in '{name.strip():.40}'. Convert them to s, ms, us or ns.")


def parse_unit(unit: str | None) -> str | None:
    """Check a unit of time that the user gave."""
    if unit and unit.lower() not in NANOSECONDS:
        raise unknown("time unit", unit, NANOSECONDS)
    return unit.lower() if unit else None


def to_events(t: NDArray, x: NDArray, y: NDArray, p: NDArray, unit: str = "us") -> NDArray:
    """Pack columns of any numeric type. Fractional pixels are rounded."""
    events = np.empty(len(t), EVENT)
    if len(t):
        events["t"] = to_microseconds(t, unit)
        events["x"], events["y"] = _pixels("x", x), _pixels("y", y)
        _check_range("polarity", p, -1, 1)
        if p.dtype.kind == "f" and (broken := p != np.rint(p)).any():
            raise UserError(f"polarity must be a whole number, not {p[broken][0]}.")
        events["p"] = p > 0
    return events


def copy_events(source: NDArray | Mapping[str, Any], unit: str | None = None) -> NDArray:
    """Convert a structured array, as tonic and faery give, or a dict of columns."""
    (t, x, y, p), unit = event_columns(source, unit)
    return to_events(t, x, y, p, unit or "us")


def event_columns(
    source: NDArray | Mapping[str, Any], unit: str | None
) -> tuple[list[NDArray], str | None]:
    """The columns t, x, y and p, and their unit of time if it is given or is in the name of t."""
    names = source if isinstance(source, Mapping) else np.asarray(source).dtype.names or ()
    found = find_columns(names)
    if len(found) < len(_SPELLINGS):
        raise UserError(f"Events need the fields t, x, y and p, not {', '.join(names) or 'none'}.")
    t, x, y, p = columns = [np.asarray(source[name]).reshape(-1) for name in found.values()]
    if not len(t) == len(x) == len(y) == len(p):
        raise UserError("The columns t, x, y and p differ in length.")
    unit = unit or unit_in_name(found["t"])
    if not unit and t.dtype.kind == "f" and (t != np.rint(t)).any():
        raise UserError("Times must be whole microseconds, unless time_unit says what they are.")
    return columns, unit


def to_microseconds(t: NDArray, unit: str) -> NDArray:
    """Check times in this unit, and round them to microseconds."""
    latest = min(LATEST_TIME * 1000 // NANOSECONDS[unit], 2**62)
    _check_range(f"A time in {unit}", t, -latest, latest)
    if t.dtype.kind == "f":
        return np.rint(t.astype(np.float64, copy=False) * (NANOSECONDS[unit] / 1000))
    if unit == "us":
        return t
    t = t.astype(np.int64, copy=False)
    return (t + 500) // 1000 if unit == "ns" else t * (NANOSECONDS[unit] // 1000)


def check_numbers(name: str, values: NDArray) -> None:
    if values.dtype.kind not in "biuf":
        raise UserError(f"{name} holds {values.dtype} values, not numbers.")


def _check_range(name: str, values: NDArray, lowest: int, highest: int) -> None:
    check_numbers(name, values)
    for value in (values.min().item(), values.max().item()):
        if not lowest <= value <= highest:
            raise UserError(f"{name} must be from {lowest} to {highest}, not {value}.")


def _pixels(name: str, values: NDArray) -> NDArray:
    check_numbers(name, values)
    if np.can_cast(values.dtype, np.uint16):
        return values
    values = np.rint(values) if values.dtype.kind == "f" else values
    if values.min() >= 0 and values.max().item() <= _NOWHERE:
        return values
    wide = values.astype(np.float64)
    return np.where((wide >= 0) & (wide <= _NOWHERE), wide, _NOWHERE)

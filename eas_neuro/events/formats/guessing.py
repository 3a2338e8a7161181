"""What a table of events leaves unsaid: the order of its columns, and its unit of time."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.columns import to_events, unit_in_name

log = logging.getLogger(__name__)

# As the Event Camera Dataset, tonic and Metavision write them, then one that is rarer.
_ORDERS = ("txyp", "xytp", "xypt", "tpxy")
# The years 2001 to 2096 on the Unix clock.
_EPOCH_SECONDS = (1e9, 4e9)
_MOST_EVENTS_A_MICROSECOND = 100


def guess_order(rows: NDArray, known: Mapping[str, int]) -> list[int]:
    """Which of four columns are t, x, y and p, given the first rows and any that are named."""
    orders = [[order.index(field) for field in "txyp"] for order in _ORDERS]
    orders = [o for o in orders if all(o["txyp".index(f)] == at for f, at in known.items())]
    possible = [order for order in orders if _could_be(rows[:, order])]
    if orders and not possible:
        # Reading it in the usual order names the value that is wrong.
        return orders[0]
    times = rows.T.astype(np.float64)
    rising = [o for o in possible if np.count_nonzero(np.diff(times[o[0]]) < 0) <= len(rows) // 5]
    if not rising and len(possible) != 1:
        raise UserError("It is unclear which column is which. Name them t, x, y and p.")
    return max(rising or possible, key=lambda order: np.ptp(times[order[0]]))


def _could_be(rows: NDArray) -> bool:
    t, x, y, p = rows.T
    try:
        to_events(t, x, y, p, "ns")
    except UserError:
        return False
    return True


def choose_unit(path: Path, given: str | None, column: str, times: NDArray) -> str:
    """The unit that was given, else the one in the column's name, else that of the first times."""
    if times.dtype.kind not in "iuf" or not len(times) or not np.isfinite(times).all():
        return "us"  # Reading them says what is wrong.
    if not (unit := given or unit_in_name(column)):
        unit = _guess_unit(times)
        log.info(f"{path.name}: times are read as {unit}. If that is wrong, give --time-unit.")
    if unit in ("us", "ns") and times.max() < 1000 and len(parts := times[times % 1 != 0]):
        raise UserError(
            f"A time of {parts[0]:g} {unit} is finer than any camera's. Remove any separator of "
            "thousands, or give another --time-unit."
        )
    return unit


def _guess_unit(times: NDArray) -> str:
    precision = np.finfo(times.dtype).eps if times.dtype.kind == "f" else 0.0
    times = times.astype(np.float64)
    first, span = abs(times[0]), np.ptp(times)
    low, high = _EPOCH_SECONDS
    for unit, ticks in (("ns", 1e9), ("us", 1e6)):
        if low * ticks <= first < high * ticks:
            return unit
    if (times == np.rint(times)).all():
        if len(times) < 1000 or len(times) <= _MOST_EVENTS_A_MICROSECOND * (span + 1):
            return "us"
        doubt = f"{len(times):,} events within {span + 1:g} microseconds would be too many"
    else:
        for unit, ticks in (("ms", 1e3), ("s", 1)):
            if low * ticks <= first < high * ticks:
                return unit
        # Cameras count microseconds, so only seconds have more than three decimals.
        thousandths = times * 1000
        if (abs(thousandths - np.rint(thousandths)) > 2 * precision * abs(thousandths)).any():
            return "s"
        doubt = f"{times[times != np.rint(times)][0]:.12g} could be seconds or milliseconds"
    raise UserError(f"The unit of its times is unclear: {doubt}. Give --time-unit s, ms, us or ns.")

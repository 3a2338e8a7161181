"""What a table of events leaves unsaid: the order of its columns, and its unit of time."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.columns import NANOSECONDS, check_numbers
from eas_neuro.limits import MAX_SENSOR_SIDE

log = logging.getLogger(__name__)

# As the Event Camera Dataset, tonic and Metavision write them, then one that is rarer.
_ORDERS = ("txyp", "xytp", "xypt", "tpxy")
# The years 2001 to 2096 on the Unix clock.
_EPOCH_SECONDS = (1e9, 4e9)
# Events a pixel a second. Real recordings run from about 0.1, when still, to about 50.
_USUAL_RATES, _POSSIBLE_RATES = (0.01, 300), (0.001, 1000)
# Only simulators and exports have a clock of a millisecond or more, and never for a still scene.
_COARSE_S, _COARSEST_S, _LEAST_COARSE_RATE = 0.0005, 0.05, 0.1
# Nor has a camera a clock finer than a microsecond, so that gets no benefit of the doubt.
_MOST_FINE_RATE = 100
# Fewer events than this say nothing about their rate.
_ENOUGH_EVENTS = 1000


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
    check_numbers("Its table", rows)
    pixels = (rows[:, 1:3] > -1) & (rows[:, 1:3] < MAX_SENSOR_SIDE)
    return pixels.mean() >= 0.9 and bool(np.isin(rows[:, 3], (-1, 0, 1)).all())


def choose_unit(path: Path, stated: str | None, t: NDArray, x: NDArray, y: NDArray) -> str:
    """The unit of a table's times, given its first events.

    It is the stated one, else the usual one if the events are likely under it, else the only one
    under which they are possible.
    """
    for name, column in zip("txy", (t, x, y), strict=True):
        check_numbers(name, column)
    if not len(t) or not (abs(t) < 2**63).all():
        return "us"  # Reading them says what is wrong.
    pixels = np.nan_to_num(np.stack([x, y]).astype(np.float64)).clip(0, MAX_SENSOR_SIDE)
    if pixels.max() <= 1 and (pixels % 1).any():
        raise UserError("Its x and y run from 0 to 1. Multiply them by the sensor's size.")
    if not (unit := stated):
        area = np.prod(np.maximum(np.quantile(pixels, 0.99, axis=1), 32))
        unit = _infer_unit(t, float(area))
        log.info(f"{path.name}: times are read as {unit}. If that is wrong, give --time-unit.")
    if unit in ("us", "ns") and t.max() < 1000 and not _multiples(t, 1):
        raise UserError(
            f"A time of {t[np.argmax(t % 1)]:g} {unit} is finer than any camera's. Remove any "
            "separator of thousands, or give another --time-unit."
        )
    return unit


def _multiples(t: NDArray, step: float) -> bool:
    """Whether the times are whole steps, but for the error of having been computed in floats."""
    if t.dtype.kind != "f":
        return True
    steps = t.astype(np.float64) / step
    return bool(
        (abs(steps - np.rint(steps)) <= 1e-6 + 2 * np.finfo(t.dtype).eps * abs(steps)).all()
    )


def _infer_unit(t: NDArray, pixels: float) -> str:
    times = np.sort(t.astype(np.float64))
    seconds = {unit: nanoseconds / 1e9 for unit, nanoseconds in NANOSECONDS.items()}
    middle, (low, high) = abs(times[len(times) // 2]), _EPOCH_SECONDS
    unix = next((unit for unit in seconds if low <= middle * seconds[unit] < high), None)
    if unix in ("us", "ns"):
        return unix
    # Whole numbers of ten digits are more often half an hour of microseconds than Unix seconds.
    whole = _multiples(t, 1)
    usual = unix if unix and (unix != "s" or not whole or t.dtype == np.float32) else None
    # Cameras count microseconds, so only seconds have more than three decimals.
    usual = usual or ("us" if whole else None if _multiples(t, 0.001) else "s")

    # The median part's length, so that neither a stray time nor a silence counts.
    marks = times[np.linspace(0, len(times) - 1, 17).astype(int)]
    span = 16 * np.median(np.diff(marks)) or marks[-2] - marks[1]
    if len(times) < _ENOUGH_EVENTS or not span:
        if usual:
            return usual
        example = f"{times[np.argmax(times % 1)]:.12g}"
        raise _unclear(
            f"{example} could have a separator of thousands, or be seconds or milliseconds"
        )
    steps = np.diff(times)
    # The clock's resolution shows only where events share a time.
    resolution = steps[steps > 0].min() if (steps == 0).mean() > 0.01 else 0
    rates = {unit: len(times) / (span * seconds[unit] * pixels) for unit in seconds}

    def fits(unit: str, least: float, most: float) -> bool:
        if unit != unix and resolution * seconds[unit] >= _COARSE_S:
            least = _LEAST_COARSE_RATE if resolution * seconds[unit] <= _COARSEST_S else np.inf
        if unit in ("us", "ns") and not whole:
            most = _MOST_FINE_RATE
        return least <= rates[unit] <= most

    if usual and fits(usual, *_USUAL_RATES):
        return usual
    possible = [unit for unit in seconds if fits(unit, *_POSSIBLE_RATES)]
    if possible == [usual]:
        return possible[0]
    # Whole numbers that no camera's clock would give in ns may be a few events in microseconds.
    doubtful = possible == ["ns"] and (steps % 1000).any()
    if len(possible) == 1 and fits(possible[0], *_USUAL_RATES) and not doubtful:
        return possible[0]
    readings = (f"{rates[unit]:.2g} in {unit}" for unit in (possible if possible[1:] else seconds))
    raise _unclear(f"a pixel's events a second would be {', or '.join(readings)}")


def _unclear(doubt: str) -> UserError:
    return UserError(
        f"The unit of its times is unclear: {doubt}. Give --time-unit s, ms, us or ns."
    )

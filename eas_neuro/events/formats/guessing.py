"""Inferring the order of a table's columns and its unit of time, where it states neither."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.columns import NANOSECONDS, check_numbers
from eas_neuro.events.notices import notify
from eas_neuro.limits import MAX_SENSOR_SIDE

# As the Event Camera Dataset, tonic and Metavision write them, then one that is rarer.
_ORDERS = ("txyp", "xytp", "xypt", "tpxy")
_SECONDS = {unit: nanoseconds / 1e9 for unit, nanoseconds in NANOSECONDS.items()}
# The years 2001 to 2096 on the Unix clock.
_EPOCH_SECONDS = (1e9, 4e9)
# Events a pixel a second. Real recordings run from about 0.1, when still, to about 50.
_USUAL_RATES, _POSSIBLE_RATES = (0.01, 300), (0.001, 1000)
# Only simulators and exports have a clock of a millisecond or more, and never for a still scene.
_COARSE_S, _COARSEST_S, _LEAST_COARSE_RATE = 0.0005, 0.05, 0.1
# Nor has a camera a clock finer than a microsecond, so that gets no benefit of the doubt.
_MOST_FINE_RATE = 100
# A quieter table may be a busy one in a finer unit, unless its events come in a camera's bursts.
_QUIET_RATE, _BURST_STEP_S, _BURST_SHARE = 0.05, 1.5e-6, 0.1
# Few recordings are shorter than the first, and none of use is shorter than the second.
_SHORT_S, _SHORTEST_S = 0.02, 0.005
# In pixels. Anything smaller is a crop, which may be busy all over.
_SMALLEST_SENSOR = 128 * 128
# A few events can cast doubt on the usual unit, but it takes many to choose another.
_FEW_EVENTS, _MANY_EVENTS, _SMALL_TABLE = 50, 1000, 5000


class UnclearUnitError(UserError):
    """Times that fit no unit well, or several. `doubt` says why."""

    def __init__(self, doubt: str) -> None:
        super().__init__(doubt)
        self.doubt = doubt

    def __str__(self) -> str:
        return f"The unit of its times is unclear: {self.doubt}. Give --time-unit s, ms, us or ns."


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


def choose_unit(
    name: str, stated: str | None, t: NDArray, x: NDArray, y: NDArray, share: float
) -> str:
    """The unit of a table's times, given its first events, which are about this `share` of all.

    It is the stated one, else the usual one if the events are likely under it, else the only one
    under which they are possible.
    """
    for field, column in zip("txy", (t, x, y), strict=True):
        check_numbers(field, column)
    if not len(t) or not (abs(t) < 2**63).all():
        return "us"  # Reading them says what is wrong.
    pixels = _pixels(x, y)
    if pixels.max() <= 1 and (pixels % 1).any():
        raise UserError("Its x and y run from 0 to 1. Multiply them by the sensor's size.")
    if not (unit := stated):
        unit = infer_unit(t, x, y, share)
        notify(name, f"times are read as {unit}. If that is wrong, give --time-unit.")
    if unit in ("us", "ns") and t.max() < 1000 and not _multiples(t, 1):
        raise UserError(
            f"A time of {t[np.argmax(t % 1)]:g} {unit} is finer than any camera's. Remove any "
            "separator of thousands, or give another --time-unit."
        )
    return unit


def shows_microseconds(t: NDArray, x: NDArray, y: NDArray) -> bool:
    """Whether the first few events of a stream leave no doubt that its times are microseconds."""
    if not len(t):
        return False
    times = np.sort(t.astype(np.float64))
    if _unix_unit(times, t) == "us":
        return True
    # A camera's nanoseconds step by whole thousands, so it takes more events to rule those out.
    needed = _FEW_EVENTS if (np.diff(times) % 1000).any() else _MANY_EVENTS
    if len(t) < needed or _span(times) * _SECONDS["us"] < _SHORT_S:
        return False
    try:
        return infer_unit(t, x, y, share=0) == "us"
    except UnclearUnitError:
        return False


def _pixels(x: NDArray, y: NDArray) -> NDArray:
    return np.nan_to_num(np.stack([x, y]).astype(np.float64)).clip(0, MAX_SENSOR_SIDE)


def _unix_unit(times: NDArray, stored: NDArray) -> str | None:
    """The unit in which these sorted times are on the Unix clock, if there is one."""
    middle, (low, high) = abs(times[len(times) // 2]), _EPOCH_SECONDS
    unix = next((unit for unit in _SECONDS if low <= middle * _SECONDS[unit] < high), None)
    # Whole numbers of ten digits are more often half an hour of microseconds than Unix seconds.
    return None if unix == "s" and stored.dtype != np.float32 and _multiples(stored, 1) else unix


def _span(times: NDArray) -> float:
    """How long sorted times last, going by their median part: no stray time or silence counts."""
    marks = times[np.linspace(0, len(times) - 1, 17).astype(int)]
    return 16 * np.median(np.diff(marks)) or marks[-2] - marks[1]


def _multiples(t: NDArray, step: float) -> bool:
    """Whether the times are whole steps, but for the error of having been computed in floats."""
    if t.dtype.kind != "f":
        return True
    steps = t.astype(np.float64) / step
    return bool(
        (abs(steps - np.rint(steps)) <= 1e-6 + 2 * np.finfo(t.dtype).eps * abs(steps)).all()
    )


def infer_unit(t: NDArray, x: NDArray, y: NDArray, share: float) -> str:
    """The unit that makes sense of these first events, which are about this `share` of all."""
    times, whole = np.sort(t.astype(np.float64)), _multiples(t, 1)
    unix = _unix_unit(times, t)
    # Thirteen digits may also be half an hour of nanoseconds.
    if unix and (unix != "ms" or len(times) < _MANY_EVENTS):
        return unix
    # Cameras count microseconds, so only seconds have more than three decimals.
    usual = unix or ("us" if whole else None if _multiples(t, 0.001) else "s")

    span = _span(times)
    if len(times) < (_FEW_EVENTS if usual else _MANY_EVENTS) or not span:
        if usual:
            return usual
        example = f"{times[np.argmax(times % 1)]:.12g}"
        raise UnclearUnitError(
            f"{example} could have a separator of thousands, or be seconds or milliseconds"
        )
    steps = np.diff(times)
    # The clock's resolution shows only where events share a time.
    resolution = steps[steps > 0].min() if (steps == 0).mean() > 0.01 else 0
    pixels = np.prod(np.maximum(np.quantile(_pixels(x, y), 0.99, axis=1), 32))
    rates = {unit: len(times) / (span * _SECONDS[unit] * pixels) for unit in _SECONDS}

    def fits(unit: str, least: float, most: float) -> bool:
        if unit != unix and resolution * _SECONDS[unit] >= _COARSE_S:
            least = _LEAST_COARSE_RATE if resolution * _SECONDS[unit] <= _COARSEST_S else np.inf
        if unit in ("us", "ns") and not whole:
            most = _MOST_FINE_RATE
        return least <= rates[unit] <= most

    def is_brief(unit: str, ticks: float) -> bool:
        return len(times) < _SMALL_TABLE and ticks * _SECONDS[unit] < _SHORTEST_S

    least, most = _USUAL_RATES
    if usual and usual != unix:
        # Sparse events are believed where a finer unit would leave them no length. But steps of a
        # millisecond are how a camera's clock looks when it is read a thousand times too slow.
        short = span * _SECONDS[usual] / 1000 < _SHORT_S * share
        slowed = round(resolution * _SECONDS[usual] * 1000) == 1
        if short and rates[usual] < _QUIET_RATE and not slowed:
            return usual
        if (steps * _SECONDS[usual] < _BURST_STEP_S).mean() < _BURST_SHARE:
            least = _QUIET_RATE
    possible = [unit for unit in _SECONDS if fits(unit, *_POSSIBLE_RATES)]
    # Milliseconds from zero would be over in a moment as microseconds. Even steps are made up.
    hasty = usual == "us" and is_brief("us", times[-1]) and np.ptp(steps)
    # A calm scene in milliseconds looks frantic. Part of a sensor may be that busy, but not all.
    extent = np.prod(_pixels(x, y).max(axis=1) + 1)
    frantic = extent >= _SMALLEST_SENSOR and rates["ms"] * pixels / extent >= _LEAST_COARSE_RATE
    if (hasty and rates["ms"] >= _USUAL_RATES[0]) or (usual == "us" and resolution and frantic):
        possible = sorted({"ms", *possible})
    elif usual == "us" and resolution == 1000 and rates["ns"] <= _USUAL_RATES[1]:
        possible = sorted({"ns", *possible})  # Or a busy camera, with its clock in nanoseconds.
    elif usual and (fits(usual, least, most) or possible == [usual]):
        return usual
    if len(possible) == 1 and len(times) >= _MANY_EVENTS:
        (unit,) = possible
        # Whole numbers that no camera's clock would give in ns may be a few events in microseconds.
        stepped = unit != "ns" or not (steps % 1000).any()
        if stepped and fits(unit, *_USUAL_RATES) and not is_brief(unit, span):
            return unit
    readings = (f"{rates[unit]:.2g} in {unit}" for unit in (possible if possible[1:] else _SECONDS))
    raise UnclearUnitError(f"a pixel's events per second would be {', or '.join(readings)}")

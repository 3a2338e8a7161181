"""NIR's neurons, whose equations are continuous, in discrete time.

A file holds no time step, and each library converts its time constants in its own way.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import nir
import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.frontends.network_file import NetworkFile

log = logging.getLogger(__name__)

LEAKY = (nir.LIF, nir.LI)
NEURONS = (nir.IF, nir.I, *LEAKY)


@dataclass(frozen=True)
class TimeStep:
    """`dt` is in the unit of the file's time constants. A leak is `exact`, or by forward Euler."""

    dt: float
    exact: bool = False

    def __str__(self) -> str:
        return f"dt={self.dt:g}, with a decay of {'exp(-dt/tau)' if self.exact else '1 - dt/tau'}"


LIBRARIES = {
    "snntorch": TimeStep(1e-4),
    # Norse 1.1 steps by 1 ms, and multiplies the time constants that it writes by that step.
    "norse": TimeStep(1e-3 * 1e-3),
    "sinabs": TimeStep(1, exact=True),
}
_SUBTRACTING = ("snntorch", "sinabs")


def time_step(file: NetworkFile, nodes: Iterable[Any], stated: Any) -> TimeStep | None:
    """The user's, or else the file's. A network that needs none gets none."""
    timed = [node for node in nodes if isinstance(node, NEURONS) and not _adds_input(node)]
    if (given := file.given.get("dt", stated)) is not None:
        step, reason = _parsed(given), "as given" if "dt" in file.given else "as it states"
    elif not timed:
        return None
    elif all(map(_from_snntorch, timed)):
        step, reason = LIBRARIES["snntorch"], "since its tau / r is snnTorch's step"
    else:
        advice = f" Give that as dt, or name the library that wrote it: {', '.join(LIBRARIES)}."
        raise file.missing("the time step of its neurons", "dt=SECONDS", advice)
    if timed:
        log.info(f"Reading {file.path.name} at {step}, {reason}.")
    if "reset" not in file.given and any(step is LIBRARIES[name] for name in _SUBTRACTING):
        log.warning(
            f"{file.path.name} resets to zero, as a NIR file says even where its library "
            "subtracted the threshold, which is that library's default. State which with "
            "--set reset=soft or --set reset=hard."
        )
    return step


def discretized(node: Any, step: TimeStep | None) -> tuple[NDArray, NDArray]:
    """The decay and the gain of v = decay * v + gain * x."""
    r = np.asarray(node.r, np.float64)
    if _adds_input(node):
        return np.ones(1), r
    assert step
    if not isinstance(node, LEAKY):
        return np.ones(1), r * step.dt
    tau = np.asarray(node.tau, np.float64)
    with np.errstate(all="ignore"):
        leak = -np.expm1(-step.dt / tau) if step.exact else step.dt / tau
        # snnTorch writes a beta of 1 as an infinite tau and r.
        gain = np.where(np.isposinf(tau) & np.isposinf(r), 1, r * leak)
    # A time constant of one step comes back from float32 a little short.
    return np.where(np.isclose(leak, 1, rtol=1e-6), 0, 1 - leak), gain


def _adds_input(node: Any) -> bool:
    """All three libraries write v = v + x as an r of 1, whatever their step."""
    return not isinstance(node, LEAKY) and bool(np.all(node.r == 1))


def _from_snntorch(node: Any) -> bool:
    """The others write an r of 1, with which this tau would be chance."""
    if not isinstance(node, nir.LIF) or np.all(node.r == 1):
        return False
    return np.allclose(node.tau, node.r * LIBRARIES["snntorch"].dt, rtol=1e-5, atol=0)


def _parsed(value: Any) -> TimeStep:
    if step := LIBRARIES.get(str(value).lower()):
        return step
    try:
        if 0 < float(value) < math.inf:
            return TimeStep(float(value))
    except (TypeError, ValueError):
        pass
    raise UserError(f"dt is a positive number or one of {', '.join(LIBRARIES)}, not {value}.")

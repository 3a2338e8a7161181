"""The number formats of an integer graph. The equations that use them are its ops' docstrings."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Activation = Literal["none", "relu", "lrelu", "silu"]

# Fixed-point activations are Q8.8, and saturate.
FRACTION_BITS = 8
ONE = 1 << FRACTION_BITS
REAL_MIN, REAL_MAX = -(1 << 15), (1 << 15) - 1
ACCUMULATOR_MAX = (1 << 31) - 1

# Decays and gates are in 1/4096ths.
DECAY_BITS = 12
DECAY_ONE = 1 << DECAY_BITS

MIN_WEIGHT_BITS, WEIGHT_BITS = 2, 8

# A neuron shifts its input left, and its 24-bit potential saturates.
INPUT_SHIFT = 6
POTENTIAL_MAX = (1 << 23) - 1


def to_fixed(real: ArrayLike) -> NDArray[np.int16]:
    """Round to the nearest 1/256th, ties to even, and saturate."""
    return np.clip(np.rint(np.multiply(real, ONE)), REAL_MIN, REAL_MAX).astype(np.int16)


def membrane_bound(drive: ArrayLike, reset: ArrayLike, decay: int, steps: int) -> NDArray:
    """A bound on a soft reset's |u| over a window and one more step, if |x + bias| <= `drive`."""
    decays, reset = (decay / DECAY_ONE) ** np.arange(steps), np.asarray(reset, np.float64)
    return ((np.asarray(drive) + reset) * decays.sum() + reset) * (1 << INPUT_SHIFT)


def build_up(steps: int, decay: float, current_decay: float = 0.0) -> float:
    """The potential that a steady input of 1 builds up in so many steps. Decays are fractions."""
    currents = np.cumsum(current_decay ** np.arange(steps))
    return float(currents[::-1] @ decay ** np.arange(steps))


@cache
def activation_table(name: Activation) -> NDArray[np.int16]:
    """The activation of every Q8.8 value, indexed by `x - REAL_MIN`."""
    x = _every_real()
    slope = {"none": 1.0, "relu": x > 0, "lrelu": np.where(x > 0, 1, 0.1), "silu": _sigmoid(x)}
    return to_fixed(x * np.asarray(slope[name]))


@cache
def gate_table() -> NDArray[np.int16]:
    """The sigmoid of every Q8.8 value in 1/4096ths, indexed by `x - REAL_MIN`."""
    return np.rint(_sigmoid(_every_real()) * DECAY_ONE).astype(np.int16)


def _every_real() -> NDArray[np.float64]:
    return np.arange(REAL_MIN, REAL_MAX + 1) / ONE


def _sigmoid(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-x))

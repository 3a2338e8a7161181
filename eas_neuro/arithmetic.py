"""The number formats of the graph, and the widths of the chip's fields.

The equations that use them stand in the docstrings of `graph.nodes`.
"""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Activation = Literal["none", "relu", "lrelu", "silu"]

# Real numbers on the host are int16 in 1/256ths, and saturate.
FRACTION_BITS = 8
ONE = 1 << FRACTION_BITS
REAL_MIN, REAL_MAX = -(1 << 15), (1 << 15) - 1
ACCUMULATOR_MAX = (1 << 31) - 1

# Decays and gates are in 1/4096ths.
DECAY_BITS = 12
DECAY_ONE = 1 << DECAY_BITS

# A synapse is a mantissa times a power of two that its whole connection shares.
MIN_WEIGHT_BITS, WEIGHT_BITS = 2, 8
SIGNED_MANTISSA_MAX = 127
UNSIGNED_MANTISSA_MAX = 255
EXPONENT_MAX = 7

# A neuron shifts its input left, and holds its threshold in a 13-bit bias with its own exponent.
INPUT_SHIFT = 6
THRESHOLD_MANTISSA_MAX = 4095
THRESHOLD_MAX = THRESHOLD_MANTISSA_MAX << EXPONENT_MAX

# The chip's 24-bit membrane wraps. Within just under half of that range, two synapses of the
# greatest strength silence any neuron between windows, and cannot make it wrap.
MEMBRANE_MAX = 2 * UNSIGNED_MANTISSA_MAX << (EXPONENT_MAX + INPUT_SHIFT)


def to_fixed(real: ArrayLike) -> NDArray[np.int16]:
    """Round to the nearest 1/256th, ties to even, and saturate."""
    return np.clip(np.rint(np.multiply(real, ONE)), REAL_MIN, REAL_MAX).astype(np.int16)


def exponent_for(magnitude: ArrayLike, mantissa_max: int) -> NDArray[np.int64]:
    """The smallest exponent, from 0, at which a mantissa reaches each magnitude."""
    ratio = np.maximum(np.abs(magnitude) / mantissa_max, 1)
    return np.ceil(np.log2(ratio)).astype(np.int64)


def membrane_reach(drive: ArrayLike, reset: ArrayLike, decay: int, steps: int) -> NDArray:
    """A bound on |u| through a window and the step after it, if |x + bias| <= `drive`."""
    kept, reset = (decay / DECAY_ONE) ** np.arange(steps), np.asarray(reset, np.float64)
    return ((np.asarray(drive) + reset) * kept.sum() + reset) * (1 << INPUT_SHIFT)


@cache
def activation_table(name: Activation) -> NDArray[np.int16]:
    """The activation of every real number, indexed by `x - REAL_MIN`."""
    x = _every_real()
    slope = {"none": 1.0, "relu": x > 0, "lrelu": np.where(x > 0, 1, 0.1), "silu": _sigmoid(x)}
    return to_fixed(x * np.asarray(slope[name]))


@cache
def gate_table() -> NDArray[np.int16]:
    """The sigmoid of every real number in 1/4096ths, indexed by `x - REAL_MIN`."""
    return np.rint(_sigmoid(_every_real()) * DECAY_ONE).astype(np.int16)


def _every_real() -> NDArray[np.float64]:
    return np.arange(REAL_MIN, REAL_MAX + 1) / ONE


def _sigmoid(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-x))

"""The widths of Loihi 2's fields."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.arithmetic import INPUT_SHIFT

# A synapse is a mantissa times a power of two that its whole connection shares.
SIGNED_MANTISSA_MAX = 127
UNSIGNED_MANTISSA_MAX = 255
EXPONENT_MAX = 7
SYNAPSE_MAX = UNSIGNED_MANTISSA_MAX << EXPONENT_MAX
SIGNED_SYNAPSE_MAX = SIGNED_MANTISSA_MAX << EXPONENT_MAX
DELAY_MAX = 62

# Lava's Conv holds its kernel, stride, padding and groups as int8.
CONV_SIZE_MAX = 127
# The size of a graded spike.
MESSAGE_BITS = 16

# A neuron's synapses add up in 16 bits.
INPUT_MAX = (1 << 15) - 1
VTH_MAX = (1 << 17) - 1

# A neuron's bias has 13 bits and an exponent of its own. A soft reset keeps its threshold there.
BIAS_MANTISSA_MAX = 4095
BIAS_MAX = BIAS_MANTISSA_MAX << EXPONENT_MAX

# The 24-bit u wraps. Just under half of its range leaves room for a threshold and for blanking.
MEMBRANE_MAX = 2 * SYNAPSE_MAX << INPUT_SHIFT

# What our NIR files add to a whole threshold: half of a potential's last bit.
TIE_MARGIN = 0.5 / (1 << INPUT_SHIFT)

ODD_WEIGHTS = (
    "odd weights of both signs, whose lowest bit Loihi 2 would drop. Export the model again from "
    "its checkpoint or module, which makes them even"
)
REEXPORT = "Export the model again from its source: that scales each layer to fit."


def exponent_for(magnitude: ArrayLike, mantissa_max: int) -> NDArray[np.int64]:
    """The smallest exponent, from 0, at which a mantissa reaches each magnitude."""
    ratio = np.maximum(np.abs(magnitude) / mantissa_max, 1)
    return np.ceil(np.log2(ratio)).astype(np.int64)


def shared_exponent(values: NDArray, mantissa_max: int) -> int:
    """The least exponent with which one connection can hold all of the values."""
    return int(exponent_for(np.abs(values).max(), mantissa_max))


def round_up(values: NDArray) -> NDArray[np.int64]:
    """Round values up until one connection of a single sign can hold them."""
    unit = 1 << shared_exponent(values, UNSIGNED_MANTISSA_MAX)
    return np.ceil(values / unit).astype(np.int64) * unit


def has_mixed_signs(weights: NDArray) -> bool:
    """Whether a connection needs the field of mixed signs, which has no lowest bit."""
    return bool(weights.min() < 0 < weights.max())


def loses_lowest_bit(weights: NDArray, exponent: int) -> bool:
    """Whether a Conv would lose a bit of these weights. It is not known to rescale them."""
    return not exponent and has_mixed_signs(weights) and bool((weights & 1).any())


def conv_groups(groups: int) -> int:
    """The groups that a Conv gets. Past its limit, neighbouring groups are merged."""
    return max(n for n in range(1, min(groups, CONV_SIZE_MAX) + 1) if groups % n == 0)


def reset_interval(steps: int) -> int:
    """The steps that a window's neurons run for: the chip clears them only at powers of two."""
    return 1 << (steps - 1).bit_length()

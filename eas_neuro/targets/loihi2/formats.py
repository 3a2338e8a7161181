"""The widths of Loihi 2's fields."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.arithmetic import INPUT_SHIFT

# A synapse is a mantissa times a power of two that its whole connection shares.
SIGNED_MANTISSA_MAX = 127
UNSIGNED_MANTISSA_MAX = 255
EXPONENT_MAX = 7

# A neuron's synapses add up in 16 bits.
INPUT_MAX = (1 << 15) - 1
VTH_MAX = (1 << 17) - 1

# A neuron's bias has 13 bits and an exponent of its own. A soft reset keeps its threshold there.
BIAS_MANTISSA_MAX = 4095
BIAS_MAX = BIAS_MANTISSA_MAX << EXPONENT_MAX

# The 24-bit u wraps. Within just under half of that range, two synapses of the greatest strength
# silence any neuron between windows, and cannot make it wrap.
MEMBRANE_MAX = 2 * UNSIGNED_MANTISSA_MAX << (EXPONENT_MAX + INPUT_SHIFT)


def exponent_for(magnitude: ArrayLike, mantissa_max: int) -> NDArray[np.int64]:
    """The smallest exponent, from 0, at which a mantissa reaches each magnitude."""
    ratio = np.maximum(np.abs(magnitude) / mantissa_max, 1)
    return np.ceil(np.log2(ratio)).astype(np.int64)

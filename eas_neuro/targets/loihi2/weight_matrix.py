"""A layer's float weights as one matrix, with what every kind of neuron needs to round them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.weight_rounding import best_steps, round_mantissas

# What a scale is multiplied by, each time that a rounded layer does not fit.
BACK_OFF = 0.95
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class WeightMatrix:
    """A row of weights for each channel, in thresholds, and a column for each input of a patch.

    `peaks` has each input's greatest value, `moments` their second moments if they were measured,
    and `rate` their mean as a share of the peak. A layer with a Conv needs `even` integers. They
    are int8 mantissas times 2 ** `exponent`.
    """

    rows: NDArray
    bias: NDArray
    peaks: NDArray
    bits: int
    moments: NDArray | None
    even: bool
    rate: float = 0.0
    exponent: int = 0

    @property
    def unit(self) -> int:
        """The step between two of the integers."""
        return 1 << rule.WEIGHT_BITS - self.bits + self.exponent

    def scaled_within(self, limit: ArrayLike, shared: bool) -> tuple["WeightMatrix", NDArray]:
        """Choose the exponent, and give the scale at which the weights fill their range.

        Args:
            limit: The greatest scale that the chip's other fields allow.
            shared: Whether all channels must have one scale.
        """
        scale = self.unit / best_steps(self.rows.reshape(1, -1) if shared else self.rows, self.bits)
        # Narrow weights are even already. Doubling them saves the chip a bit of each, but where
        # their sums have no room for it they would lose half of their few levels.
        room = np.median(np.asarray(limit) / scale) > 2 * _NEARLY_ALL
        if self.even and (self.bits == rule.WEIGHT_BITS or room):
            return replace(self, exponent=1), 2 * scale
        return self, scale

    def quantized(self, scale: NDArray) -> NDArray:
        exact = self.rows * (scale / self.unit)[:, None]
        return self.unit * round_mantissas(exact, self.bits, self.moments)

    def corrected_bias(self, integers: NDArray, scale: NDArray) -> NDArray:
        """The bias, less what rounding the weights adds on inputs at their mean `rate`."""
        return self.bias - self.rate * ((integers / scale[:, None] - self.rows) @ self.peaks)

    def bounds(self, rows: NDArray) -> NDArray:
        """For each channel, the most that any input can add, and the most that it can subtract."""
        positive = np.maximum(rows, 0) @ self.peaks
        return np.stack([positive, positive - rows @ self.peaks])

    def bound(self, rows: NDArray) -> NDArray:
        return self.bounds(rows).max(0)


class Rounded(NamedTuple):
    """A matrix as `integers`, which are multiples of 2 ** `exponent`, and the neurons they drive.

    For each channel, an integer is about `scale` times the weight in thresholds.
    """

    integers: NDArray
    exponent: int
    neurons: op.Neurons
    scale: NDArray


def quantize_decay(node: op.Neuron) -> int:
    """The decay in 1/4096ths, within what the chip's variable for the membrane can do."""
    decay = round(node.decay * rule.DECAY_ONE)
    # A reset that subtracts keeps its membrane in u, which always leaks. v always keeps a little.
    return min(decay, rule.DECAY_ONE - 1) if subtracts(node) else max(decay, 1)


def quantize_current_decay(node: op.Neuron) -> int:
    """The current's decay in 1/4096ths. It is 0 only for neurons that are not current-based."""
    decay = round(node.current_decay * rule.DECAY_ONE)
    return min(max(decay, 1), rule.DECAY_ONE - 1) if node.current_decay else 0


def subtracts(node: op.Neuron) -> bool:
    """Whether the neurons have a soft or a delayed reset."""
    return isinstance(node, op.LIF) and node.reset != "hard"


def reset_share(node: op.LIF, decay: float) -> float:
    """The thresholds that a spike takes from the next step. A soft reset has decayed by then."""
    return 1.0 if node.reset == "delayed" else decay


def spikes_at_rest(
    bias: NDArray, decay: float, threshold: ArrayLike, reset: ArrayLike | None, steps: int
) -> NDArray:
    """The spikes of neurons that get no input, along a last axis.

    `reset` is subtracted after the leak, or is None for a hard reset.
    """
    v, spikes = np.zeros(np.broadcast(bias, threshold).shape), []
    for _ in range(steps):
        spikes.append(fired := (v := v + bias) > np.asarray(threshold))
        v = np.where(fired, 0 if reset is None else v * decay - np.asarray(reset), v * decay)
    return np.stack(spikes, -1)


def first_alike(candidates: NDArray, found: NDArray, wanted: NDArray) -> NDArray:
    """For each channel, the first candidate that fires as wanted, or else the first of all."""
    best = (found == wanted).all(-1).argmax(0)
    return candidates[best, np.arange(len(best))].astype(np.int32)


def to_field(values: NDArray, magnitude: ArrayLike, mantissa_max: int) -> NDArray:
    """Round values to a mantissa, times the least power of two that reaches `magnitude`."""
    unit = 2.0 ** formats.exponent_for(magnitude, mantissa_max)
    return np.rint(values / unit) * unit

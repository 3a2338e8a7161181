"""Steering the penalty on spikes, so that training ends within an energy budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.api.profiling import Profile, profile
from eas_neuro.events import Frame, InputSpec, Split
from eas_neuro.models import ModelConfig
from eas_neuro.models.exporting import float_network

# Other windows than the probe's will be a little busier or quieter.
AIM = 0.96
_SURVEYED, _PROBED = 240, 16
# A proportional-integral controller, on logarithms, with the share of the budget as its time.
_PROPORTIONAL, _INTEGRAL, _LARGEST_ERROR = 1.0, 40.0, 0.5
_LONGEST_INTERVAL = 0.04
# A budget that is not binding is given up before the penalty costs much accuracy.
_LARGEST_GAIN, _LARGEST_BINDING_GAIN = 30.0, 1000.0
# A new network may fire this many times too much at first, since it learns faster so.
_SLACK, _SLACK_ENDS = 4.0, 0.6


@dataclass(frozen=True)
class EnergyBudget:
    """`budgets` are in mJ a window, by energy model. They are met on the `probe` windows."""

    budgets: Mapping[str, float]
    probe: Sequence[Frame]
    binding: bool = True
    bits: int | None = None

    def profile(self, config: ModelConfig, weights: Mapping[str, NDArray] | None = None) -> Profile:
        """Of the quantized network. Without weights, hardly a neuron fires."""
        bundle = float_network(config, weights, tuned_bits=self.bits).compile()
        frames = (replace(frame, settings=config.input) for frame in self.probe)
        return profile(bundle, frames, prices=next(iter(self.budgets)), threads=1)

    def excess(self, measured: Profile) -> float:
        """The logarithm of what spikes cost over what the tightest budget leaves for them."""
        return max(
            math.log(max(x.energy_mj.mean - x.silent_mj, 1e-12))
            - math.log(max(AIM * self.budgets[name] - x.silent_mj, 1e-12))
            for name, x in measured.estimates.items()
            if name in self.budgets
        )


@dataclass
class EnergyController:
    """`gain` multiplies the recipe's penalty, and never lowers it."""

    progress: float = 0
    integral: float = 0
    gain: float = 1

    def update(self, excess: float, progress: float, is_new: bool, binding: bool) -> None:
        slack = is_new * math.log(_SLACK) * max(1 - progress / _SLACK_ENDS, 0)
        error = float(np.clip(excess - slack, -_LARGEST_ERROR, _LARGEST_ERROR))
        self.integral += _INTEGRAL * error * min(progress - self.progress, _LONGEST_INTERVAL)
        ceiling = math.log(_LARGEST_BINDING_GAIN if binding else _LARGEST_GAIN)
        self.progress, self.integral = progress, min(max(self.integral, 0), ceiling)
        self.gain = math.exp(min(max(self.integral + _PROPORTIONAL * error, 0), ceiling))


def typical_windows(split: Split, settings: InputSpec) -> list[Frame]:
    """A few windows whose mean activity is the split's: one from each quantile of event counts."""
    surveyed = split.spread(_SURVEYED)
    counts = [split.frame(index, settings).sensor_bins().sum() for index in surveyed]
    strata = np.array_split(np.argsort(counts), min(_PROBED, len(counts)))
    middles = (s[np.abs(np.take(counts, s) - np.take(counts, s).mean()).argmin()] for s in strata)
    return [split.frame(surveyed[middle], settings) for middle in middles]

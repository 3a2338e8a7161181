"""Controlling the penalty on spikes, so that training ends within an energy budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro.api.profiling import profile
from eas_neuro.energy.profile import Profile
from eas_neuro.events import Frame, InputSpec, Split
from eas_neuro.models import ModelConfig
from eas_neuro.models.exporting import float_network

# The controller aims at this share of the budget, and a finished model may take that share. The
# rest is room for unseen windows, whose mean differs by a few percent from that of those measured.
AIM, LAST_AIM = 0.95, 0.96
CLOSE_FROM = 0.85
"""From this share of a run on, the energy is measured on more windows."""
_SURVEYED, _PROBED, _CHECKED = 768, 16, 192
# A proportional-integral controller, on logarithms, with the share of the budget as its time.
_PROPORTIONAL, _INTEGRAL, _LARGEST_ERROR = 1.0, 40.0, 0.5
_LONGEST_INTERVAL = 0.04
_LARGEST_GAIN = 1000.0
# A new network may fire this many times too much at first, since it learns faster so.
_SLACK, _SLACK_ENDS = 4.0, 0.6
# In thresholds: how far neurons' inputs are lowered for each unit of excess, and at least.
_QUIETING, _LEAST_QUIETING = 0.2, 0.001


@dataclass(frozen=True)
class EnergyBudget:
    """The energy within which a model is to end, and the windows on which that is measured.

    Attributes:
        limits_mj: The most energy per window, by energy model.
        probe: A few windows that stand for the data. They are measured throughout training.
        check: More of them, which are measured towards its end.
        bits: The width of the weights.
    """

    limits_mj: Mapping[str, float]
    probe: Sequence[Frame]
    check: Sequence[Frame] = ()
    bits: int | None = None

    @classmethod
    def on(
        cls,
        splits: Sequence[Split],
        spec: InputSpec,
        limits_mj: Mapping[str, float],
        bits: int | None,
    ) -> "EnergyBudget":
        """A budget that is measured on the split with the most events. No label is used.

        Any but the first is passed over if it has too few windows to stand for the data.
        """
        telling = splits[0], *(split for split in splits[1:] if len(split) >= _PROBED)
        surveys = [_Survey(split, spec) for split in telling]
        busiest = max(surveys, key=lambda survey: survey.counts.mean())
        return cls(limits_mj, busiest.typical(_PROBED), busiest.typical(_CHECKED), bits)

    def profile(
        self,
        config: ModelConfig,
        weights: Mapping[str, NDArray] | None = None,
        closely: bool = False,
    ) -> Profile:
        """Profile the quantized network on the probe, or `closely` on the windows of `check`.

        Without weights, hardly a neuron fires.
        """
        bundle = float_network(config, weights, tuned_bits=self.bits).compile()
        windows = self.check if closely and self.check else self.probe
        frames = (replace(frame, settings=config.input) for frame in windows)
        return profile(bundle, frames, prices=next(iter(self.limits_mj)), threads=1)

    def excess(self, measured: Profile, aim: float = AIM) -> float:
        """The logarithm of the spikes' energy over what the tightest limit leaves for them."""
        return max(
            math.log(max(x.energy_mj.mean - x.silent_mj, 1e-12))
            - math.log(max(aim * self.limits_mj[name] - x.silent_mj, 1e-12))
            for name, x in measured.estimates.items()
            if name in self.limits_mj
        )


@dataclass
class EnergyController:
    """Finds the `gain` on the recipe's penalty that meets a budget. It never lowers the penalty."""

    progress: float = 0
    integral: float = 0
    gain: float = 1

    def update(self, excess: float, progress: float, is_new: bool) -> float:
        """Take in `EnergyBudget.excess` at this share of a run, of a new or a trained network.

        Returns:
            How far to lower the neurons' inputs now. Late in a run the learning rate is too low for
            the penalty to act in time, and the steps that are left make up for so small a change.
        """
        slack = is_new * math.log(_SLACK) * max(1 - progress / _SLACK_ENDS, 0)
        error = float(np.clip(excess - slack, -_LARGEST_ERROR, _LARGEST_ERROR))
        self.integral += _INTEGRAL * error * min(progress - self.progress, _LONGEST_INTERVAL)
        ceiling = math.log(_LARGEST_GAIN)
        self.progress, self.integral = progress, min(max(self.integral, 0), ceiling)
        self.gain = math.exp(min(max(self.integral + _PROPORTIONAL * error, 0), ceiling))
        return quieting(error) if progress >= _SLACK_ENDS and error > 0 else 0


def quieting(excess: float) -> float:
    """By what share of a threshold to lower all neurons' inputs, to remove some of this excess."""
    return max(_QUIETING * min(excess, 1), _LEAST_QUIETING)


class _Survey:
    """How many input values are not zero, in windows that are spread over a split."""

    def __init__(self, split: Split, spec: InputSpec) -> None:
        self.split, self.spec, self.indices = split, spec, split.spread(_SURVEYED)
        bins = (split.frame(index, spec).unscaled()[0] for index in self.indices)
        self.counts = np.array([np.count_nonzero(x != 0) for x in bins])

    def typical(self, count: int) -> list[Frame]:
        """So many windows whose mean activity is the split's: one from each quantile of it."""
        counts = self.counts
        strata = np.array_split(np.argsort(counts, kind="stable"), min(count, len(counts)))
        middles = (x[np.abs(counts[x] - counts[x].mean()).argmin()] for x in strata)
        return [self.split.frame(self.indices[middle], self.spec) for middle in middles]

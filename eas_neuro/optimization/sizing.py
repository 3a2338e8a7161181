"""Choosing a student's input size and widths, for a board, the data and an energy budget."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from eas_neuro.compiler import compile_graph
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.models import SETTING_NAMES, ChainConfig
from eas_neuro.models.config import SIDE_MULTIPLE
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.layers import STRIDES
from eas_neuro.targets.loihi2.fit import Fit, fit
from eas_neuro.training.energy_controller import EnergyBudget
from eas_neuro.training.plan import input_size


class Width(NamedTuple):
    channels: tuple[int, ...]
    head_channels: int


# Widest first. The input shrinks before a student becomes narrower than these.
_USUAL = (
    Width((64, 96, 128, 128), 48),
    Width((48, 64, 96, 96), 40),
    Width((48, 64, 96, 96), 32),
    Width((32, 48, 64, 64), 24),
    Width((32, 32, 64, 64), 16),
)
_NARROW = Width((16, 24, 32, 32), 12), Width((8, 16, 16, 16), 8)
# In input pixels. More than three cells of the finest grid add little, and under one is too small.
_AMPLE_OBJECT, _LEAST_OBJECT = 3 * STRIDES[0], STRIDES[0]
_SMALL_QUANTILE, _SURVEYED = 0.1, 200
_LEAST_SIDE = 2 * SIDE_MULTIPLE
# Shares of its synapses that carry a spike at each step: a student does well, or barely works.
_WORKING_ACTIVITY, _LEAST_ACTIVITY = 0.03, 0.01
_EASED = 1.25


class Design(NamedTuple):
    config: ChainConfig
    fit: Fit
    steering: EnergyBudget


@dataclass(frozen=True, eq=False)
class Sizing:
    """`layers` are the student's settings by source, as `resolve` takes them. They outrank ours."""

    layers: Mapping[str, Mapping[str, Any]]
    board: str
    steering: EnergyBudget

    def choose(self, split: Split) -> Design:
        """The largest student that fits the board and the budgets.

        Budgets that are not binding neither shrink the input nor make the student very narrow.
        """
        fitting, binding = self._fitting(split), self.steering.binding
        chosen = first = next(fitting)
        if not binding:
            narrowest = _USUAL[-1].head_channels
            fitting = takewhile(
                lambda x: (
                    x.input.input_size == first.input.input_size and x.head_channels >= narrowest
                ),
                fitting,
            )
        while not self._affordable(chosen):
            if smaller := next(fitting, None):
                chosen = smaller
            elif binding:
                self._check_reachable(chosen)
                break
            else:
                return Design(chosen, self._fit(chosen), self._eased(chosen))
        # The head is on the host, so it may be wider than the board lets the chain be.
        heads = (w.head_channels for w in _USUAL if w.head_channels >= chosen.head_channels)
        wider = (self._settings(chosen.input.input_size, Width(chosen.channels, n)) for n in heads)
        chosen = next(filter(self._affordable, wider), chosen)
        return Design(chosen, self._fit(chosen), self.steering)

    def needs(self, config: ChainConfig, activity: float = _WORKING_ACTIVITY) -> dict[str, float]:
        """The energy of a trained student of this size, by a rule of thumb, under each model."""
        resting = self.steering.profile(config)
        later = [row for row in resting.layers if row.place == "chip"][1:]
        synapses = config.T * sum(row.ann_counts["mac"] for row in later)
        # At rest only the events cause ACs, so they show what one costs.
        more = activity * synapses / max(resting.total.counts["ac"].mean, 1)
        estimates = ((name, resting.estimates[name]) for name in self.steering.budgets)
        return {k: x.energy_mj.mean + more * (x.energy_mj.mean - x.silent_mj) for k, x in estimates}

    def _check_reachable(self, smallest: ChainConfig) -> None:
        for name, least in self.needs(smallest, _LEAST_ACTIVITY).items():
            if (budget := self.steering.budgets[name]) < least:
                raise UserError(
                    f"No student can meet {budget:g} mJ a window under {name}. The smallest "
                    f"needs about {least:.2g} mJ on this data."
                )

    def _eased(self, config: ChainConfig) -> EnergyBudget:
        """Only the budgets that this student can meet, or else the first, raised until it can."""
        needs = self.needs(config)
        budgets = {name: mj for name, mj in self.steering.budgets.items() if needs[name] <= mj}
        first = next(iter(needs))
        return replace(self.steering, budgets=budgets or {first: rounded(_EASED * needs[first])})

    def _affordable(self, config: ChainConfig) -> bool:
        return all(mj <= self.steering.budgets[k] for k, mj in self.needs(config).items())

    def _fitting(self, split: Split) -> Iterator[ChainConfig]:
        """The students that fit the board, largest first. There is at least one."""
        sizes = _input_sizes(split, self._settings((_LEAST_SIDE,) * 2, _USUAL[0]))
        candidates = dict.fromkeys(
            self._settings(size, width)
            for widths in (_USUAL, _NARROW)
            for size in sizes
            for width in widths
        )
        *_, smallest = candidates
        if not (least := self._fit(smallest)).fits:
            which = "The student" if len(candidates) == 1 else "Even the smallest student"
            why = " ".join(least.problems) or (
                f"It needs {least.cores:,} cores, and the board has "
                f"{least.board.chips * least.chip.cores:,}."
            )
            raise UserError(
                f"{which} does not fit {least.board.title}. {why} It has {smallest.describe()}."
            )
        return (config for config in candidates if self._fit(config).fits)

    def _settings(self, size: tuple[int, ...], width: Width) -> ChainConfig:
        return ChainConfig.resolve(
            {**self.layers, "sizing": {"input_size": size, **width._asdict()}}, SETTING_NAMES
        )[0]

    def _fit(self, config: ChainConfig) -> Fit:
        return fit(
            compile_graph(float_graph(config), tuned_bits=self.steering.bits).graph, self.board
        )


def rounded(mj: float) -> float:
    """A measured budget is part of a run's identity, so it is cut to three digits."""
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(mj))


def _input_sizes(split: Split, config: ChainConfig) -> list[tuple[int, ...]]:
    """From the size that the small objects deserve, down to the one that would lose them."""
    frames = (split.frame(index, config.input) for index in split.spread(_SURVEYED))
    labels = np.concatenate([frame.labels for frame in frames if frame.labels is not None])
    sides = np.sqrt(labels["w"] * labels["h"]) if len(labels) else [_AMPLE_OBJECT]
    small, longer = max(float(np.quantile(sides, _SMALL_QUANTILE)), 1), max(split.sensor)
    largest = max(input_size(split.sensor, min(_AMPLE_OBJECT / small, 1)))
    # Objects that are tiny even on the sensor must not rule out every size that fits a chip.
    least = max(min(longer * _LEAST_OBJECT / small, largest / 2), _LEAST_SIDE)
    lengths = [largest, *range(largest - SIDE_MULTIPLE, int(least) - 1, -SIDE_MULTIPLE)]
    return [input_size(split.sensor, min(length / longer, 1)) for length in lengths]

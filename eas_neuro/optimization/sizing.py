"""Choosing a student's input and widths, for a board, the data and an energy budget."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, Context
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from eas_neuro.compiler import compile_graph
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Split
from eas_neuro.models import SETTING_NAMES
from eas_neuro.models.chain import ChainConfig
from eas_neuro.models.config import SIDE_MULTIPLE
from eas_neuro.models.float_graph import float_graph
from eas_neuro.settings import Layers, merge
from eas_neuro.targets.loihi2.fit import Fit, fit
from eas_neuro.training.energy_controller import AIM, EnergyBudget
from eas_neuro.training.plan import input_size
from eas_neuro.training.survey import LEAST_OBJECT, ObjectSizes, clipped_shares

Size = tuple[int, ...]
Limits = Mapping[str, float]


class Shape(NamedTuple):
    """A chain's time steps, each stage's channels and layers, and the least width of its head."""

    T: int
    channels: tuple[int, ...]
    depths: tuple[int, ...]
    head_channels: int


# Largest first. A second step doubles the chip's work, the reading of the counts included, and a
# penalty that makes up for that costs more accuracy than the step gives. A detector's first stage
# has the most pixels, so it has only the layer that reads the counts.
_DETECTORS = [
    Shape(steps, channels, (1, 3, 2, 1), head)
    for steps, channels, head in (
        (2, (64, 96, 128, 128), 48),
        (2, (48, 80, 96, 128), 40),
        (2, (32, 64, 96, 96), 32),
        (1, (48, 80, 96, 128), 32),
        (1, (48, 64, 96, 96), 32),
        (1, (32, 64, 96, 96), 32),
        (1, (48, 48, 64, 96), 32),
        (1, (32, 48, 64, 96), 32),
        (1, (24, 32, 48, 64), 24),
        (1, (16, 24, 32, 48), 16),
        (1, (12, 16, 24, 32), 12),
        (1, (8, 16, 16, 16), 8),
    )
]
_CLASSIFIERS = [
    Shape(steps, channels, (2, 2, 2), head)
    for steps, channels, head in (
        (2, (96, 128, 128), 128),
        (2, (64, 96, 96), 96),
        (2, (48, 64, 64), 64),
        (2, (32, 48, 48), 48),
        (1, (32, 48, 48), 48),
        (1, (24, 32, 32), 32),
        (1, (16, 24, 24), 16),
        (1, (8, 16, 16), 16),
    )
]
# So many of the last shapes are narrow. The input shrinks before a student gets one of them.
_NARROW = 2
_WIDER_HEADS = 1.5, 1.25
# In input pixels: the sensor is shrunk by a whole factor while small objects keep this side, and a
# classifier's while its longer side keeps that length.
_AMPLE_OBJECT, _AMPLE_SAMPLE = 2 * LEAST_OBJECT, 100
_LEAST_SIDE = 2 * SIDE_MULTIPLE
# A higher limit on counts costs precision, since every sum must fit 16 bits.
_MAX_COUNTS, _CLIPPED_SHARE = (7, 15, 31), 0.1
# The share of its synapses that carry a spike in a step, if a student is hardly penalized. It was
# found to follow the square root of the counts per pixel that are not zero, within this range.
_ACTIVITY_AT_ONE_COUNT, _USUAL_ACTIVITY = 0.17, (0.07, 0.18)
# With less than this share, a student no longer works.
_LEAST_ACTIVITY = 0.02
_EASED = 1.25


class Design(NamedTuple):
    """A student, what it needs of the board, and the energy within which it is to end."""

    config: ChainConfig
    fit: Fit
    budget: EnergyBudget


class Sizing:
    """Chooses among students that fit a board. Each method refuses if there is none.

    Args:
        layers: The student's settings by source, as `resolve` takes them. They overrule the sizing.
        board: The board's name.
        splits: The training windows, and then any others whose energy must be within the budget.
        objects: The sizes of the objects, unless the labels are classes.
        bits: The width of the weights.
    """

    def __init__(
        self,
        layers: Layers,
        board: str,
        splits: Sequence[Split],
        objects: ObjectSizes | None,
        bits: int | None,
    ) -> None:
        self._layers, self._board, self._splits, self._bits = layers, board, splits, bits
        self._sizes = _input_sizes(splits[0], objects)
        self._stated = merge(layers, SETTING_NAMES)[0]
        shapes = _CLASSIFIERS if self._stated.get("task") == "classification" else _DETECTORS
        self._usual, self._narrow = shapes[:-_NARROW], shapes[-_NARROW:]
        self._fit, self._max_count = cache(self._estimate_fit), cache(self._choose_max_count)

    def as_given(self, limits: Limits) -> Design:
        """The student that the settings describe in full."""
        config = self._resolve({})
        return Design(config, self._fit(config), self._budget(config, limits))

    def within(self, limits: Limits) -> Design:
        """The largest student that can meet a budget, with a smaller input if that is needed."""
        students = self._fitting(self._sizes)
        chosen = next(students)
        budget = self._budget(chosen, limits)
        while not _is_affordable(chosen, budget) and (smaller := next(students, None)):
            chosen = smaller
        for name, least in _needs(chosen, budget, _LEAST_ACTIVITY).items():
            if AIM * limits[name] < least:
                raise UserError(
                    f"No student can meet {limits[name]:g} mJ per window under {name}. The "
                    f"smallest needs about {least / AIM:.2g} mJ on this data."
                )
        return self._with_widest_head(chosen, budget)

    def towards(self, goals: Callable[[Size], Limits]) -> Design:
        """The largest student that can meet the goals for its input size.

        Goals never shrink the input or make a student very narrow. They are raised instead.
        """
        first = next(self._fitting(self._sizes))
        budget = self._budget(first, goals(size := first.input.input_size))
        usual = list(self._fitting([size], self._usual, refusing=False)) or [first]
        if chosen := next((x for x in usual if _is_affordable(x, budget)), None):
            return self._with_widest_head(chosen, budget)
        needs = _needs(usual[-1], budget)
        limits = {
            name: mj if needs[name] <= mj else rounded(_EASED * needs[name])
            for name, mj in budget.limits_mj.items()
        }
        return Design(usual[-1], self._fit(usual[-1]), replace(budget, limits_mj=limits))

    def _with_widest_head(self, config: ChainConfig, budget: EnergyBudget) -> Design:
        """Spend what is left on the head, which is on the host and so takes no cores."""
        heads = (round(factor * config.head_channels / 4) * 4 for factor in _WIDER_HEADS)
        wider = (self._resolve(config.values() | {"head_channels": head}) for head in heads)
        config = next((x for x in wider if _is_affordable(x, budget)), config)
        return Design(config, self._fit(config), budget)

    def _fitting(
        self, sizes: Sequence[Size], *families: Sequence[Shape], refusing: bool = True
    ) -> Iterator[ChainConfig]:
        """The students that fit the board, largest first."""
        families = families or (self._usual, self._narrow)
        smallest = self._student(sizes[-1], families[-1][-1])
        if refusing and not (least := self._fit(smallest)).fits:
            is_only = smallest == self._student(sizes[0], families[0][0])
            why = " ".join(least.problems) or (
                f"It needs {least.cores:,} cores, and the board has "
                f"{least.board.chips * least.chip.cores:,}."
            )
            raise UserError(
                f"{'The' if is_only else 'Even the smallest'} student does not fit "
                f"{least.board.title}. {why} It has {smallest.describe()}."
            )
        every = (self._student(size, x) for shapes in families for size in sizes for x in shapes)
        return (config for config in every if self._fit(config).fits)

    def _student(self, size: Size, shape: Shape) -> ChainConfig:
        if len(shape.channels) == 3 and max(size) <= _LEAST_SIDE:
            # Three stages start from 8x8 patches, which would leave a small input too few pixels.
            stages = (shape.channels[0] // 2, *shape.channels), (1, *shape.depths)
            shape = Shape(shape.T, *stages, shape.head_channels)
        sized = {"input_size": size, **shape._asdict()}
        if self._stated.get("task") != "classification":
            # With one class there is nothing for a second tower to tell apart.
            sized["class_depth"] = int(self._stated.get("num_classes") != 1)
        if "channels" in self._stated:  # They may be for another number of stages.
            count = len(str(self._stated["channels"]).split(","))
            sized["depths"] = shape.depths if count == len(shape.depths) else (2,) * count
        sized["max_count"] = self._max_count(self._resolve(sized).input)
        return self._resolve(sized)

    def _resolve(self, sized: Mapping[str, Any]) -> ChainConfig:
        return ChainConfig.resolve({**self._layers, "sizing": sized}, SETTING_NAMES)[0]

    def _choose_max_count(self, spec: InputSpec) -> int:
        """The lowest limit that clips few of this input's counts."""
        shares = clipped_shares(self._splits[0], spec, _MAX_COUNTS)
        enough = (n for n, x in zip(_MAX_COUNTS, shares, strict=True) if x <= _CLIPPED_SHARE)
        return next(enough, _MAX_COUNTS[-1])

    def _budget(self, config: ChainConfig, limits: Limits) -> EnergyBudget:
        return EnergyBudget.on(self._splits, config.input, limits, self._bits)

    def _estimate_fit(self, config: ChainConfig) -> Fit:
        return fit(compile_graph(float_graph(config), tuned_bits=self._bits).graph, self._board)


def rounded(mj: float) -> float:
    """Cut a measured budget to three digits, since it is part of a run's fingerprint."""
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(mj))


def _is_affordable(config: ChainConfig, budget: EnergyBudget) -> bool:
    return all(mj <= budget.limits_mj[name] for name, mj in _needs(config, budget).items())


def _needs(
    config: ChainConfig, budget: EnergyBudget, activity: float | None = None
) -> dict[str, float]:
    """Estimate a trained student's energy: the input's part is measured, and the rest assumed."""
    resting = budget.profile(config)
    later = [row for row in resting.layers if row.place == "chip"][1:]
    synapses = config.T * sum(row.ann_counts["mac"] for row in later)
    # At rest only the counts cause work, so they show what one synaptic event costs.
    counts = resting.total.counts
    if activity is None:
        bins = (replace(frame, settings=config.input).bins() for frame in budget.probe)
        density = np.mean([np.count_nonzero(x != 0) for x in bins]) / math.prod(
            config.input.input_size
        )
        activity = float(np.clip(_ACTIVITY_AT_ONE_COUNT * density**0.5, *_USUAL_ACTIVITY))
    needs = {}
    for name in budget.limits_mj:
        found = resting.estimates[name]
        events = counts["chip_weight_ops" if found.prices.chip else "ac"].mean
        each = (found.energy_mj.mean - found.silent_mj) / max(events, 1)
        needs[name] = found.energy_mj.mean + activity * synapses * each
    return needs


def _input_sizes(split: Split, objects: ObjectSizes | None) -> list[Size]:
    """From the size that the small objects deserve, down to the one that would lose them."""
    longer = max(split.sensor)
    # A whole factor gives every cell about the same number of pixels.
    factor = max(objects.small // _AMPLE_OBJECT if objects else longer // _AMPLE_SAMPLE, 1)
    largest = max(input_size(split.sensor, 1 / factor))
    # Objects that are tiny even on the sensor must not rule out every size that fits a chip.
    losing = longer * LEAST_OBJECT / objects.small if objects else 0
    least = max(min(losing, largest / 2), _LEAST_SIDE)
    lengths = range(largest - SIDE_MULTIPLE, int(least) - 1, -SIDE_MULTIPLE)
    smaller = (input_size(split.sensor, length / longer) for length in lengths)
    return [input_size(split.sensor, 1 / factor), *smaller]

"""Mapping an integer graph onto Loihi 2, without Lava. Backends, `fit` and profiles all use it."""

from eas_neuro.targets.loihi2.devices import phases, placement
from eas_neuro.targets.loihi2.lowering import lower
from eas_neuro.targets.loihi2.parts import (
    ChipGraph,
    ConvLink,
    Link,
    Population,
    Readout,
    SparseLink,
)
from eas_neuro.targets.loihi2.range_checks import faults, overflows

__all__ = [
    "ChipGraph",
    "ConvLink",
    "Link",
    "Population",
    "Readout",
    "SparseLink",
    "faults",
    "lower",
    "overflows",
    "phases",
    "placement",
]

"""The graph as it goes to Loihi 2, with no Lava in it. Backends, `fit` and energy all read it."""

from eas_neuro.targets.loihi2.devices import phases, placement
from eas_neuro.targets.loihi2.lowering import lower
from eas_neuro.targets.loihi2.parts import (
    ChipGraph,
    Connection,
    Convolution,
    Population,
    Readout,
    Synapses,
)
from eas_neuro.targets.loihi2.range_checks import faults, overflows

__all__ = [
    "ChipGraph",
    "Connection",
    "Convolution",
    "Population",
    "Readout",
    "Synapses",
    "faults",
    "lower",
    "overflows",
    "phases",
    "placement",
]

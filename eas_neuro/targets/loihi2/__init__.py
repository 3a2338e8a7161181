"""The graph as it goes to Loihi 2, with no Lava in it. Backends, `fit` and energy all read it."""

from eas_neuro.targets.loihi2.lowering import lower
from eas_neuro.targets.loihi2.parts import (
    ChipGraph,
    Connection,
    Convolution,
    Population,
    Synapses,
    pixel_links,
)
from eas_neuro.targets.loihi2.places import placement

__all__ = [
    "ChipGraph",
    "Connection",
    "Convolution",
    "Population",
    "Synapses",
    "lower",
    "pixel_links",
    "placement",
]

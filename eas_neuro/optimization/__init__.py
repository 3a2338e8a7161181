"""Training a detector or a classifier whose spiking layers all run on a Loihi 2 board."""

from eas_neuro.optimization.comparison import Measured, Optimization
from eas_neuro.optimization.optimizing import optimize

__all__ = ["Measured", "Optimization", "optimize"]

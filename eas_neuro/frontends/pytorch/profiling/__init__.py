"""Counting the operations of any PyTorch module while it runs, with no conversion.

`operations` reports every convolution and matrix product, `layers` counts them, and `neurons`
finds the modules that make spikes. `profiler` runs the batches and builds the profile.
"""

from eas_neuro.frontends.pytorch.profiling.profiler import profile_module

__all__ = ["profile_module"]

"""Importing a live SpikingJelly module, by recording one forward pass."""

from eas_neuro.frontends.pytorch.importing import import_module
from eas_neuro.frontends.pytorch.yolox import needs_example

__all__ = ["import_module", "needs_example"]

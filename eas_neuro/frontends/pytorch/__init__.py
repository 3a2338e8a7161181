"""Importing a live SpikingJelly module, by recording one forward pass."""

from eas_neuro.frontends.pytorch.importing import Imported, import_module
from eas_neuro.frontends.pytorch.yolox import needs_example

__all__ = ["Imported", "import_module", "needs_example"]

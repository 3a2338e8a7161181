"""Imports a live PyTorch module, by recording one forward pass and checking it against the module.

`importing` leads the work. `tracing` follows the pass and writes ops on a `tape`, by the rules in
`layers`, `arithmetic` and `host_rules`. Each library's neurons have an adapter in `adapters`.
"""

from eas_neuro.frontends.pytorch.importing import import_module
from eas_neuro.frontends.pytorch.unchanged import as_checkpoint

__all__ = ["as_checkpoint", "import_module"]

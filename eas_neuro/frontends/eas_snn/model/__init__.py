"""The float network in PyTorch, and its checkpoints."""

from eas_neuro.frontends.eas_snn.model.checkpoint import (
    Checkpoint,
    from_module,
    load_checkpoint,
    save_checkpoint,
)
from eas_neuro.frontends.eas_snn.model.network import Network

__all__ = ["Checkpoint", "Network", "from_module", "load_checkpoint", "save_checkpoint"]

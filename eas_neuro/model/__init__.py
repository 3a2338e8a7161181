"""The float network in PyTorch, and its checkpoints."""

from eas_neuro.model.checkpoint import Checkpoint, from_module, load_checkpoint, save_checkpoint
from eas_neuro.model.network import Network

__all__ = ["Checkpoint", "Network", "from_module", "load_checkpoint", "save_checkpoint"]

"""EAS-SNN: an adaptive spiking sampler and a spiking YOLOX, and the authors' checkpoints of it."""

from eas_neuro.models.eas_snn.config import ChangedEasSnnConfig, EasSnnConfig

__all__ = ["ChangedEasSnnConfig", "EasSnnConfig"]

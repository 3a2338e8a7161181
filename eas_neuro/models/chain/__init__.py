"""The chain: spiking convolutions in series that all fit one chip, and a small head on the host."""

from eas_neuro.models.chain.config import ChainConfig

__all__ = ["ChainConfig"]

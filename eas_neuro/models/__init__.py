"""The architectures that can be trained here, each with its configuration and its torch network.

This module imports no torch. `models.network` and `models.checkpoint` do.
"""

from typing import Any

from eas_neuro.errors import unknown
from eas_neuro.models.chain import ChainConfig
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.eas_snn import ChangedEasSnnConfig, EasSnnConfig
from eas_neuro.settings import Layers, merge

ARCHITECTURES: dict[str, type[ModelConfig]] = {
    "eas-snn": EasSnnConfig,
    "chain": ChainConfig,
    "custom": ChangedEasSnnConfig,
}
SETTING_NAMES = tuple(dict.fromkeys(x for kind in ARCHITECTURES.values() for x in kind.names()))
"""Every flat setting of any architecture."""

__all__ = [
    "ARCHITECTURES",
    "SETTING_NAMES",
    "ModelConfig",
    "configure",
    "resolve",
]


def resolve(layers: Layers) -> tuple[ModelConfig, dict[str, str]]:
    """Merge flat settings from several sources into the configuration that they describe.

    Args:
        layers: Settings by the name of their source, with the strongest first. The setting
            `architecture` chooses the configuration, and is "eas-snn" by default.

    Returns:
        The configuration, and the source of each of its settings.

    Raises:
        UserError: A setting is unknown, wrong, or belongs to another architecture.
    """
    name = str(merge(layers, SETTING_NAMES)[0].get("architecture", "eas-snn"))
    if name.lower() not in ARCHITECTURES:
        raise unknown("architecture", name, ARCHITECTURES)
    return ARCHITECTURES[name.lower()].resolve(layers, SETTING_NAMES)


def configure(**settings: Any) -> ModelConfig:
    """The configuration with these flat settings, as in `configure(width=0.25, window=-100)`."""
    return resolve({"the arguments": settings})[0]

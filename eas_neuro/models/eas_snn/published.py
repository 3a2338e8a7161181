"""The recipes of the authors' published checkpoints, for weights that come with no settings."""

from typing import Any

from pydantic import RootModel

from eas_neuro import presets
from eas_neuro.errors import unknown
from eas_neuro.models.config import ModelConfig

# What a preset in models/ must share with the weights, besides its size.
_SHAPE = (
    "num_classes",
    "spiking_stem",
    "embedding",
    "embedding_depth",
    "embedding_ksize",
    "norm",
)
_S, _M = (0.5, 0.33), (0.75, 0.67)
_ANY_SPIKING = (True, "full_spike", "full_spike_v2")
# Each preset's published widths and depths, and its values of use_spike.
_VARIANTS: dict[str, tuple[tuple[Any, ...], tuple[Any, ...]]] = {
    "gen1": ((_S, _M), _ANY_SPIKING),
    "1mpx": ((_M,), _ANY_SPIKING),
    "n-caltech": ((_M,), (True,)),
}


def recipe(kind: type[ModelConfig], name: str) -> ModelConfig:
    """A published preset's settings, without the fields of its training recipe."""
    if name.lower() not in _VARIANTS:
        raise unknown("published recipe", name, _VARIANTS)
    preset = presets.load("models", name, RootModel[dict[str, Any]], "model preset").root
    return kind.resolve({name: {key: preset[key] for key in preset.keys() & kind.names()}})[0]


def matching(config: ModelConfig) -> str | None:
    """The published recipe whose weights have the shapes of this network, if there is one."""

    def shape(each: ModelConfig) -> list[Any]:
        return [each.input.in_dim, *map(each.values().get, _SHAPE)]

    values = config.values()
    for name, (sizes, spiking) in _VARIANTS.items():
        published = (values["width"], values["depth"]) in sizes and values["use_spike"] in spiking
        if published and shape(config) == shape(recipe(type(config), name)):
            return name
    return None

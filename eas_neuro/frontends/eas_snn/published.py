"""The recipes of the authors' published checkpoints, for weights that come with no settings."""

from typing import Any

from pydantic import ConfigDict

from eas_neuro import presets
from eas_neuro.errors import unknown
from eas_neuro.settings import Settings

# What a preset in models/ must share with the weights, besides its size.
_SHAPE = (
    "num_classes",
    "spiking_stem",
    "embedding",
    "embedding_depth",
    "embedding_ksize",
    "norm",
    "in_dim",
)
_S, _M = (0.5, 0.33), (0.75, 0.67)
_ANY_SPIKING = (True, "full_spike", "full_spike_v2")
# Each preset's published widths and depths, and its values of use_spike.
_VARIANTS: dict[str, tuple[tuple[Any, ...], tuple[Any, ...]]] = {
    "gen1": ((_S, _M), _ANY_SPIKING),
    "1mpx": ((_M,), _ANY_SPIKING),
    "n-caltech": ((_M,), (True,)),
}


class _Preset(Settings):
    model_config = ConfigDict(extra="ignore")  # The fields of its training recipe.


def recipe(name: str) -> Settings:
    if name.lower() not in _VARIANTS:
        raise unknown("published recipe", name, _VARIANTS)
    return presets.load("models", name, _Preset, "model preset")


def matching(shapes: Settings) -> str | None:
    """The published recipe whose weights have the shapes of this network, if there is one."""
    for name, (sizes, spiking) in _VARIANTS.items():
        if (shapes.width, shapes.depth) in sizes and shapes.use_spike in spiking:
            published = recipe(name)
            if all(getattr(shapes, key) == getattr(published, key) for key in _SHAPE):
                return name
    return None

"""Where a model came from, and what is known about how well it was converted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class LayerLoss(NamedTuple):
    """What quantization cost one layer, as measured when its network was imported.

    Attributes:
        layer: The layer's name.
        share: The error in its neurons' sums over a window, relative to their float values.
        description: The same in a sentence or two, with the likely cause.
    """

    layer: str
    share: float
    description: str


@dataclass(frozen=True)
class Provenance:
    """The record of a model's origin. No result is computed from it.

    Attributes:
        name: The file or the module that was exported.
        sha256: Its hash.
        configuration: The model's own settings, such as `architecture` and `width`.
        sources: For each setting that users may give, where its value came from.
        trained_with: The settings that must be as in training, and that the weights do not show.
        own_axes: Whether it keeps the input axes of a source network, which its user knows.
        losses: The layers that quantization changed noticeably.
    """

    name: str
    sha256: str
    configuration: Mapping[str, Any]
    sources: Mapping[str, str]
    trained_with: tuple[str, ...] = ()
    own_axes: bool = False
    losses: tuple[LayerLoss, ...] = ()

"""What every model's input module shares."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

BATCH_NORM_MOMENTUM = 0.03


@runtime_checkable
class ScalesOnData(Protocol):
    """An input module whose first weights depend on the data."""

    def initialize_from(self, bins: Tensor) -> None:
        """Scale the weights on some training windows, given as [Tm, B, C, H, W]."""


class Sampled(NamedTuple):
    """What an input module makes of a batch of bins.

    Attributes:
        slices: The first layer's input, as [slices, B, C, H, W].
        spikes: A sampler's own spikes, as [Tm, B, C, H, W] with the newest bin first, if asked for.
    """

    slices: Tensor
    spikes: Tensor | None = None

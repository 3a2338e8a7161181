"""What every model's input module shares."""

from typing import NamedTuple

from torch import Tensor

BATCH_NORM_MOMENTUM = 0.03


class Sampled(NamedTuple):
    """What an input module makes of a batch of bins.

    Attributes:
        slices: The first layer's input, as [slices, B, C, H, W].
        spikes: A sampler's own spikes, as [Tm, B, C, H, W] with the newest bin first, if asked for.
    """

    slices: Tensor
    spikes: Tensor | None = None

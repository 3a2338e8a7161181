"""The chain's own torch modules."""

from torch import Tensor, nn

from eas_neuro.models.sampled import Sampled


class ClippedCounts(nn.Module):
    """Clips the event counts. A chain has no sampler: its first layer reads every bin."""

    def __init__(self, max_count: int | None) -> None:
        super().__init__()
        self.max_count = max_count

    def forward(self, bins: Tensor, with_spikes: bool = False) -> Sampled:
        return Sampled(bins.clamp(max=self.max_count))

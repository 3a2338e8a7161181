"""The chain's layers: spiking convolutions in series, and a head for boxes or for classes."""

from collections.abc import Sequence
from itertools import count

from eas_neuro.events.spec import InputSpec
from eas_neuro.models.layers import SLICES, STRIDES, LayerBuilder, LayerSpec

CHAIN = "chain"


class ChainBuilder(LayerBuilder):
    """Adds the layers of a chain. Every neuron has a hard reset, as Lava's own has.

    Args:
        spec: The input.
        stages: Each stage's channels and depth.
        first_kernel: The kernel of the layer that reads the event counts.
        activation: The head's activation.
    """

    def __init__(
        self, spec: InputSpec, stages: Sequence[tuple[int, int]], first_kernel: int, activation: str
    ) -> None:
        super().__init__(("backbone",), activation, reset="hard")
        self.ends: list[LayerSpec] = []
        side, numbers = 2 * STRIDES[-1] >> len(stages), count()
        size = spec.in_dim, spec.Tm * side**2 * spec.in_dim, side
        x = self.keep(LayerSpec("patches", "patches", self.stage, (SLICES,), *size, True))
        for channels, depth in stages:
            for index in range(depth):
                kernel = first_kernel if x.kind == "patches" else 3
                stride = 2 if self.ends and not index else 1
                x = self.conv(f"{CHAIN}.{next(numbers)}", x, channels, kernel, stride)
            self.ends.append(x)

    def box_head(self, channels: int, depth: int, class_depth: int, classes: int) -> None:
        """Add a head that reads the last three stages, sums them top-down, and gives boxes."""
        taps = [self.rate(x) for x in self.ends[-len(STRIDES) :]]
        self.stage = "head"
        levels = [self.conv(f"head.stems.{level}", x, channels) for level, x in enumerate(taps)]
        for level in reversed(range(len(levels) - 1)):
            both = [levels[level], self.upsample(levels[level + 1])]
            levels[level] = self.add(f"head.sums.{level}", "add", both, channels, False)
        for level, x in enumerate(levels):
            self.towers(level, x, classes, depth, class_depth)

    def class_head(self, channels: int, classes: int) -> None:
        """Add a head that reads the last stage, averages over its map, and gives class scores."""
        tap = self.rate(self.ends[-1])
        self.stage = "head"
        mean = self.add(
            "head.mean", "mean", [self.conv("head.stem", tap, channels)], channels, False
        )
        self.add("head.classes", "predict", [mean], classes, False)

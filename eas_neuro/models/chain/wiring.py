"""The chain's layers."""

from collections.abc import Sequence
from itertools import count

from eas_neuro.events.spec import InputSpec
from eas_neuro.models.layers import SLICES, STRIDES, LayerSpec, Wiring

CHAIN = "chain"


def chain_layers(
    spec: InputSpec,
    stages: Sequence[tuple[int, int]],
    first_kernel: int,
    head_channels: int,
    classes: int,
    activation: str,
) -> list[LayerSpec]:
    """Convolutions in series, each into Lava's own neuron, and a head that reads the last stages.

    `stages` holds each stage's channels and depth.
    """
    wiring = Wiring(("backbone",), activation, reset="hard")
    ends = _stages(wiring, spec, stages, first_kernel)
    taps = [wiring.rate(x) for x in ends[-len(STRIDES) :]]
    wiring.stage = "head"
    levels = [wiring.conv(f"head.stems.{level}", x, head_channels) for level, x in enumerate(taps)]
    for level in reversed(range(len(levels) - 1)):
        both = [levels[level], wiring.upsample(levels[level + 1])]
        levels[level] = wiring.add(f"head.sums.{level}", "add", both, head_channels, False)
    for level, x in enumerate(levels):
        wiring.towers(level, x, classes)
    return list(wiring.layers.values())


def _stages(
    wiring: Wiring, spec: InputSpec, stages: Sequence[tuple[int, int]], first_kernel: int
) -> list[LayerSpec]:
    """Add the spiking layers, and give the last of each stage."""
    ends, numbers = list[LayerSpec](), count()
    side = 2 * STRIDES[-1] >> len(stages)
    size = spec.in_dim, spec.Tm * side**2 * spec.in_dim, side
    x = wiring.keep(LayerSpec("patches", "patches", wiring.stage, (SLICES,), *size, True))
    for channels, depth in stages:
        for index in range(depth):
            kernel = first_kernel if x.kind == "patches" else 3
            stride = 2 if ends and not index else 1
            x = wiring.conv(f"{CHAIN}.{next(numbers)}", x, channels, kernel, stride)
        ends.append(x)
    return ends

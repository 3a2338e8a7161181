"""The description of a model's layers, which its torch network and its float graph both follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

SLICES = "embedding"
"""The name of the input module, and of the value that it gives the first layer."""
BINS, SAMPLER, NORM, ROWS = "bins", "sampler", "norm", "rows"
STRIDES = (8, 16, 32)
PREDICTIONS = ("reg", "obj", "cls")

Kind = Literal[
    "stem", "patches", "conv", "add", "concat", "pool", "upsample", "rate", "mean", "predict"
]


@dataclass(frozen=True)
class LayerSpec:
    """One operation of a model, from which both its torch module and its graph ops are made.

    Its output has the input's sides divided by `reduction`. Its `kind` is one of these:

    stem      each 2x2 block of pixels to channels, in column order, then as `conv`
    patches   all bins of each patch of pixels to channels, as the graph's `SpaceToDepth`
    conv      convolution and batch norm, then PLIF neurons if it is `spiking`, else the activation
    rate      the mean over steps, where spikes leave for the host head
    mean      the mean over a whole map, which leaves one pixel
    predict   a 1x1 convolution with a bias

    A layer of EAS-SNN with weights has its module's name in the authors' checkpoints.
    """

    name: str
    kind: Kind
    stage: str
    sources: tuple[str, ...]
    in_channels: int
    channels: int
    reduction: int
    spiking: bool
    kernel: int = 1
    stride: int = 1
    activation: Any = "relu"
    reset: Literal["hard", "soft"] = "soft"
    accumulates: bool = False
    """Whether a `predict` layer reads spike counts, and so costs ACs."""

    @property
    def padding(self) -> int:
        return (self.kernel - 1) // 2

    @property
    def weight_key(self) -> str:
        if self.kind == "predict":
            return f"{self.name}.weight"
        return f"{self.name}.conv.0.weight" if self.spiking else f"{self.name}.conv.weight"


class LayerBuilder:
    """Collects a model's layers in running order. Each method adds some, and gives the last.

    Args:
        spiking_stages: The stages whose convolutions drive neurons.
        activation: What follows a convolution in any other stage.
        reset: The neurons' reset.
    """

    def __init__(
        self, spiking_stages: Sequence[str], activation: str, reset: Literal["hard", "soft"]
    ) -> None:
        self.spiking_stages, self.activation, self.reset = spiking_stages, activation, reset
        self.layers: dict[str, LayerSpec] = {}
        self.stage = "backbone"

    @property
    def spiking(self) -> bool:
        return self.stage in self.spiking_stages

    def towers(
        self, level: int, stem: LayerSpec, classes: int, depth: int = 2, class_depth: int = 2
    ) -> None:
        """Add YOLOX's head for one stride, with `predict` layers in the order of `PREDICTIONS`.

        The box tower has `depth` convolutions, and the class tower `class_depth`. With none, the
        classes are read from the box tower.
        """
        towers = {}
        for tower, convolutions in (("cls", class_depth), ("reg", depth)):
            x = stem
            for index in range(convolutions):
                x = self.conv(f"head.{tower}_convs.{level}.{index}", x, stem.channels, 3)
            if convolutions:
                towers[tower] = self.rate(x)
        for prediction, channels in zip(PREDICTIONS, (4, 1, classes), strict=True):
            name = f"head.{prediction}_preds.{level}" + (".0" if self.spiking else "")
            self.add(name, "predict", [towers.get(prediction, towers["reg"])], channels, False)

    def conv(
        self, name: str, x: LayerSpec, channels: int, kernel: int = 1, stride: int = 1
    ) -> LayerSpec:
        return self.add(name, "conv", [x], channels, self.spiking, kernel, stride)

    def concat(self, name: str, *parts: LayerSpec) -> LayerSpec:
        return self.add(name, "concat", [*parts], sum(p.channels for p in parts), self.spiking)

    def upsample(self, x: LayerSpec) -> LayerSpec:
        name, size = f"{x.name}.upsample", (x.channels, x.channels, x.reduction // 2)
        return self.keep(LayerSpec(name, "upsample", self.stage, (x.name,), *size, x.spiking))

    def enter(self, x: LayerSpec) -> LayerSpec:
        """A stage that does not spike receives firing rates."""
        return x if self.spiking else self.rate(x)

    def rate(self, x: LayerSpec) -> LayerSpec:
        if not x.spiking:
            return x
        size = x.channels, x.channels, x.reduction
        return self.keep(LayerSpec(f"{x.name}.count", "rate", x.stage, (x.name,), *size, False))

    def add(
        self,
        name: str,
        kind: Kind,
        sources: list[LayerSpec],
        channels: int,
        spiking: bool,
        kernel: int = 1,
        stride: int = 1,
    ) -> LayerSpec:
        names = tuple(source.name for source in sources)
        size = sources[0].channels, channels, sources[0].reduction * stride
        return self.keep(LayerSpec(name, kind, self.stage, names, *size, spiking, kernel, stride))

    def keep(self, layer: LayerSpec) -> LayerSpec:
        shared = {"activation": self.activation, "reset": self.reset, "accumulates": self.spiking}
        self.layers[layer.name] = layer = replace(layer, **shared)  # type: ignore[arg-type]
        return layer

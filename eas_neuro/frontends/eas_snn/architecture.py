"""The wiring of EAS-SNN and of the chain, which the float model and the float graph follow."""

from dataclasses import dataclass
from itertools import count
from typing import Literal

from eas_neuro.errors import UserError
from eas_neuro.settings import Settings

SLICES = "embedding"
CHAIN = "chain"
BATCH_NORM_EPS = 1e-3
STRIDES = (8, 16, 32)
PREDICTIONS = ("reg", "obj", "cls")
SPIKING_STAGES: dict[bool | str, tuple[str, ...]] = {
    False: (),
    True: ("backbone",),
    "full_spike": ("backbone", "fpn"),
    "full_spike_v2": ("backbone", "fpn", "head"),
}

Kind = Literal["stem", "patches", "conv", "add", "concat", "pool", "upsample", "rate", "predict"]


@dataclass(frozen=True)
class Layer:
    """One operation. Its output has the input's sides divided by `reduction`.

    stem      each 2x2 block of pixels to channels, in column order, then as `conv`
    patches   all bins of each patch of pixels to channels, as the graph's `SpaceToDepth`
    conv      convolution and batch norm, then PLIF neurons if it is `spiking`, else the activation
    rate      the mean over steps, where spikes leave for the host head
    predict   a 1x1 convolution with a bias

    With `spiking_stem` there is no `stem`: the first layer is a spiking `conv` of the slices.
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

    @property
    def padding(self) -> int:
        return (self.kernel - 1) // 2

    @property
    def weight_key(self) -> str:
        if self.kind == "predict":
            return f"{self.name}.weight"
        return f"{self.name}.conv.0.weight" if self.spiking else f"{self.name}.conv.weight"


def layers(settings: Settings) -> list[Layer]:
    """Every layer in running order. The first reads `SLICES`: the sampler's, or a chain's bins.

    The `predict` layers come in the order of `STRIDES`, and of `PREDICTIONS` within each.
    """
    return list((_Chain if settings.is_chain else _Yolox)(settings).layers.values())


def sampler_stacks(settings: Settings) -> tuple[list[str], list[str]]:
    """The modules that convolve the sampler's bins, and those that convolve its own spikes."""
    inputs, spikes = {
        "arsnn": ("input_conv", "gate_conv"),
        "rsnn": ("input_conv.layer", "gate_conv"),
        "snn": ("embedding_conv.layer", None),
    }.get(settings.embedding, (None, None))

    def stack(name: str | None) -> list[str]:
        depth = settings.embedding_depth if name else 0
        return [f"{sampler_module(settings)}.{name}.{2 * index}" for index in range(depth)]

    return stack(inputs), stack(spikes)


def sampler_module(settings: Settings) -> str:
    """With `norm`, the sampler is `embedding.0` and its batch norm is `embedding.1`."""
    return f"{SLICES}.0" if settings.norm else SLICES


class _Wiring:
    """What both detectors are built from. A subclass adds its layers when it is made."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.layers: dict[str, Layer] = {}
        self.stage = "backbone"

    @property
    def spiking(self) -> bool:
        return self.stage in SPIKING_STAGES[self.settings.use_spike]

    def towers(self, level: int, stem: Layer) -> None:
        towers = {}
        for tower in ("cls", "reg"):
            x = self.conv(f"head.{tower}_convs.{level}.0", stem, stem.channels, 3)
            x = self.conv(f"head.{tower}_convs.{level}.1", x, stem.channels, 3)
            towers[tower] = self.rate(x)
        for prediction, channels in zip(
            PREDICTIONS, (4, 1, self.settings.num_classes), strict=True
        ):
            name = f"head.{prediction}_preds.{level}" + (".0" if self.spiking else "")
            self.add(name, "predict", [towers.get(prediction, towers["reg"])], channels, False)

    def conv(self, name: str, x: Layer, channels: int, kernel: int = 1, stride: int = 1) -> Layer:
        return self.add(name, "conv", [x], channels, self.spiking, kernel, stride)

    def concat(self, name: str, *parts: Layer) -> Layer:
        return self.add(name, "concat", [*parts], sum(p.channels for p in parts), self.spiking)

    def upsample(self, x: Layer) -> Layer:
        name, size = f"{x.name}.upsample", (x.channels, x.channels, x.reduction // 2)
        return self.keep(Layer(name, "upsample", self.stage, (x.name,), *size, x.spiking))

    def enter(self, x: Layer) -> Layer:
        """A stage that does not spike receives firing rates."""
        return x if self.spiking else self.rate(x)

    def rate(self, x: Layer) -> Layer:
        if not x.spiking:
            return x
        size = x.channels, x.channels, x.reduction
        return self.keep(Layer(f"{x.name}.count", "rate", x.stage, (x.name,), *size, False))

    def add(
        self,
        name: str,
        kind: Kind,
        sources: list[Layer],
        channels: int,
        spiking: bool,
        kernel: int = 1,
        stride: int = 1,
    ) -> Layer:
        names = tuple(source.name for source in sources)
        size = sources[0].channels, channels, sources[0].reduction * stride
        return self.keep(Layer(name, kind, self.stage, names, *size, spiking, kernel, stride))

    def keep(self, layer: Layer) -> Layer:
        self.layers[layer.name] = layer
        return layer


class _Chain(_Wiring):
    """Convolutions in series, each into Lava's own neuron, and a head that taps the last stages."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        taps = [self.rate(x) for x in self.stages()[-len(STRIDES) :]]
        self.stage, width = "head", settings.head_channels
        levels = [self.conv(f"head.stems.{level}", x, width) for level, x in enumerate(taps)]
        for level in reversed(range(len(levels) - 1)):
            both = [levels[level], self.upsample(levels[level + 1])]
            levels[level] = self.add(f"head.sums.{level}", "add", both, width, False)
        for level, x in enumerate(levels):
            self.towers(level, x)

    def stages(self) -> list[Layer]:
        """The last layer of each stage. The first layer of all is the sampler."""
        settings, ends, numbers = self.settings, list[Layer](), count()
        side = 2 * STRIDES[-1] >> len(settings.channels)
        size = settings.in_dim, settings.Tm * side**2 * settings.in_dim, side
        x = self.keep(Layer("patches", "patches", self.stage, (SLICES,), *size, True))
        for channels, depth in zip(settings.channels, settings.depths, strict=True):
            for index in range(depth):
                kernel = settings.embedding_ksize if x.kind == "patches" else 3
                stride = 2 if ends and not index else 1
                x = self.conv(f"{CHAIN}.{next(numbers)}", x, channels, kernel, stride)
            ends.append(x)
        return ends


class _Yolox(_Wiring):
    def __init__(self, settings: Settings) -> None:
        if not (settings.width * 64).is_integer():
            raise UserError(f"width must be a multiple of 1/64, not {settings.width}.")
        super().__init__(settings)
        self.base = int(settings.width * 64)
        features = self.backbone()
        self.stage = "fpn"
        levels = self.fpn(*map(self.enter, features))
        self.stage = "head"
        for level, x in enumerate([self.enter(x) for x in levels]):
            self.towers(level, self.conv(f"head.stems.{level}", x, 4 * self.base))

    def backbone(self) -> list[Layer]:
        name, depth = "backbone.backbone.", max(round(3 * self.settings.depth), 1)
        x = self.keep(self.stem(name + "stem"))
        features = []
        for stage, units in (("dark2", depth), ("dark3", 3 * depth), ("dark4", 3 * depth)):
            x = self.conv(f"{name}{stage}.0", x, 2 * x.channels, 3, 2)
            x = self.csp(f"{name}{stage}.1", x, x.channels, units, residual=True)
            features.append(x)
        x = self.conv(name + "dark5.0", x, 2 * x.channels, 3, 2)
        x = self.csp(name + "dark5.2", self.spp(name + "dark5.1", x), x.channels, depth)
        return [*features[1:], x]

    def stem(self, name: str) -> Layer:
        reads, source = self.settings.in_dim, (SLICES,)
        if self.settings.spiking_stem:
            return Layer(name, "conv", self.stage, source, reads, self.base, 2, True, 6, 2)
        name += ".0.conv" if self.spiking else ".conv"
        return Layer(name, "stem", self.stage, source, 4 * reads, self.base, 2, False, 3)

    def fpn(self, fine: Layer, middle: Layer, coarse: Layer) -> list[Layer]:
        def merge(name: str, first: Layer, second: Layer, channels: int) -> Layer:
            both = self.concat(f"backbone.{name}.input", first, second)
            return self.csp(f"backbone.{name}", both, channels, round(3 * self.settings.depth))

        top = self.conv("backbone.lateral_conv0", coarse, middle.channels)
        x = merge("C3_p4", self.upsample(top), middle, middle.channels)
        centre = self.conv("backbone.reduce_conv1", x, fine.channels)
        p3 = merge("C3_p3", self.upsample(centre), fine, fine.channels)
        x = self.conv("backbone.bu_conv2", p3, fine.channels, 3, 2)
        p4 = merge("C3_n3", x, centre, middle.channels)
        x = self.conv("backbone.bu_conv1", p4, middle.channels, 3, 2)
        return [p3, p4, merge("C3_n4", x, top, coarse.channels)]

    def csp(self, name: str, x: Layer, channels: int, units: int, residual: bool = False) -> Layer:
        main = self.conv(f"{name}.conv1", x, channels // 2)
        for unit in (f"{name}.m.{index}" for index in range(units)):
            y = self.conv(f"{unit}.conv1", main, main.channels)
            y = self.conv(f"{unit}.conv2", y, main.channels, 3)
            main = self.add(unit, "add", [main, y], y.channels, y.spiking) if residual else y
        side = self.conv(f"{name}.conv2", x, channels // 2)
        return self.conv(f"{name}.conv3", self.concat(f"{name}.concat", main, side), channels)

    def spp(self, name: str, x: Layer) -> Layer:
        parts = [self.conv(f"{name}.conv1", x, x.channels // 2)]
        # Pooling 5x5 again and again equals the authors' 5x5, 9x9 and 13x13, with fewer synapses.
        for size in (5, 9, 13):
            last = parts[-1]
            parts.append(
                self.add(f"{name}.pool{size}", "pool", [last], last.channels, x.spiking, 5)
            )
        return self.conv(f"{name}.conv2", self.concat(f"{name}.concat", *parts), x.channels)

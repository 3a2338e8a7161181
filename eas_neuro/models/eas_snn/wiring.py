"""The layers of EAS-SNN's spiking YOLOX."""

from eas_neuro.errors import UserError
from eas_neuro.models.layers import SLICES, LayerBuilder, LayerSpec

SPIKING_STAGES: dict[bool | str, tuple[str, ...]] = {
    False: (),
    True: ("backbone",),
    "full_spike": ("backbone", "fpn"),
    "full_spike_v2": ("backbone", "fpn", "head"),
}


class Yolox(LayerBuilder):
    """YOLOX's backbone, FPN and head, at a width and a depth, under the authors' module names."""

    def __init__(self, width: float, depth: float, use_spike: bool | str, activation: str) -> None:
        if not (width * 64).is_integer():
            raise UserError(f"width must be a multiple of 1/64, not {width}.")
        super().__init__(SPIKING_STAGES[use_spike], activation, reset="soft")
        self.base, self.depth = int(width * 64), depth

    def build(self, reads: int, spiking_stem: bool, classes: int) -> list[LayerSpec]:
        """Every layer, for slices of so many channels. A spiking stem is a plain convolution."""
        features = self.backbone(reads, spiking_stem)
        self.stage = "fpn"
        levels = self.fpn(*map(self.enter, features))
        self.stage = "head"
        for level, x in enumerate([self.enter(x) for x in levels]):
            self.towers(level, self.conv(f"head.stems.{level}", x, 4 * self.base), classes)
        return list(self.layers.values())

    def backbone(self, reads: int, spiking_stem: bool) -> list[LayerSpec]:
        name, depth = "backbone.backbone.", max(round(3 * self.depth), 1)
        x = self.keep(self.stem(name + "stem", reads, spiking_stem))
        features = []
        for stage, units in (("dark2", depth), ("dark3", 3 * depth), ("dark4", 3 * depth)):
            x = self.conv(f"{name}{stage}.0", x, 2 * x.channels, 3, 2)
            x = self.csp(f"{name}{stage}.1", x, x.channels, units, residual=True)
            features.append(x)
        x = self.conv(name + "dark5.0", x, 2 * x.channels, 3, 2)
        x = self.csp(name + "dark5.2", self.spp(name + "dark5.1", x), x.channels, depth)
        return [*features[1:], x]

    def stem(self, name: str, reads: int, spiking: bool) -> LayerSpec:
        source = (SLICES,)
        if spiking:
            return LayerSpec(name, "conv", self.stage, source, reads, self.base, 2, True, 6, 2)
        name += ".0.conv" if self.spiking else ".conv"
        return LayerSpec(name, "stem", self.stage, source, 4 * reads, self.base, 2, False, 3)

    def fpn(self, fine: LayerSpec, middle: LayerSpec, coarse: LayerSpec) -> list[LayerSpec]:
        def merge(name: str, first: LayerSpec, second: LayerSpec, channels: int) -> LayerSpec:
            both = self.concat(f"backbone.{name}.input", first, second)
            return self.csp(f"backbone.{name}", both, channels, round(3 * self.depth))

        top = self.conv("backbone.lateral_conv0", coarse, middle.channels)
        x = merge("C3_p4", self.upsample(top), middle, middle.channels)
        centre = self.conv("backbone.reduce_conv1", x, fine.channels)
        p3 = merge("C3_p3", self.upsample(centre), fine, fine.channels)
        x = self.conv("backbone.bu_conv2", p3, fine.channels, 3, 2)
        p4 = merge("C3_n3", x, centre, middle.channels)
        x = self.conv("backbone.bu_conv1", p4, middle.channels, 3, 2)
        return [p3, p4, merge("C3_n4", x, top, coarse.channels)]

    def csp(
        self, name: str, x: LayerSpec, channels: int, units: int, residual: bool = False
    ) -> LayerSpec:
        main = self.conv(f"{name}.conv1", x, channels // 2)
        for unit in (f"{name}.m.{index}" for index in range(units)):
            y = self.conv(f"{unit}.conv1", main, main.channels)
            y = self.conv(f"{unit}.conv2", y, main.channels, 3)
            main = self.add(unit, "add", [main, y], y.channels, y.spiking) if residual else y
        side = self.conv(f"{name}.conv2", x, channels // 2)
        return self.conv(f"{name}.conv3", self.concat(f"{name}.concat", main, side), channels)

    def spp(self, name: str, x: LayerSpec) -> LayerSpec:
        parts = [self.conv(f"{name}.conv1", x, x.channels // 2)]
        # Pooling 5x5 again and again equals the authors' 5x5, 9x9 and 13x13, with fewer synapses.
        for size in (5, 9, 13):
            last = parts[-1]
            parts.append(
                self.add(f"{name}.pool{size}", "pool", [last], last.channels, x.spiking, 5)
            )
        return self.conv(f"{name}.conv2", self.concat(f"{name}.concat", *parts), x.channels)

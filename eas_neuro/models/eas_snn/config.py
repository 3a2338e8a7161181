"""EAS-SNN's settings, under the authors' names. The defaults are the paper's, for Gen1."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, model_validator

from eas_neuro import graph as op
from eas_neuro.errors import UserError
from eas_neuro.models.config import Activation, ModelConfig
from eas_neuro.models.eas_snn.recorded_settings import settle
from eas_neuro.models.eas_snn.sampler_ops import SamplerSettings, sampler_ops
from eas_neuro.models.eas_snn.weight_shapes import UNUSED_KEYS, architecture_of
from eas_neuro.models.eas_snn.wiring import Yolox
from eas_neuro.models.layers import LayerSpec
from eas_neuro.models.weights import Weights
from eas_neuro.settings import Layers, Values, word_reader

if TYPE_CHECKING:
    from torch import Tensor, nn

_Spiking = Annotated[
    Literal[False, True, "full_spike", "full_spike_v2"], word_reader("true", "false")
]


class SamplerModelConfig(SamplerSettings, ModelConfig):
    """What every detector with EAS-SNN's sampler shares."""

    input_settings = (
        *("input_size", "window", "Tm", "Tl", "aggregation", "measure", "data_name", "sensor"),
    )
    size_settings = (
        *("width", "depth", "input_size", "num_classes", "use_spike", "T", "Tm", "Ts"),
    )

    @property
    def spikes(self) -> bool:
        """Whether any layer after the sampler spikes."""
        return True

    @property
    def slices(self) -> int:
        """How many of the sampler's slices the detector reads. One is repeated at every step."""
        return self.Ts if self.embedding == "arsnn" and self.spikes and not self.norm else 1

    @property
    def trained_with(self) -> list[str]:
        fires, adaptive = self.embedding != "count", self.embedding == "arsnn"
        matters = {
            "input_size": True,
            "window": True,
            "Tm": True,
            "Ts": adaptive and self.spikes and not self.norm,
            "T": self.spikes,
            "Tl": self.input.data_name == "gen4",
            "data_name": True,
            "aggregation": self.input.in_dim == 2,
            "thresh": fires,
            "reset": fires,
            "readout": fires,
            "write_zero": adaptive,
            "abs": self.embedding in ("arsnn", "rsnn"),
        }
        return [name for name, counts in matters.items() if counts]

    def input_ops(self, weights: Weights) -> list[op.Node]:
        return sampler_ops(self, self.input, self.slices, weights)

    def input_module(self) -> "nn.Module":
        from eas_neuro.models.eas_snn.samplers import make_sampler  # It imports torch.

        return make_sampler(self, self.input.in_dim, self.slices)

    @model_validator(mode="after")
    def _check_slices(self) -> "SamplerModelConfig":
        if self.slices not in (1, self.T):
            raise ValueError(f"Ts must be 1 or equal T, which is {self.T}, not {self.Ts}")
        return self


class ChangedEasSnnConfig(SamplerModelConfig):
    """EAS-SNN's sampler and boxes, around layers that were recorded from a live module."""

    architecture = "custom"

    def layers(self) -> list[LayerSpec]:
        raise UserError("A custom network's layers come from its module. Export that in Python.")


class EasSnnConfig(SamplerModelConfig):
    """The paper's network.

    Attributes:
        depth: YOLOX's multiplier for the number of layers.
        width: Its multiplier for the number of channels.
        use_spike: Which stages spike: none, the backbone, the FPN too, or the head too.
        spiking_stem: Whether the first convolution drives neurons too.
        act: The activation of the layers that do not spike.
    """

    architecture = "eas-snn"

    depth: float = Field(0.33, gt=0, le=4)
    width: float = Field(0.5, ge=1 / 64, le=4)
    use_spike: _Spiking = True
    spiking_stem: bool = False
    act: Activation = "silu"

    @classmethod
    def for_weights(
        cls, state: Mapping[str, "Tensor"], overrides: Values, recorded: Layers, path: Path | None
    ) -> tuple[ModelConfig, dict[str, str]]:
        return settle(cls, architecture_of(state), overrides, recorded, path)

    @classmethod
    def ignores(cls, key: str) -> bool:
        return any(re.fullmatch(pattern, key) for pattern in UNUSED_KEYS.values())

    @property
    def spikes(self) -> bool:
        return bool(self.use_spike)

    @property
    def trained_with(self) -> list[str]:
        all_spike = self.spiking_stem and self.use_spike == "full_spike_v2"
        return [*super().trained_with, *(() if all_spike else ("act",))]

    def layers(self) -> list[LayerSpec]:
        wiring = Yolox(self.width, self.depth, self.use_spike, self.act)
        return wiring.build(self.input.in_dim, self.spiking_stem, len(self.task.labels))

    @model_validator(mode="after")
    def _check_stem(self) -> "EasSnnConfig":
        if self.spiking_stem and not self.use_spike:
            raise ValueError("spiking_stem needs a spiking backbone, and use_spike is False")
        return self

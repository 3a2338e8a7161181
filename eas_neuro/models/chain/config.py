"""The chain's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, model_validator

from eas_neuro import graph as op
from eas_neuro.errors import UserError
from eas_neuro.limits import MAX_CHANNELS
from eas_neuro.models.chain.wiring import CHAIN, ChainBuilder
from eas_neuro.models.config import Activation, ModelConfig
from eas_neuro.models.layers import BINS, SAMPLER, LayerSpec
from eas_neuro.models.outputs import ClassScores, ModelOutput
from eas_neuro.models.weights import Weights
from eas_neuro.settings import ASSUMED, DEFAULT, CommaSeparated, Layers, Steps, Values
from eas_neuro.tasks import Classification

if TYPE_CHECKING:
    from torch import Tensor, nn

Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]
Depth = Annotated[int, Field(ge=1, le=16)]


class ChainConfig(ModelConfig):
    """A chain has 3 to 5 stages. Each has half the size of the one before, and the last has 1/32.

    Attributes:
        channels: The width of each stage.
        depths: The number of layers in each stage.
        head_channels: The width of the head, which runs on the host.
        head_depth: The number of 3x3 convolutions in a detector's box tower.
        class_depth: The number in its class tower. With 0, the box tower gives the classes too.
        embedding_ksize: The kernel of the first layer, which reads patches of event counts.
        act: The head's activation.
    """

    architecture = "chain"
    input_settings = (
        *("input_size", "window", "Tm", "Tl", "binning", "resize", "centred", "max_count"),
        *("data_name", "sensor"),
    )
    # It pays for every count, so it repeats either all of a sensor's pixels or none.
    shared_defaults: ClassVar[Values] = {
        "max_count": 7,
        "binning": "fixed",
        "resize": "sum",
        "whole_zoom": True,
    }
    size_settings = (
        *("channels", "depths", "head_channels", "head_depth", "class_depth", "input_size"),
        *("num_classes", "T", "Tm", "max_count"),
    )
    tasks = ("detection", "classification")

    T: Steps = 2
    channels: Annotated[tuple[Channels, ...], CommaSeparated, Field(min_length=3, max_length=5)] = (
        48,
        64,
        96,
        96,
    )
    depths: Annotated[tuple[Depth, ...], CommaSeparated] = (2, 2, 2, 1)
    head_channels: Channels = 40
    head_depth: Depth = 2
    class_depth: int = Field(2, ge=0, le=16)
    embedding_ksize: int = 1
    act: Activation = "relu"

    @classmethod
    def recognizes(cls, state: Mapping[str, "Tensor"]) -> bool:
        return f"{CHAIN}.0.act.w" in state

    @classmethod
    def for_weights(
        cls, state: Mapping[str, "Tensor"], overrides: Values, recorded: Layers, path: Path | None
    ) -> tuple[ModelConfig, dict[str, str]]:
        if not recorded.get("checkpoint"):
            raise UserError(
                "these are a chain's weights alone. Give the checkpoint that training wrote."
            )
        config, sources = cls.resolve({"--set": overrides, **recorded})
        return config, {name: DEFAULT if x == ASSUMED else x for name, x in sources.items()}

    def layers(self) -> list[LayerSpec]:
        stages = list(zip(self.channels, self.depths, strict=True))
        builder = ChainBuilder(self.input, stages, self.embedding_ksize, self.act)
        classes = len(self.task.labels)
        if self.classifies:
            builder.class_head(self.head_channels, classes)
        else:
            builder.box_head(self.head_channels, self.head_depth, self.class_depth, classes)
        return list(builder.layers.values())

    @property
    def classifies(self) -> bool:
        """Whether its head gives one class for a window, and not boxes."""
        return isinstance(self.task, Classification)

    def describe(self) -> str:
        towers = ("head_depth=", "class_depth=") if self.classifies else ()
        return " ".join(x for x in super().describe().split() if not x.startswith(towers))

    @property
    def output(self) -> ModelOutput:
        return ClassScores() if self.classifies else super().output

    def input_ops(self, weights: Weights) -> list[op.Node]:
        spec = self.input
        bins = op.TensorType(spec.Tm, *spec.input_size, spec.in_dim)
        return [op.Input(BINS, SAMPLER, (), bins.counting(spec.max_count or 0))]

    def input_module(self) -> "nn.Module":
        from eas_neuro.models.chain.network import ClippedCounts  # It imports torch.

        return ClippedCounts(self.input.max_count)

    @model_validator(mode="after")
    def _check_chain(self) -> "ChainConfig":
        if len(self.depths) != len(self.channels):
            raise ValueError("channels and depths must each have a number for every stage")
        if self.T & (self.T - 1):
            raise ValueError(f"a chain's T must be a power of two, not {self.T}")
        if self.embedding_ksize not in (1, 3):
            raise ValueError(f"a chain's embedding_ksize is 1 or 3, not {self.embedding_ksize}")
        if self.input.max_count is None:
            raise ValueError("a chain needs a max_count")
        if self.input.resize not in ("sum", "nearest"):
            raise ValueError("a chain reads whole counts, so its resize is sum or nearest")
        return self

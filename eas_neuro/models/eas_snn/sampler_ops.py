"""The sampler's settings, and its ops in a float graph."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from eas_neuro import graph as op
from eas_neuro.events.spec import InputSpec
from eas_neuro.models.layers import BINS, NORM, SAMPLER, SLICES
from eas_neuro.models.weights import Weights, same_size_conv
from eas_neuro.settings import OrNone, SettingGroup, Steps

# For each sampler, the modules that convolve its bins, and those that convolve its own spikes.
_STACKS = {
    "arsnn": ("input_conv", "gate_conv"),
    "rsnn": ("input_conv.layer", "gate_conv"),
    "snn": ("embedding_conv.layer", None),
}


class SamplerSettings(SettingGroup):
    """The settings of the sampler, which the authors call the embedding."""

    embedding: Literal["arsnn", "rsnn", "snn", "count"] = "arsnn"
    embedding_depth: int = Field(2, ge=1, le=8)
    embedding_ksize: int = Field(5, ge=1, le=15)
    norm: Annotated[bool, BeforeValidator(lambda x: x != "none" and x)] = False
    Ts: Steps = 1
    write_zero: bool = True
    abs: bool = False
    readout: Literal["sum", "avg", "last"] = "sum"
    thresh: float = Field(1.0, ge=1 / 256, le=64)
    reset: Annotated[Annotated[float, Field(ge=-64, le=64)] | None, OrNone] = 0.0
    spike_attach: bool = True  # It changes only gradients.

    @model_validator(mode="after")
    def _check_sampler(self) -> "SamplerSettings":
        if self.readout == "avg" and self.embedding in ("rsnn", "snn"):
            raise ValueError(f"readout must be sum or last for {self.embedding}, not avg")
        if self.embedding_ksize % 2 == 0:
            raise ValueError(f"embedding_ksize must be odd, not {self.embedding_ksize}")
        return self


def sampler_ops(
    settings: SamplerSettings, spec: InputSpec, slices: int, weights: Weights
) -> list[op.Node]:
    """The bins, the sampler that makes so many slices of them, and any batch norm after it."""
    bins = op.TensorType(spec.Tm, *spec.input_size, spec.in_dim)
    ops: list[op.Node] = [op.Input(BINS, SAMPLER, (), bins)]
    if settings.embedding == "count":
        ops.append(op.TimeSum(SAMPLER, SAMPLER, (BINS,)))
    else:
        ops.append(_sampler(settings, spec.in_dim, slices, weights))
    if settings.norm:
        ops.append(weights.batch_norm(NORM, SAMPLER, SAMPLER, f"{SLICES}.1", spec.in_dim))
    return ops


def _sampler(settings: SamplerSettings, reads: int, slices: int, weights: Weights) -> op.Sampler:
    # With `norm`, the sampler is `embedding.0` and its batch norm is `embedding.1`.
    module = f"{SLICES}.0" if settings.norm else SLICES
    gated, size = settings.embedding != "snn", settings.embedding_ksize
    wide = reads * (2 if gated else 1)

    def conv(stack: str, index: int) -> op.FloatConv:
        name = f"{module}.{stack}.{2 * index}"
        weight = weights.tensor(f"{name}.weight", wide, wide if index else reads, size, size)
        return same_size_conv(weight, weights.tensor(f"{name}.bias", wide))

    inputs, spikes = (
        tuple(conv(stack, index) for index in range(settings.embedding_depth)) if stack else ()
        for stack in _STACKS[settings.embedding]
    )
    return op.Sampler(
        SAMPLER,
        SAMPLER,
        (BINS,),
        input_stack=inputs,
        spike_stack=spikes,
        leak=None if gated else weights.sigmoid(f"{module}.cell.decay"),
        threshold=settings.thresh,
        reset=settings.reset,
        readout=settings.readout,
        adaptive=settings.embedding == "arsnn",
        flush=not settings.write_zero,
        rectify=settings.abs and gated,
        slices=slices,
    )

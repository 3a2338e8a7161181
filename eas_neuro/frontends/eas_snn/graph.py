"""EAS-SNN's wiring and weights as a float graph."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.frontends.eas_snn import architecture
from eas_neuro.frontends.eas_snn.architecture import BATCH_NORM_EPS, SLICES, STRIDES, Layer
from eas_neuro.settings import Settings

BINS, SAMPLER, NORM, ROWS = "bins", "sampler", "norm", "rows"
_STATISTICS = ("weight", "bias", "running_mean", "running_var")


def float_graph(settings: Settings, weights: Mapping[str, NDArray] | None = None) -> op.Graph:
    """From bins to a row for each anchor. Without `weights`, it serves for sizes and counts."""
    builder, layers = _Builder(settings, weights), architecture.layers(settings)
    nodes = list(builder.sampling())
    slices = nodes[-1].name
    for layer in layers:
        nodes += builder.ops(layer, tuple(slices if x == SLICES else x for x in layer.sources))
    maps = [layer.name for layer in layers if layer.kind == "predict"]
    levels = [
        op.Concat(f"head.level{n}", "head", tuple(maps[3 * n : 3 * n + 3]))
        for n in range(len(STRIDES))
    ]
    rows = op.DecodeBoxes(ROWS, "head", tuple(level.name for level in levels), STRIDES)
    return op.Graph((*nodes, *levels, rows), (ROWS,), settings.T)


def sampling(settings: Settings, weights: Mapping[str, NDArray]) -> list[op.Node]:
    """The bins, the sampler, and any batch norm after it."""
    return list(_Builder(settings, weights).sampling())


def unfocus(weight: NDArray) -> NDArray:
    """The Focus stem's weight as a kernel of twice the size and stride, on the plain input."""
    channels, _, size, _ = weight.shape
    blocks = weight.reshape(channels, 2, 2, -1, size, size)  # the pixel's column, then its row
    return blocks.transpose(0, 3, 4, 2, 5, 1).reshape(channels, -1, 2 * size, 2 * size)


def batch_norm(weights: Mapping[str, NDArray], module: str) -> op.Affine:
    statistics = (weights[f"{module}.{key}"] for key in _STATISTICS)
    return op.Affine.batch_norm(module, "", "", statistics, BATCH_NORM_EPS)


class _Builder:
    def __init__(self, settings: Settings, weights: Mapping[str, NDArray] | None) -> None:
        self.settings, self.weights = settings, weights

    def tensor(self, key: str, *shape: int) -> NDArray:
        if self.weights is None:
            return np.broadcast_to(np.float32(0.5 / np.prod(shape[1:])), shape)
        return self.weights[key]

    def sigmoid(self, key: str) -> float:
        return float(np.exp(-np.logaddexp(0, -float(self.tensor(key)))))

    def norm(self, name: str, stage: str, source: str, module: str, channels: int) -> op.Affine:
        statistics = (self.tensor(f"{module}.{key}", channels) for key in _STATISTICS)
        return op.Affine.batch_norm(name, stage, source, statistics, BATCH_NORM_EPS)

    def sampling(self) -> Iterator[op.Node]:
        settings = self.settings
        bins = op.TensorType(settings.Tm, *settings.input_size, settings.in_dim)
        if settings.max_count:
            yield op.Input(BINS, SAMPLER, (), bins.counting(settings.max_count))
            return
        yield op.Input(BINS, SAMPLER, (), bins)
        if settings.embedding == "count":
            yield op.TimeSum(SAMPLER, SAMPLER, (BINS,))
        else:
            yield self.sampler()
        if settings.norm:
            yield self.norm(NORM, SAMPLER, SAMPLER, f"{SLICES}.1", settings.in_dim)

    def sampler(self) -> op.Sampler:
        settings, size = self.settings, self.settings.embedding_ksize
        gated = settings.embedding != "snn"
        wide = settings.in_dim * (2 if gated else 1)

        def conv(index: int, module: str) -> op.FloatConv:
            weight = self.tensor(
                f"{module}.weight", wide, wide if index else settings.in_dim, size, size
            )
            return _conv(weight, self.tensor(f"{module}.bias", wide))

        inputs, spikes = (
            tuple(conv(*each) for each in enumerate(stack))
            for stack in architecture.sampler_stacks(settings)
        )
        return op.Sampler(
            SAMPLER,
            SAMPLER,
            (BINS,),
            input_stack=inputs,
            spike_stack=spikes,
            leak=None
            if gated
            else self.sigmoid(f"{architecture.sampler_module(settings)}.cell.decay"),
            threshold=settings.thresh,
            reset=settings.reset,
            readout=settings.readout,
            adaptive=settings.embedding == "arsnn",
            flush=not settings.write_zero,
            rectify=settings.abs and gated,
            slices=settings.slices,
        )

    def ops(self, layer: Layer, sources: tuple[str, ...]) -> list[op.Node]:
        head = layer.name, layer.stage, sources
        match layer.kind:
            case "patches":
                return [op.SpaceToDepth(*head, layer.reduction)]
            case "add":
                return [op.Add(*head)]
            case "concat":
                return [op.Concat(*head)]
            case "upsample":
                return [op.Upsample(*head)]
            case "rate":
                return [op.TimeSum(*head, mean=True)]
            case "pool":
                kernel, margin = (layer.kernel,) * 2, (layer.padding,) * 2
                return [op.Pool(*head, "max", op.Geometry(kernel, padding=margin))]
        size = layer.channels, layer.in_channels, layer.kernel, layer.kernel
        weight = self.tensor(layer.weight_key, *size)
        if layer.kind == "predict":
            conv = _conv(weight, self.tensor(f"{layer.name}.bias", layer.channels))
            return [op.Conv(*head, conv, accumulates=self.settings.use_spike == "full_spike_v2")]
        weight, stride = (unfocus(weight), 2) if layer.kind == "stem" else (weight, layer.stride)
        conv = _conv(weight, np.zeros(layer.channels), stride)
        summed = op.Conv(f"{layer.name}.conv", layer.stage, sources, conv)
        norm = self.norm(
            f"{layer.name}.bn", layer.stage, summed.name, f"{layer.name}.bn", layer.channels
        )
        head = layer.name, layer.stage, (norm.name,)
        if not layer.spiking:
            return [summed, norm, op.Activate(*head, self.settings.act)]
        decay = 1 - self.sigmoid(f"{layer.name}.act.w")
        return [
            summed,
            norm,
            op.LIF(*head, decay, reset="hard" if self.settings.is_chain else "soft"),
        ]


def _conv(weight: NDArray, bias: NDArray, stride: int = 1) -> op.FloatConv:
    margin = (weight.shape[-1] - 1) // 2
    return op.FloatConv(
        weight.transpose(0, 2, 3, 1), bias, stride=(stride,) * 2, padding=(margin,) * 2
    )

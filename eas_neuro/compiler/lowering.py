"""From the architecture and its float weights to the integer graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from eas_neuro import graph as op
from eas_neuro.arithmetic import DECAY_ONE, WEIGHT_BITS, to_fixed
from eas_neuro.compiler.folding import Weights, batch_norm, decay, fold, unfocus
from eas_neuro.compiler.rounding import round_encoder, round_filter, round_spiking
from eas_neuro.frontends.eas_snn.architecture import (
    SLICES,
    Layer,
    layers,
    sampler_module,
    sampler_stacks,
)
from eas_neuro.graph.edges import infer_edges
from eas_neuro.settings import Settings

Bits = int | Callable[[str], int]


def lower(
    weights: Weights,
    settings: Settings,
    bits: Bits = WEIGHT_BITS,
    moments: Mapping[str, NDArray] | None = None,
) -> op.Graph:
    """`bits`, for all layers or by name, is for the chip. Layers on the host keep 8 bits."""
    return _Lowering(weights, settings, bits, moments or {}).graph()


def blank_graph(settings: Settings, bits: Bits = WEIGHT_BITS) -> op.Graph:
    """The graph's shapes with every weight zero, for counting and sizing without a checkpoint."""
    return _Blank(defaultdict(lambda: np.zeros(())), settings, bits, {}).graph()


def ann_layers(settings: Settings) -> tuple[op.AnnLayer, ...]:
    """The convolutions that are left to the ANN part."""
    height, width = settings.input_size
    adds = settings.use_spike == "full_spike_v2"
    return tuple(
        op.AnnLayer(
            layer.name,
            layer.stage,
            height * layer.stride // layer.reduction,
            width * layer.stride // layer.reduction,
            layer.in_channels,
            layer.channels,
            layer.kernel,
            layer.stride,
            adds=layer.sources[0] if adds else None,
        )
        for layer in layers(settings)
        if layer.kind in ("stem", "conv", "predict") and not in_graph(layer, settings)
    )


def in_graph(layer: Layer, settings: Settings) -> bool:
    return (
        layer.spiking or layer.kind == "rate" or (layer.kind == "stem" and bool(settings.use_spike))
    )


class _Lowering:
    def __init__(
        self, weights: Weights, settings: Settings, bits: Bits, moments: Mapping[str, NDArray]
    ) -> None:
        self.weights, self.settings, self.moments = weights, settings, moments
        self.bits_of = bits if callable(bits) else lambda name: bits
        self.nodes: list[op.Node] = []

    def graph(self) -> op.Graph:
        slices = self.front_end()
        for layer in layers(self.settings):
            if in_graph(layer, self.settings):
                sources = tuple(slices if name == SLICES else name for name in layer.sources)
                self.nodes.append(self.node(layer, sources))
        counts = tuple(node.name for node in self.nodes if isinstance(node, op.Count))
        return op.Graph(tuple(self.nodes), counts or (slices,), self.settings.T)

    def front_end(self) -> str:
        """Add everything before the stem, and give the name of the slices."""
        settings = self.settings
        shape = settings.Tm, *settings.input_size, settings.in_dim
        self.nodes.append(op.Input("bins", "sampler", (), *shape))
        if settings.embedding == "count":
            self.nodes.append(op.BinSum("sampler", "sampler", ("bins",)))
        else:
            self.nodes.append(self.sampler())
        if settings.norm:
            gain, bias = self.norm()
            scaling = round_filter(np.diag(gain)[:, :, None, None], bias)
            self.nodes.append(op.RealConv("norm", "sampler", ("sampler",), scaling, "none"))
        return self.nodes[-1].name

    def sampler(self) -> op.Sampler:
        settings, leak = self.settings, None
        inputs, spikes = (
            tuple(round_filter(*self.sampler_conv(name, index)) for index, name in enumerate(stack))
            for stack in sampler_stacks(settings)
        )
        if settings.embedding == "snn":
            logit = float(self.weights[f"{sampler_module(settings)}.cell.decay"])
            leak = round(float(expit(logit)) * DECAY_ONE)
        return op.Sampler(
            "sampler",
            "sampler",
            ("bins",),
            input_stack=inputs,
            spike_stack=spikes,
            leak=leak,
            threshold=int(to_fixed(settings.thresh)),
            reset=None if settings.reset is None else int(to_fixed(settings.reset)),
            readout=settings.readout,
            adaptive=settings.embedding == "arsnn",
            flush=not settings.write_zero,
            rectify=settings.abs and settings.embedding != "snn",
            slices=settings.slices,
        )

    def node(self, layer: Layer, sources: tuple[str, ...]) -> op.Node:
        head = layer.name, layer.stage, sources
        if layer.kind == "stem":
            weight, bias = self.folded(layer)
            return op.RealConv(*head, round_filter(unfocus(weight), bias, 2), self.settings.act)
        if layer.kind == "pool":
            return op.MaxPool(*head, layer.kernel)
        if layer.kind != "conv":
            plain = {"add": op.Add, "concat": op.Concat, "upsample": op.Upsample, "rate": op.Count}
            return plain[layer.kind](*head)
        if isinstance(self.nodes[-1], op.RealConv):
            kept = decay(self.weights, layer)
            return op.Encoder(*head, *round_encoder(*self.folded(layer), kept, layer.stride))
        return self.spiking_conv(layer)

    def spiking_conv(self, layer: Layer) -> op.SpikingConv:
        steps, bits = self.settings.T, self.bits_of(layer.name)
        peak = infer_edges(self.nodes, layer.sources, steps)[layer.sources[0]].peak
        kept, moments = decay(self.weights, layer), self.moments.get(layer.name)
        result = round_spiking(*self.folded(layer), kept, bits, steps, peak, moments)
        head = layer.name, layer.stage, layer.sources
        return op.SpikingConv(
            *head, result.weights, layer.stride, bits, result.neurons, result.error
        )

    def folded(self, layer: Layer) -> tuple[NDArray, NDArray]:
        return fold(self.weights, layer)

    def norm(self) -> tuple[NDArray, NDArray]:
        return batch_norm(self.weights, f"{SLICES}.1")

    def sampler_conv(self, name: str, index: int) -> tuple[NDArray, NDArray]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


class _Blank(_Lowering):
    def spiking_conv(self, layer: Layer) -> op.SpikingConv:
        weights = np.zeros((layer.channels, layer.kernel, layer.kernel, layer.in_channels), np.int8)
        ones = np.ones(layer.channels, np.int32)
        head, neurons = (layer.name, layer.stage, layer.sources), op.Neurons(0, ones, ones, ones)
        return op.SpikingConv(*head, weights, layer.stride, self.bits_of(layer.name), neurons)

    def folded(self, layer: Layer) -> tuple[NDArray, NDArray]:
        return _zeros(layer.channels, layer.in_channels, layer.kernel)

    def norm(self) -> tuple[NDArray, NDArray]:
        return np.ones(self.settings.in_dim), np.zeros(self.settings.in_dim)

    def sampler_conv(self, name: str, index: int) -> tuple[NDArray, NDArray]:
        settings = self.settings
        channels = settings.in_dim * (1 if settings.embedding == "snn" else 2)
        return _zeros(channels, channels if index else settings.in_dim, settings.embedding_ksize)


def _zeros(channels: int, reads: int, size: int) -> tuple[NDArray, NDArray]:
    return np.zeros((channels, reads, size, size)), np.zeros(channels)

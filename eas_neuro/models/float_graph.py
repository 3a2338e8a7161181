"""A model's layers and weights as a float graph."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.layers import SLICES, LayerSpec
from eas_neuro.models.weights import Weights, same_size_conv


def float_graph(config: ModelConfig, arrays: Mapping[str, NDArray] | None = None) -> op.Graph:
    """The graph from bins to the model's output. Without `arrays`, it serves for sizes alone."""
    weights, layers = Weights(arrays), config.layers()
    nodes = config.input_ops(weights)
    slices = nodes[-1].name
    for layer in layers:
        sources = tuple(slices if x == SLICES else x for x in layer.sources)
        nodes += _ops(layer, weights, sources, config.input.input_size)
    nodes += config.output.ops([layer.name for layer in layers if layer.kind == "predict"])
    return op.Graph(tuple(nodes), (nodes[-1].name,), config.T)


def unfocus(weight: NDArray) -> NDArray:
    """The Focus stem's weight as a kernel of twice the size and stride, on the plain input."""
    channels, _, size, _ = weight.shape
    blocks = weight.reshape(channels, 2, 2, -1, size, size)  # the pixel's column, then its row
    return blocks.transpose(0, 3, 4, 2, 5, 1).reshape(channels, -1, 2 * size, 2 * size)


def _ops(
    layer: LayerSpec, weights: Weights, sources: tuple[str, ...], input_size: tuple[int, int]
) -> list[op.Node]:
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
        case "mean":
            rows, columns = (side // layer.reduction for side in input_size)
            return [op.Pool(*head, "avg", op.Geometry((rows, columns)))]
        case "pool":
            kernel, margin = (layer.kernel,) * 2, (layer.padding,) * 2
            return [op.Pool(*head, "max", op.Geometry(kernel, padding=margin))]
    size = layer.channels, layer.in_channels, layer.kernel, layer.kernel
    weight = weights.tensor(layer.weight_key, *size)
    if layer.kind == "predict":
        conv = same_size_conv(weight, weights.tensor(f"{layer.name}.bias", layer.channels))
        return [op.Conv(*head, conv, accumulates=layer.accumulates)]
    weight, stride = (unfocus(weight), 2) if layer.kind == "stem" else (weight, layer.stride)
    conv = same_size_conv(weight, np.zeros(layer.channels), stride)
    summed = op.Conv(f"{layer.name}.conv", layer.stage, sources, conv)
    norm = weights.batch_norm(
        f"{layer.name}.bn", layer.stage, summed.name, f"{layer.name}.bn", layer.channels
    )
    head = layer.name, layer.stage, (norm.name,)
    if not layer.spiking:
        return [summed, norm, op.Activate(*head, layer.activation)]
    decay = 1 - weights.sigmoid(f"{layer.name}.act.w")
    return [summed, norm, op.LIF(*head, decay, reset=layer.reset)]

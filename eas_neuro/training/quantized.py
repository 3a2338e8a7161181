"""Quantization-aware training: a network that computes with the weights the chip will get."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eas_neuro.compiler import prepare
from eas_neuro.compiler.quantization import quantize_layer, reads_spikes
from eas_neuro.graph import Neuron
from eas_neuro.models import ModelConfig
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.layers import LayerSpec
from eas_neuro.models.network import Block, Network, as_images
from eas_neuro.models.weights import batch_norm


class QuantizedNetwork(Network):
    """A network that trains through the compiler's quantizer, with straight-through gradients.

    The compiler quantizes a weight with its batch norm folded in. Dividing by the norm's gain again
    lets a norm that is not frozen go on measuring the quantized layer, which makes up for much of
    the error. Until the first call of `quantize`, it is the float network.
    """

    def __init__(self, config: ModelConfig, bits: int) -> None:
        super().__init__(config)
        self.bits = bits
        self.quantized: dict[str, Tensor] = {}

    def quantize(self) -> None:
        """Quantize the weights as they now are. The network uses these until the next call."""
        state, weights = self.state_dict(), self.arrays()
        graph = prepare(float_graph(self.config, weights))
        for layer in (layer for layer in self.layers if layer.spiking and layer.kind == "conv"):
            if not (isinstance(node := graph[layer.name], Neuron) and reads_spikes(graph, node)):
                continue
            integer, scale = quantize_layer(graph, node, self.bits)
            gain = (scale * batch_norm(weights, f"{layer.name}.bn").gain)[:, None, None, None]
            integers, key = integer.connections[0].weights.transpose(0, 3, 1, 2), layer.weight_key
            unfolded = weights[key].astype(np.float64)
            np.divide(integers, gain, out=unfolded, where=gain != 0)
            self.quantized[key] = torch.from_numpy(unfolded).to(state[key])

    def compute(self, layer: LayerSpec, sources: list[Tensor]) -> Tensor:
        if layer.weight_key not in self.quantized:
            return super().compute(layer, sources)
        block, exact = self.get_submodule(layer.name), self.get_parameter(layer.weight_key)
        assert isinstance(block, Block)
        weight = self.quantized[layer.weight_key] + (exact - exact.detach())
        summed = F.conv2d(as_images(sources[0]), weight, None, layer.stride, layer.padding)
        return block.activate(summed, len(sources[0]))

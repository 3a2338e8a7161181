"""A network that computes with the weights the compiler will give the chip."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from eas_neuro.compiler import folding
from eas_neuro.compiler.lowering import blank_graph
from eas_neuro.compiler.rounding import round_spiking
from eas_neuro.frontends.eas_snn.architecture import Layer
from eas_neuro.frontends.eas_snn.model import Network
from eas_neuro.frontends.eas_snn.model.network import Block, as_images, as_steps
from eas_neuro.graph import SpikingConv
from eas_neuro.settings import Settings


class RoundedNetwork(Network):
    """Gradients pass straight through the rounding, to the float weights beneath.

    The compiler rounds a weight with its batch norm folded in. Dividing by the norm's gain again
    lets the norm go on measuring the rounded layer, which makes up for much of the error.
    """

    def __init__(self, settings: Settings, bits: int) -> None:
        super().__init__(settings)
        self.bits = bits
        graph = blank_graph(settings)
        self._peaks = {
            node.name: graph.edges[node.sources[0]].peak
            for node in graph.nodes
            if isinstance(node, SpikingConv)
        }
        self.rounded: dict[str, Tensor] = {}

    def round(self) -> None:
        """Round the weights as they now are. The network uses these until the next call."""
        state = self.state_dict()
        weights = {key: value.cpu().numpy() for key, value in state.items()}
        for layer in (layer for layer in self.layers if layer.name in self._peaks):
            constants = *folding.fold(weights, layer), folding.decay(weights, layer)
            result = round_spiking(*constants, self.bits, self.settings.T, self._peaks[layer.name])
            gain = folding.batch_norm(weights, f"{layer.name}.bn")[0][:, None, None, None]
            key = layer.weight_key
            unfolded = weights[key].astype(np.float64)
            np.divide(result.as_float()[0], gain, out=unfolded, where=gain != 0)
            self.rounded[key] = torch.from_numpy(unfolded).to(state[key])

    def compute(self, layer: Layer, sources: list[Tensor]) -> Tensor:
        if layer.name not in self._peaks:
            return super().compute(layer, sources)
        block, exact = self.get_submodule(layer.name), self.get_parameter(layer.weight_key)
        assert isinstance(block, Block)
        weight = self.rounded[layer.weight_key] + (exact - exact.detach())
        summed = F.conv2d(as_images(sources[0]), weight, None, layer.stride, layer.padding)
        return block.act(as_steps(block.bn(summed), len(sources[0])))

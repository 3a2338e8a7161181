"""Against the real NeuroBench, where it is installed."""

import pytest
import torch
from random_graphs import random_bins, random_graph

from eas_neuro.backends.cpu import Program
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.models import load_energy_models

pytest.importorskip("neurobench", reason="an optional cross-check: see docs/energy.md")

from neurobench.metrics import static, workload
from neurobench.models.torch_model import TorchModel


class Replay(torch.nn.Module):
    """Shows NeuroBench's hooks each layer's weights, input and spikes. Steps are the batch."""

    def __init__(self, nodes):
        super().__init__()
        self.nodes = nodes
        self.convolutions = torch.nn.ModuleList()
        self.neurons = torch.nn.ModuleList(torch.nn.ReLU() for _ in nodes)
        for node in (layer.synapses[0] for layer in nodes):
            channels, size, _, reads = node.weights.shape
            layer = torch.nn.Conv2d(reads, channels, size, node.stride, node.padding, bias=False)
            layer.weight.data = torch.tensor(node.weights).permute(0, 3, 1, 2).float()
            self.convolutions.append(layer.requires_grad_(False))

    def forward(self, values):
        for node, layer, neurons in zip(self.nodes, self.convolutions, self.neurons, strict=True):
            layer(torch.tensor(values[node.sources[0]]).permute(0, 3, 1, 2).float())
            neurons(torch.tensor(values[node.name]).float())


@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree(seed):
    graph = random_graph(seed, bits=3)
    accumulator = EnergyAccumulator(graph, graph.costs(), load_energy_models("paper")[1])
    program, model = (
        Program(graph, (), list(graph.edges)),
        TorchModel(Replay(graph.spiking_layers[1:])),
    )
    operations, sparsities = workload.SynapticOperations(), []
    model.register_hooks()
    for window in range(3):
        values = program({"bins": random_bins(graph, window)})
        accumulator.add(values, window)
        model(values)
        operations(model, None, (torch.zeros(1), None))
        sparsities.append(workload.ActivationSparsity()(model, None, None))
        model.reset_hooks()
    ours = accumulator.neurobench.metrics()

    assert all(operations.compute().values())
    assert ours["SynapticOperations"] == operations.compute()
    assert ours["ActivationSparsity"] == pytest.approx(sum(sparsities) / 3)
    assert round(ours["ConnectionSparsity"], 4) == static.ConnectionSparsity()(model) > 0
    assert ours["ParameterCount"] == static.ParameterCount()(model)
    for parameter in model.net.parameters():
        parameter.data = parameter.data.to(torch.int8)
    assert ours["Footprint"] == static.Footprint()(model)

"""A module's metrics against the real NeuroBench, where it is installed."""

import pytest
import snntorch
import torch
from jelly_networks import Net
from profiled_networks import spikes
from torch import nn

from eas_neuro import profile

pytest.importorskip("neurobench", reason="an optional cross-check: see docs/energy.md")

from neurobench.metrics import static, workload
from neurobench.models.snntorch_models import SNNTorchModel


@pytest.mark.parametrize("seed", range(4))
def test_metrics_agree(seed):
    torch.manual_seed(seed)
    net = nn.Sequential(
        *(nn.Conv2d(2, 6, 3, 2, 1), snntorch.Leaky(0.9, 0.2, init_hidden=True)),
        *(nn.Conv2d(6, 6, 3, padding=1, groups=3), snntorch.Leaky(0.9, 0.2, init_hidden=True)),
        *(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(54, 5)),
        snntorch.Leaky(0.9, 0.2, init_hidden=True, output=True),
    ).requires_grad_(False)
    for weights in net.parameters():
        weights *= torch.rand_like(weights) < 0.8
    batches = [spikes(3, 4, 2, 12, 12) * (torch.randn(12).sign() if seed % 2 else 1) for _ in "ab"]
    module = Net(lambda self, x: [self.net(step) for step in x.unbind(1)], net=net)
    ours = profile(module, batches, batch_axis=0).neurobench

    model, operations, sparsities = SNNTorchModel(net), workload.SynapticOperations(), []
    assert ours["Footprint"] == static.Footprint()(model)
    assert ours["ParameterCount"] == static.ParameterCount()(model)
    assert round(ours["ConnectionSparsity"], 4) == static.ConnectionSparsity()(model) > 0
    model.register_hooks()
    for x in batches:
        model(x)
        operations(model, None, (x, None))
        sparsities.append(workload.ActivationSparsity()(model, None, None))
        model.reset_hooks()
    assert all(operations.compute().values())
    assert ours["SynapticOperations"] == pytest.approx(operations.compute(), rel=1e-12)
    assert ours["ActivationSparsity"] == pytest.approx(sum(sparsities) / 2)

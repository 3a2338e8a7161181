import copy

import pytest
import torch
from torch import nn

from eas_neuro.models.cpu_neurons import normalize_and_fire
from eas_neuro.models.network import as_images, as_steps
from eas_neuro.models.neurons import PLIF


def plain(summed, norm, neurons):
    return neurons(as_steps(norm(as_images(summed.float())), len(summed)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(("given", "steps"), [(1, 1), (1, 3), (3, 3)])
def test_the_fused_kernels_give_pytorchs_spikes_and_gradients(given, steps, hard, frozen, dtype):
    torch.manual_seed(0)
    summed = (3 * torch.randn(given, 2, 6, 5, 7) + 1).to(dtype)
    by_spikes = torch.randn(steps, 2, 6, 5, 7).to(dtype)
    layers = nn.BatchNorm2d(7, 1e-3, 0.03), PLIF(steps, 2.5, hard)
    for parameter in nn.Sequential(*layers).parameters():
        nn.init.uniform_(parameter, 0.3, 1.2)
    nn.init.uniform_(layers[0].running_mean, 0, 2), nn.init.uniform_(layers[0].running_var, 6, 12)
    layers[0].train(not frozen)
    results = []
    for function in (plain, normalize_and_fire):
        x, modules = summed.clone().requires_grad_(), copy.deepcopy(nn.Sequential(*layers))
        spikes = function(x, *modules)
        (spikes * by_spikes).sum().backward()
        gradients = [x.grad.float(), *(parameter.grad for parameter in modules.parameters())]
        results.append((spikes.float(), gradients, list(modules.buffers())))
    expected, found = results
    assert 0.2 < expected[0].mean() < 0.8 and torch.equal(found[0], expected[0])
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    torch.testing.assert_close(found[1:], expected[1:], rtol=tolerance, atol=tolerance)

import subprocess
import sys

import numpy as np
import pytest
import torch
from small_networks import lively_network, poisson_bins
from spikingjelly.activation_based import neuron, surrogate
from torch import nn

from eas_neuro.models.eas_snn.patches import convolve_patches, from_patches, to_patches
from eas_neuro.models.neurons import PLIF


@pytest.mark.parametrize(("steps", "given", "alpha"), [(3, 3, 2.0), (5, 1, 1.5), (1, 1, 2.0)])
@pytest.mark.parametrize("hard", [False, True])
def test_plif_gives_spikingjellys_spikes_and_gradients(steps, given, alpha, hard):
    torch.manual_seed(0)
    current = torch.randn(given, 4, 50).add(0.6).requires_grad_()
    weights, results = torch.randn(steps, 4, 50), []
    theirs = neuron.ParametricLIFNode(
        decay_input=False,
        v_reset=0.0 if hard else None,
        detach_reset=hard,
        surrogate_function=surrogate.ATan(alpha),
        step_mode="m",
    )
    for cell, x in ((PLIF(steps, alpha, hard), current), (theirs, current.expand(steps, 4, 50))):
        cell.w.data.fill_(-0.7)
        spikes = cell(x)
        results.append((spikes, *torch.autograd.grad((spikes * weights).sum(), (current, cell.w))))
    assert 0.1 < results[0][0].mean() < 0.9
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("size", [1, 3, 5, 7, 9])
def test_convolving_patches_equals_convolving_images(size):
    torch.manual_seed(0)
    first, second = nn.Conv2d(2, 4, size, padding="same"), nn.Conv2d(4, 3, size, padding="same")
    stack, images = nn.Sequential(first, nn.ReLU(), second), torch.randn(3, 2, 6, 10)
    found = from_patches(convolve_patches(stack, to_patches(images)))
    torch.testing.assert_close(found, stack(images))


@pytest.mark.parametrize("use_spike", [False, True, "full_spike", "full_spike_v2"])
def test_a_batch_gives_what_its_windows_give_alone(use_spike):
    network = lively_network(use_spike=use_spike, Ts=3).double()
    bins = torch.tensor(
        np.stack([poisson_bins(network.config.settings, seed) for seed in (1, 2)])
    ).double()
    rows = network(bins)
    assert rows.shape == (2, 8 * 12 + 4 * 6 + 2 * 3, 7) and not torch.equal(*rows)
    torch.testing.assert_close(rows, torch.cat([network(window[None]) for window in bins]))


def test_the_trace_is_channels_last_with_spikes_as_bytes():
    network = lively_network()
    trace = network.trace(poisson_bins(network.config.settings, 0))
    for name, shape in (
        ("sampler.spikes", (4, 64, 96, 2)),
        ("backbone.backbone.dark2.0", (3, 16, 24, 16)),
    ):
        assert (trace[name].shape, trace[name].dtype, trace[name].max()) == (shape, np.uint8, 1)
    assert trace["embedding"].shape == (1, 64, 96, 2)


def test_importing_the_model_is_silent_and_leaves_lava_alone():
    code = "import sys, eas_neuro.models.checkpoint\n"
    code += "assert not [m for m in sys.modules if 'lava' in m]"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from eas_neuro.models.neurons import PLIF

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def layer(steps, hard, channels):
    torch.manual_seed(0)
    norm, cells = nn.BatchNorm2d(channels, 1e-3, 0.03), PLIF(steps, 1.5, hard)
    nn.init.uniform_(norm.weight, -1.5, 1.5), nn.init.uniform_(norm.bias, 0.2, 1)
    cells.w.data.fill_(-0.7)
    return nn.ModuleList([norm, cells])


def plain(summed, norm, cells):
    images = summed.float().flatten(0, 1).movedim(-1, 1)
    return cells(norm(images).movedim(1, -1).unflatten(0, summed.shape[:2]))


@pytest.mark.parametrize(("hard", "frozen"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("steps", "given", "dtype"),
    [
        (3, 3, "float32"),
        (5, 1, "float32"),
        (1, 1, "float32"),
        (9, 9, "float32"),
        (3, 3, "bfloat16"),
    ],
)
def test_the_kernels_give_the_plain_neurons_spikes_and_gradients(steps, given, dtype, hard, frozen):
    from eas_neuro.models.fused_neurons import normalize_and_fire

    # Neither a power of two, so that programs start amid a pixel and the last is partly empty.
    shape = (2, 7, 9, 12) if steps < 9 else (1, 3, 4, 12)
    parts, dtype, results = layer(steps, hard, shape[-1]), getattr(torch, dtype), []
    parts[0].running_mean, parts[0].running_var = torch.linspace(1, 3, 12), torch.linspace(6, 9, 12)
    parts[0].train(not frozen)
    summed = (3 * torch.randn(given, *shape) + 2).to(dtype)
    by_spikes = torch.randn(steps, *shape[:-1], 24).to(dtype)[..., ::2]
    for function, device in ((normalize_and_fire, DEVICE), (plain, "cpu")):
        own, x = copy.deepcopy(parts).to(device), summed.to(device).requires_grad_()
        spikes = function(x, *own)
        gradients = torch.autograd.grad(spikes, (x, *own.parameters()), by_spikes.to(spikes))
        results.append([each.cpu().float() for each in (spikes, *gradients, *own.buffers())])
    (spikes, *found), (expected_spikes, *expected) = results
    assert 0.1 < spikes.mean() < 0.9 and torch.equal(spikes, expected_spikes)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= (1e-5 if dtype == torch.float32 else 2e-2) * theirs.norm()


def compile_examples():
    """Triton's own path from `_launch` to the binary, with a driver that only names the target."""
    from types import SimpleNamespace

    import triton
    from triton.backends.compiler import GPUTarget

    from eas_neuro.models import fused_neurons as fused

    built = []

    class Compiling:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *arguments: built.append(self.kernel.warmup(*arguments, grid=grid))

    fused.fire, fused.fire_backward = Compiling(fused.fire), Compiling(fused.fire_backward)
    for number, given, hard, dtype in ((80, 3, False, torch.bfloat16), (90, 1, True, torch.float)):
        driver = SimpleNamespace(
            get_current_device=lambda n=number: n,
            get_current_stream=lambda _: 0,
            get_current_target=lambda n=number: GPUTarget("cuda", n, 32),
        )
        triton.runtime.driver.set_active(driver)
        summed = torch.randn(given, 2, 4, 4, 48, dtype=dtype, requires_grad=True)
        fused.normalize_and_fire(summed, *layer(3, hard, 48)).sum().backward()
    return [(kernel.name, kernel.asm["ptx"]) for kernel in built]


def test_the_kernels_compile_for_ampere_and_hopper_with_wide_loads(tmp_path):
    changes = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    environment = os.environ | changes | {"PYTHONPATH": os.pathsep.join(sys.path)}
    built = json.loads(subprocess.check_output([sys.executable, __file__], env=environment))
    assert [name for name, _ in built] == ["fire", "fire_backward"] * 2
    for (_, ptx), target in zip(built, (80, 80, 90, 90), strict=True):
        assert f".target sm_{target}" in ptx and "st.global.v4" in ptx
        # The decay alone is read singly.
        assert "ld.global.v4" in ptx and ptx.count("ld.global.b") <= 2


if __name__ == "__main__":
    print(json.dumps(compile_examples()))

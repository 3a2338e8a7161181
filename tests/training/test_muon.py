import pytest
import torch

from eas_neuro.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 6, 1, 1)])
def test_muon_takes_pytorchs_steps_on_the_flattened_kernels(shape):
    torch.manual_seed(0)
    kernels = [torch.randn(shape).to(memory_format=torch.channels_last) for _ in range(2)]
    matrices, start = [x.flatten(1).clone() for x in kernels], [x.clone() for x in kernels]
    ours = Muon(kernels, lr=0.1, weight_decay=0.2, dtype=torch.float32)
    theirs = torch.optim.Muon(
        matrices, 0.1, 0.2, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn(shape)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    for kernel, matrix, before in zip(kernels, matrices, start, strict=True):
        assert (kernel - 0.98**3 * before).abs().mean() > 0.02
        torch.testing.assert_close(kernel.flatten(1), matrix, rtol=0, atol=0.006)

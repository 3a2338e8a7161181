"""Convolving images of very few channels as 2x2 patches.

Convolution libraries work on blocks of 8 or 16 channels, and the sampler has 2 or 4. The same sums
over patches have four times the channels and a quarter of the pixels, so little is padding.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def to_patches(images: Tensor) -> Tensor:
    """[..., C, H, W] to [..., H/2, W/2, 4C], ordered by channel, row, column."""
    return F.pixel_unshuffle(images, 2).movedim(-3, -1).contiguous()


def from_patches(patches: Tensor) -> Tensor:
    return F.pixel_shuffle(patches.movedim(-1, -3), 2)


def convolve_patches(stack: nn.Module, patches: Tensor) -> Tensor:
    """Apply each convolution in `stack`, with ReLU between, to the images that `patches` hold."""
    x = patches.flatten(0, -4).movedim(-1, 1)
    for index, conv in enumerate(m for m in stack.modules() if isinstance(m, nn.Conv2d)):
        assert conv.bias is not None
        kernel, bias = _patch_kernel(conv.weight), conv.bias.repeat_interleave(4)
        x = F.conv2d(x.relu_() if index else x, kernel, bias, padding=kernel.shape[-1] // 2)
    return x.movedim(1, -1).unflatten(0, patches.shape[:-3])


def _patch_kernel(weight: Tensor) -> Tensor:
    radius = weight.shape[-1] // 2
    spare = radius % 2
    # Each pixel of a patch sees the kernel shifted by its place in the patch.
    shifted = [
        F.pad(weight, (spare + column, spare + 1 - column, spare + row, spare + 1 - row))
        for row in (0, 1)
        for column in (0, 1)
    ]
    return F.pixel_unshuffle(torch.stack(shifted, 1).flatten(0, 1), 2)

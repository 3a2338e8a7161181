"""Batch norm and all steps of the PLIF neurons after it, as one Triton kernel each way.

Potentials stay in registers, in float32. The backward pass computes them again from the
convolution's output, which is thus the only large tensor that it needs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from eas_neuro.backends.cuda.device import using
from eas_neuro.models.neurons import PLIF


def normalize_and_fire(summed: Tensor, norm: nn.BatchNorm2d, neurons: PLIF) -> Tensor:
    """A convolution's output [steps or 1, ..., C] to spikes [steps, ..., C], while training."""
    return _Fused.apply(summed.contiguous(), norm.weight, norm.bias, neurons.decay, norm, neurons)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, summed: Tensor, gain: Tensor, bias: Tensor, decay: Tensor, norm: Any, cells: PLIF
    ) -> Tensor:
        mean, variance = running = norm.running_mean, norm.running_var
        if norm.training:
            norm.num_batches_tracked.add_(1)
            pixels = summed.flatten(0, -2)
            mean, variance = torch.batch_norm_update_stats(pixels, *running, norm.momentum)
        inputs = summed, mean, (variance + norm.eps).rsqrt_(), gain, bias, decay
        spikes = summed.new_empty(cells.steps, *summed.shape[1:])
        _launch(fire, cells, inputs, spikes)
        ctx.save_for_backward(*inputs)
        ctx.cells, ctx.norm = cells, norm
        return spikes

    @staticmethod
    def backward(ctx: Any, by_spikes: Tensor) -> tuple[Tensor | None, ...]:
        summed, mean, inverse_std, gain, _, decay = inputs = ctx.saved_tensors
        by_current, cells, norm = torch.empty_like(summed), ctx.cells, ctx.norm
        by_decay = decay.new_empty(_programs(summed, cells))
        alpha = float(cells.alpha)
        _launch(fire_backward, cells, inputs, by_spikes.contiguous(), by_current, by_decay, alpha)
        by_summed, by_gain, by_bias = torch.ops.aten.native_batch_norm_backward(
            *(by_current.flatten(0, -2), summed.flatten(0, -2), gain),
            *(norm.running_mean, norm.running_var, mean, inverse_std),
            *(norm.training, norm.eps, [True] * 3),
        )
        return by_summed.view_as(summed), by_gain, by_bias, by_decay.sum(), None, None


def _block(cells: PLIF) -> int:
    """The neurons of one program. Each of its 128 threads holds all the steps of its share."""
    return 1024 if cells.steps <= 8 else 128


def _programs(summed: Tensor, cells: PLIF) -> int:
    return -(-summed.numel() // (len(summed) * _block(cells)))


def _launch(kernel: Any, cells: PLIF, inputs: tuple[Tensor, ...], *others: Any) -> None:
    summed = inputs[0]
    sizes = summed.numel() // len(summed), summed.shape[-1]
    constants = cells.steps, len(summed) == 1, cells.hard, _block(cells)
    with using(summed.device):
        kernel[(_programs(summed, cells),)](inputs, *others, *sizes, *constants)


@triton.jit
def _reset(v: tl.tensor, fired: tl.tensor, HARD: tl.constexpr) -> tl.tensor:
    return tl.where(fired, 0.0 if HARD else v - 1, v)


@triton.jit
def _charge(
    inputs: tl.tuple,
    at: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
    HARD: tl.constexpr,
) -> tl.tuple:
    """Each step's potential before its reset."""
    summed, means, inverse_stds, gains, biases, decay_pointer = inputs
    channel, decay = at % channels, tl.load(decay_pointer)
    mean, bias = tl.load(means + channel), tl.load(biases + channel)
    scale = tl.load(inverse_stds + channel) * tl.load(gains + channel)
    charged, v = (), tl.zeros_like(mean)
    for step in tl.static_range(STEPS):
        if step == 0 or not HELD:
            x = tl.load(summed + step * count + at, at < count, other=0).to(tl.float32)
            current = (x - mean) * scale + bias
        v = _reset(v, v >= 1, HARD) * decay + current
        charged += (v,)  # type: ignore[assignment]
    return charged


@triton.jit
def fire(
    inputs: tl.tuple,
    spikes: tl.tensor,
    neurons: tl.tensor,
    channels: tl.tensor,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
    HARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    count = tl.cast(neurons, tl.int64)
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    charged = _charge(inputs, at, count, channels, STEPS, HELD, HARD)
    for step in tl.static_range(STEPS):
        tl.store(spikes + step * count + at, (charged[step] >= 1).to(tl.float32), at < count)


@triton.jit
def fire_backward(
    inputs: tl.tuple,
    by_spikes: tl.tensor,
    by_currents: tl.tensor,
    by_decays: tl.tensor,
    alpha: tl.tensor,
    neurons: tl.tensor,
    channels: tl.tensor,
    STEPS: tl.constexpr,
    HELD: tl.constexpr,
    HARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program writes its own part of the decay's gradient, so the sum has a fixed order."""
    count = tl.cast(neurons, tl.int64)
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    charged, decay = _charge(inputs, at, count, channels, STEPS, HELD, HARD), tl.load(inputs[5])
    by_v = tl.zeros((BLOCK,), tl.float32)
    by_decay, by_held = by_v, by_v
    for step in tl.static_range(STEPS - 1, -1, -1):
        v, by_reset = charged[step], by_v * decay
        by_decay += by_v * _reset(v, v >= 1, HARD)
        by_spike = tl.load(by_spikes + step * count + at, at < count, other=0).to(tl.float32)
        if HARD:
            by_reset = _reset(by_reset, v >= 1, HARD)
        else:
            by_spike -= by_reset
        angle = 1.5707963267948966 * alpha * (v - 1)
        by_v = by_reset + by_spike * (alpha / 2) / (1 + angle * angle)
        if HELD:
            by_held += by_v
        else:
            tl.store(by_currents + step * count + at, by_v, at < count)
    if HELD:
        tl.store(by_currents + at, by_held, at < count)
    tl.store(by_decays + tl.program_id(0), tl.sum(by_decay))

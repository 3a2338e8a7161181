"""Batch norm and all steps of the PLIF neurons after it, fused for training on a CPU.

PyTorch takes about twenty passes over memory for this, and these Numba kernels take four. As on a
GPU, potentials are float32, and the backward pass computes them again from the convolution's
output. Numba has no bfloat16, so such tensors arrive as the int16 arrays of their bits.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro.jit import compiled
from eas_neuro.models.neurons import PLIF

# The kernels have one thread, so with more than these PyTorch's own operations are faster.
_MOST_THREADS = 4
# A row holds whole pixels. This many values fill the vector units, and stay in the first cache.
_ROW_VALUES = 768
_kernel = partial(compiled, fastmath=True, error_model="numpy")


def suits(summed: Tensor) -> bool:
    """Whether these kernels are the fastest way to train on this output of a convolution."""
    known = summed.device.type == "cpu" and summed.dtype in (torch.float32, torch.bfloat16)
    return known and torch.get_num_threads() <= _MOST_THREADS


def normalize_and_fire(summed: Tensor, norm: nn.BatchNorm2d, neurons: PLIF) -> Tensor:
    """Turn a convolution's output [steps or 1, ..., C] into spikes [steps, ..., C] in training."""
    return _FusedOnCpu.apply(
        summed.contiguous(), norm.weight, norm.bias, neurons.decay, norm, neurons
    )


class _FusedOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, summed: Tensor, gain: Tensor, bias: Tensor, decay: Tensor, norm: Any, cells: PLIF
    ) -> Tensor:
        rows, spikes = _rows(summed), summed.new_empty(cells.steps, *summed.shape[1:])
        running = norm.running_mean.numpy(), norm.running_var.numpy()
        norm.num_batches_tracked.numpy()[...] += norm.training
        statistics = _measure(rows, *running, norm.momentum) if norm.training else running
        terms = _terms(rows.shape[2], *statistics, norm.eps, gain.numpy(), bias.numpy())
        ctx.constants = terms, np.float32(decay.item()), cells.hard
        _fire(rows, *ctx.constants, _rows(spikes))
        ctx.save_for_backward(summed)
        ctx.alpha, ctx.measured = np.float32(cells.alpha), norm.training
        return spikes

    @staticmethod
    def backward(ctx: Any, by_spikes: Tensor) -> tuple[Tensor | None, ...]:
        (summed,) = ctx.saved_tensors
        by_summed, by_norm = torch.empty_like(summed), np.zeros((2, summed.shape[-1]), np.float32)
        arrays = _rows(by_spikes.contiguous()), _rows(by_summed), by_norm
        by_decay = _fire_backward(_rows(summed), *ctx.constants, ctx.alpha, ctx.measured, *arrays)
        return by_summed, *map(torch.from_numpy, by_norm), torch.tensor(by_decay), None, None


def _rows(x: Tensor) -> NDArray:
    """[steps, ..., C] as [steps, rows, values], where a row is a whole number of pixels."""
    channels = x.shape[-1]
    most = 1 << (max(_ROW_VALUES // channels, 1).bit_length() - 1)
    pixels = math.gcd(math.prod(x.shape[1:-1]), most)
    bits = x.detach().view(torch.int16) if x.dtype == torch.bfloat16 else x.detach()
    return bits.numpy().reshape(len(x), -1, pixels * channels)


def _load(row: NDArray, at: int) -> np.float32:
    """Read one value as float32. Only compiled code calls this."""
    raise NotImplementedError


def _store(row: NDArray, at: int, value: np.float32) -> None:
    """Write one value in the row's own type. Only compiled code calls this."""
    raise NotImplementedError


@overload(_load)
def _typed_load(row, at):  # type: ignore[no-untyped-def]
    if row.dtype == types.float32:
        return lambda row, at: row[at]
    return lambda row, at: np.int32(np.int32(row[at]) << 16).view(np.float32)


@overload(_store)
def _typed_store(row, at, value):  # type: ignore[no-untyped-def]
    def whole(row, at, value):  # type: ignore[no-untyped-def]
        row[at] = value

    def rounded(row, at, value):  # type: ignore[no-untyped-def]
        row[at] = np.int32(np.float32(value).view(np.int32) + 0x8000) >> 16

    return whole if row.dtype == types.float32 else rounded


@_kernel
def _measure(
    summed: NDArray, running_mean: NDArray, running_variance: NDArray, momentum: float
) -> tuple[NDArray, NDArray]:
    """Give each channel's mean and variance, and update the running ones."""
    values, channels = summed.shape[2], len(running_mean)
    sums, squares = np.zeros(values), np.zeros(values)
    for step in range(len(summed)):
        for number in range(summed.shape[1]):
            row = summed[step, number]
            for at in range(values):
                x = np.float64(_load(row, at))
                sums[at] += x
                squares[at] += x * x
    count = summed.size // channels
    means, variances = np.empty_like(running_mean), np.empty_like(running_variance)
    for channel in range(channels):
        mean = square = 0.0
        for at in range(channel, values, channels):
            mean, square = mean + sums[at] / count, square + squares[at] / count
        variance = max(square - mean * mean, 0.0)
        unbiased = variance * count / max(count - 1, 1)
        running_mean[channel] += momentum * (mean - running_mean[channel])
        running_variance[channel] += momentum * (unbiased - running_variance[channel])
        means[channel], variances[channel] = mean, variance
    return means, variances


@_kernel
def _terms(
    values: int, mean: NDArray, variance: NDArray, eps: float, gain: NDArray, bias: NDArray
) -> NDArray:
    """A row of so many values for each of the means, inverse deviations, gains and biases."""
    terms = np.empty((4, values), np.float32)
    for at in range(values):
        channel = at % len(gain)
        terms[0, at], terms[1, at] = mean[channel], 1 / math.sqrt(variance[channel] + eps)
        terms[2, at], terms[3, at] = gain[channel], bias[channel]
    return terms


@_kernel
def _charge(
    summed: NDArray, number: int, terms: NDArray, decay: np.float32, hard: bool, charged: NDArray
) -> None:
    """Fill `charged` with one row's potentials before their reset. Its first step stays at rest."""
    mean, inverse, gain, bias = terms[0], terms[1], terms[2], terms[3]
    for step in range(len(charged) - 1):
        row = summed[min(step, len(summed) - 1), number]
        before, after = charged[step], charged[step + 1]
        for at in range(len(row)):
            current = (_load(row, at) - mean[at]) * inverse[at] * gain[at] + bias[at]
            after[at] = _reset(before[at], hard) * decay + current


@partial(_kernel, inline="always")
def _reset(v: np.float32, hard: bool) -> np.float32:
    left = np.float32(0) if hard else v - np.float32(1)
    return left if v >= np.float32(1) else v


@_kernel
def _fire(summed: NDArray, terms: NDArray, decay: np.float32, hard: bool, spikes: NDArray) -> None:
    charged = np.zeros((len(spikes) + 1, spikes.shape[2]), np.float32)
    for number in range(spikes.shape[1]):
        _charge(summed, number, terms, decay, hard, charged)
        for step in range(len(spikes)):
            v, row = charged[step + 1], spikes[step, number]
            for at in range(len(row)):
                # This is v >= 1, in a form that the compiler turns into vector instructions.
                _store(row, at, min(max(np.floor(v[at]), np.float32(0)), np.float32(1)))


@_kernel
def _fire_backward(
    summed: NDArray,
    terms: NDArray,
    decay: np.float32,
    hard: bool,
    alpha: np.float32,
    measured: bool,
    by_spikes: NDArray,
    by_summed: NDArray,
    by_norm: NDArray,
) -> float:
    """Fill `by_summed`, and `by_norm` with the gradients of gain and bias. Give the decay's.

    The statistics pass a gradient only if they were `measured` on this batch.
    """
    steps, rows, values = by_spikes.shape
    zero, one, sharpness = np.float32(0), np.float32(1), np.float32(math.pi / 2) * alpha
    mean, inverse, gain, peak = terms[0], terms[1], terms[2], alpha / np.float32(2)
    charged, scratch = np.zeros((steps + 1, values), np.float32), np.zeros((5, values), np.float32)
    by_v, by_current, by_decay, by_gain, by_bias = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    for number in range(rows):
        _charge(summed, number, terms, decay, hard, charged)
        for at in range(values):
            by_v[at] = zero
        for step in range(steps - 1, -1, -1):
            potentials, given = charged[step + 1], by_spikes[step, number]
            for at in range(values):
                v, by_reset = potentials[at], by_v[at] * decay
                by_decay[at] += by_v[at] * _reset(v, hard)
                by_spike = _load(given, at) - (zero if hard else by_reset)
                angle, passed = sharpness * (v - one), zero if hard & (v >= one) else by_reset
                by_v[at] = passed + by_spike * peak / (one + angle * angle)
                by_current[at] += by_v[at]
            if step < len(summed):  # A held current gathers the gradients of all steps.
                row, result = summed[step, number], by_summed[step, number]
                for at in range(values):
                    by_gain[at] += by_current[at] * (_load(row, at) - mean[at]) * inverse[at]
                    by_bias[at] += by_current[at]
                for at in range(values):
                    _store(result, at, by_current[at])
                    by_current[at] = zero
    channels, total = by_norm.shape[1], 0.0
    for at in range(values):
        by_norm[0, at % channels] += by_gain[at]
        by_norm[1, at % channels] += by_bias[at]
        total += by_decay[at]
    share = measured * channels / summed.size
    for at in range(values):
        by_gain[at] = by_norm[0, at % channels] * inverse[at] * share
        by_bias[at] = by_norm[1, at % channels] * share
    for step in range(len(summed)):
        for number in range(rows):
            row, result = summed[step, number], by_summed[step, number]
            for at in range(values):
                shared = by_bias[at] + (_load(row, at) - mean[at]) * by_gain[at]
                _store(result, at, (_load(result, at) - shared) * inverse[at] * gain[at])
    return total

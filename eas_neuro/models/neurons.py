"""PLIF neurons as SpikingJelly defines them, with a whole window as one autograd node."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class PLIF(nn.Module):
    """Neurons with a learned decay: v = v * (1 - sigmoid(w)) + x, and they fire at v >= 1.

    Every call is one window, and starts from rest.

    Args:
        steps: The number of time steps in a window.
        alpha: The sharpness of the ATan surrogate gradient.
        hard: Whether a spike resets v to zero, which passes no gradient. Otherwise it subtracts 1.
    """

    def __init__(self, steps: int, alpha: float, hard: bool = False) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(()))  # A decay of one half.
        self.steps, self.alpha, self.hard = steps, alpha, hard

    @property
    def decay(self) -> Tensor:
        return 1 - self.w.sigmoid()

    def forward(self, current: Tensor) -> Tensor:
        """Turn currents [steps or 1, ...] into spikes [steps, ...]. A single current is held."""
        held = current.expand(self.steps, *current.shape[1:])
        return _Window.apply(held, self.decay, self.alpha, self.hard)


class _Window(torch.autograd.Function):
    """Keeps one tensor for the backward pass, where autograd would keep several for each step."""

    @staticmethod
    def forward(ctx: Any, current: Tensor, decay: Tensor, alpha: float, hard: bool) -> Tensor:
        charged, spikes = current.new_empty(current.shape), current.new_empty(current.shape)
        charged[0] = current[0]
        for step in range(len(current)):
            if step:
                _reset(charged[step - 1], spikes[step - 1], hard, out=charged[step])
                charged[step].mul_(decay).add_(current[step])
            torch.ge(charged[step], 1, out=spikes[step])
        ctx.save_for_backward(charged, spikes, decay)
        ctx.alpha, ctx.hard = alpha, hard
        return spikes

    @staticmethod
    def backward(ctx: Any, by_spikes: Tensor) -> tuple[Tensor, Tensor, None, None]:
        charged, spikes, decay = ctx.saved_tensors
        # ATan's slope is alpha / 2 / (1 + (pi / 2 * alpha * (v - 1)) ** 2). This is 1 / slope.
        flatness = charged - 1
        half = flatness.new_full((), 2 / ctx.alpha)
        torch.addcmul(half, flatness, flatness, value=math.pi**2 * ctx.alpha / 2, out=flatness)
        by_current = torch.empty_like(charged)
        torch.div(by_spikes[-1], flatness[-1], out=by_current[-1])
        for step in reversed(range(len(charged) - 1)):
            by_reset, by_spike = by_current[step + 1] * decay, by_spikes[step]
            if ctx.hard:
                _reset(by_reset, spikes[step], hard=True, out=by_reset)
            else:
                by_spike = by_spike - by_reset
            torch.addcdiv(by_reset, by_spike, flatness[step], out=by_current[step])
        by_decay = _reset(charged[:-1], spikes[:-1], ctx.hard).mul_(by_current[1:]).sum()
        return by_current, by_decay.to(decay.dtype), None, None


def _reset(v: Tensor, spikes: Tensor, hard: bool, out: Tensor | None = None) -> Tensor:
    return torch.addcmul(v, v, spikes, value=-1, out=out) if hard else torch.sub(v, spikes, out=out)

"""Telling spikes and small whole numbers from real values, and summing them quickly."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# The largest magnitude that counts as so many spikes. It takes in integer-valued neurons, residual
# sums and event counts, and leaves out 8-bit images.
MAX_SPIKES = 64

# Tensors are measured about this many elements at a time. Such a chunk stays in the cache, and
# float32 sums it exactly, since it totals at most 2**24.
_CHUNK = 2**24 // MAX_SPIKES
# Smaller tensors wait to be measured together, because each call to PyTorch has a fixed cost.
_SMALL = 2**15
_GLANCED = 256


class ValueRange:
    """What kind of numbers a tensor has held, over all the calls so far.

    Attributes:
        peak: The greatest magnitude.
        unit: The number that every value is a multiple of. It is 1 for whole numbers.
        real: Whether the values are anything but small multiples of one number. This is final.
    """

    def __init__(self) -> None:
        self.peak, self.unit, self.real = 0.0, 1.0, False
        self._whole, self._once_spikes = True, False

    @property
    def spikes(self) -> bool:
        """Whether every value was a spike or a small whole number."""
        return self._whole and not self.real

    @property
    def levels(self) -> float:
        """The number of magnitudes above zero that the values can take."""
        return math.inf if self.real else round(self.peak / self.unit)

    def describe(self) -> str:
        """The kind of numbers, in a few words."""
        if self.spikes:
            named = {0: "only zeros", 1: "spikes"}
            return named.get(int(self.peak), f"whole numbers up to {self.peak:g}")
        if self._whole:
            return f"whole numbers above {MAX_SPIKES}"
        if not self.real:
            return f"scaled spikes, in multiples of {self.unit:.3g}"
        return "whole numbers only at times" if self._once_spikes else "real values"

    def glance(self, x: Tensor) -> None:
        """Settle that the values are real from a few of them, where that is already plain."""
        few = x.flatten()[:: x.numel() // _GLANCED | 1].float().abs().cpu().numpy()
        if len(np.unique(few)) > MAX_SPIKES + 1:
            self.real, self._whole = True, bool((few == np.rint(few)).all())

    def update(self, magnitudes: Tensor) -> bool:
        """Take in more absolute values, and say whether all of these are 0 or 1."""
        if self.real:
            return False
        peak, earlier = float(magnitudes.max()), self.peak
        self.peak = max(earlier, peak)
        whole = float(magnitudes.frac().max()) == 0
        self._whole &= whole
        if self._whole:
            self.real = peak > MAX_SPIKES
            self._once_spikes |= peak > 0
        elif peak != 0:
            self._find_unit(magnitudes, self.unit if earlier else None)
        return whole and peak <= 1

    def _find_unit(self, magnitudes: Tensor, earlier: float | None) -> None:
        least = float(magnitudes.masked_fill(magnitudes == 0, math.inf).min())
        self.unit = min(least, earlier or least)
        multiples = magnitudes / self.unit
        error = float((multiples - multiples.round()).abs().max())
        drift = abs(math.remainder((earlier or 0) / self.unit, 1))
        # Written so that NaN and infinity count as real.
        self.real = not (error < 1e-4 and drift < 1e-4 and self.peak <= MAX_SPIKES * self.unit)


class ValueStream:
    """Follows the tensors that pass one place, and sums their magnitudes while they are spikes.

    Args:
        values: Where their kind is recorded. Several streams may share one.
        row: The trailing axes to keep apart. Tensors are measured as [-1, *row].
    """

    def __init__(self, values: ValueRange, row: Sequence[int] = ()) -> None:
        self.values, self._shape = values, (-1, *row)
        self._total, self._fresh = 0.0, True
        self._waiting: list[Tensor] = []
        self._waiting_size = 0

    def add(self, x: Tensor) -> None:
        """Take in a tensor, which the caller is free to change afterwards."""
        if not (size := x.numel()) or self._finished():
            return
        if x.layout != torch.strided:
            x = x.to_dense()
        if self._fresh:
            self._fresh = False
            self.values.glance(x.abs() if x.is_complex() else x)
        rows = x.reshape(self._shape)
        if size >= _SMALL:
            step = max(_CHUNK * len(rows) // size, 1) if x.is_cpu else len(rows)
            for chunk in rows.split(step):
                if not self._finished():
                    self._measure(_magnitudes(chunk))
            return
        self._waiting.append(rows.clone())
        self._waiting_size += size
        if self._waiting_size >= 2 * _SMALL:
            self.flush()

    def take(self) -> float:
        """The total since the last call."""
        self.flush()
        total, self._total = self._total, 0.0
        return total

    def flush(self) -> None:
        """Measure the tensors that are still waiting."""
        if waiting := self._waiting:
            self._waiting, self._waiting_size = [], 0
            self._measure(_magnitudes(torch.cat(waiting) if len(waiting) > 1 else waiting[0]))

    def _finished(self) -> bool:
        """Whether nothing more can be learnt."""
        return self.values.real

    def _measure(self, magnitudes: Tensor) -> None:
        """Add to the total. It may change `magnitudes`."""
        self.values.update(magnitudes)
        if self.values.spikes:
            self._total += float(exact_sum(magnitudes, (0,)))


def exact_sum(whole: Tensor, axes: tuple[int, ...]) -> NDArray:
    """Sum small whole numbers over some axes. Off the CPU they come unchunked, so as integers."""
    return whole.sum(axes, dtype=None if whole.is_cpu else torch.int64).cpu().numpy().astype(float)


def _magnitudes(x: Tensor) -> Tensor:
    precise = x.dtype in (torch.float32, torch.float64) or x.is_complex()
    return (x if precise else x.float()).abs()

"""A call of a kernel, described apart from the memory and the batch that it will run on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from eas_neuro.backends.cuda.memory import GpuBuffer, GpuView

BLOCK = 1024


@dataclass(frozen=True)
class Launch:
    """One call of a kernel.

    The kernel takes a pointer and a layout for each of the `views`, and then the `arguments`. Its
    grid is `programs` by windows by `steps`, of which only the first may pass 65,535.
    """

    kernel: Any
    views: tuple[GpuView | None, ...]
    arguments: tuple[Any, ...]
    programs: int
    steps: int = 1
    warps: int = 4

    @classmethod
    def over(cls, covered: GpuView, kernel: Any, views: tuple, *arguments: Any) -> "Launch":
        """Make a launch that has a program for each block of entries in `covered`."""
        return cls(kernel, views, (*arguments, BLOCK), triton.cdiv(covered.layout.size, BLOCK))

    def run(
        self, memory: Mapping[GpuBuffer, Tensor], windows: int, compile_only: bool = False
    ) -> Any:
        pairs = [
            (memory[x.buffer][x.offset :], x.layout) if x else (None, None) for x in self.views
        ]
        return self.kernel.run(
            *(each for pair in pairs for each in pair),
            *self.arguments,
            grid=(self.programs, windows, self.steps),
            warmup=compile_only,
            num_warps=self.warps,
            # A fused multiply-add rounds once where the CPU rounds twice.
            enable_fp_fusion=False,
        )


def upload(array: ArrayLike, dtype: DTypeLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device)

"""How a batch of values lies in GPU memory."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from eas_neuro.errors import BackendError

# A "fixed" value is two planes of int8, which the tensor cores read as they are:
# x = 256 * high + low + 128.
Format = Literal["fixed", "spikes", "int8", "int16", "potential", "float"]
_DTYPES: dict[Format, torch.dtype] = {
    "fixed": torch.int8,
    "spikes": torch.uint8,
    "int8": torch.int8,
    "int16": torch.int16,
    "potential": torch.int32,
    "float": torch.float32,
}
# Bytes in the widest load. Narrower ones are much slower.
VECTOR = 16
# Kernels index within a window in int32, and a tile may overhang its end.
_MOST_ENTRIES = 2**30


@dataclass(frozen=True)
class Constants:
    """Numbers that are compiled into a kernel. Triton takes Python's, and not NumPy's."""

    def __post_init__(self) -> None:
        vars(self).update({k: v.item() for k, v in vars(self).items() if isinstance(v, np.generic)})


@dataclass(frozen=True)
class GpuLayout(Constants):
    """One window's [steps, rows, columns, channels], whose pixels lie `pitch` entries apart."""

    format: Format
    steps: int
    height: int
    width: int
    channels: int
    pitch: int
    plane: int
    """The entries that the window's whole buffer has in each plane."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.steps, self.height, self.width, self.channels

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stride(self) -> int:
        """The entries from one window to the next."""
        return self.plane * (2 if self.format == "fixed" else 1)


@dataclass(frozen=True, eq=False)
class GpuBuffer:
    """Stands for memory that is allocated once the batch size is known."""

    dtype: torch.dtype
    stride: int


@dataclass(frozen=True)
class GpuView:
    """Where a value lies in a buffer, which it may share with others."""

    buffer: GpuBuffer
    offset: int
    layout: GpuLayout

    @classmethod
    def new(cls, format: Format, steps: int, height: int, width: int, channels: int) -> "GpuView":
        size = steps * height * width * channels
        if size > _MOST_ENTRIES:
            raise BackendError(
                f"A layer has {size:,} values in a window, and the limit on a GPU is "
                f"{_MOST_ENTRIES:,}. Use a smaller input_size, or --backend cpu."
            )
        layout = GpuLayout(format, steps, height, width, channels, channels, size + -size % VECTOR)
        return cls(GpuBuffer(_DTYPES[format], layout.stride), 0, layout)

    def channels(self, start: int, count: int) -> "GpuView":
        return GpuView(self.buffer, self.offset + start, replace(self.layout, channels=count))

    def step(self, index: int) -> "GpuView":
        x = self.layout
        offset = self.offset + index * x.height * x.width * x.pitch
        return GpuView(self.buffer, offset, replace(x, steps=1))

    def grouped(self, pixels: int) -> "GpuView":
        """The same memory, with so many neighbours in a row as one pixel. It must have no gaps."""
        x = self.layout
        sizes = x.width // pixels, x.channels * pixels, x.pitch * pixels
        return replace(self, layout=GpuLayout(x.format, x.steps, x.height, *sizes, x.plane))

    def read(self, memory: Tensor, windows: int) -> Tensor:
        """View the value in its buffer's memory, as [windows, steps, rows, columns, channels]."""
        x = self.layout
        strides = x.stride, x.height * x.width * x.pitch, x.width * x.pitch, x.pitch, 1
        values = memory.as_strided((windows, *x.shape), strides, self.offset)
        if x.format != "fixed":
            return values
        low = memory.as_strided(values.shape, strides, self.offset + x.plane)
        return values.short() * 256 + (low.short() + 128)

"""Arrays laid out as the kernels need them."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.simd import round_up

_CACHE_LINE = 64


def aligned(x: NDArray) -> NDArray:
    """A copy that begins a cache line, so that no vector of it straddles two."""
    memory = np.empty(x.nbytes + _CACHE_LINE, np.uint8)
    copy: NDArray = np.ndarray(x.shape, x.dtype, memory, offset=-memory.ctypes.data % _CACHE_LINE)
    copy[...] = x
    return copy


def pad_channels(x: NDArray) -> NDArray:
    """Add channels of zeros, up to whole vectors. The usual widths need none."""
    missing = round_up(x.shape[-1]) - x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]) if missing else x


def crop_channels(x: NDArray, channels: int) -> NDArray:
    return np.ascontiguousarray(x[..., :channels])


def keep_freed_memory() -> None:
    """Let each window reuse the last one's pages, which spares it thousands of page faults.

    glibc returns freed memory to the system until it has freed one large block, of up to 32 MiB.
    From then on it keeps twice as much (see M_MMAP_THRESHOLD in `man mallopt`).
    """
    np.empty(31 << 20, np.uint8)

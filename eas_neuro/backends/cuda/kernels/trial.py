"""The smallest kernel, which shows whether Triton can compile and launch on this machine."""

import triton
import triton.language as tl


@triton.jit
def write_one(y: tl.tensor) -> None:
    tl.store(y, 1.0)

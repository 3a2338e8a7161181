"""Triton kernels. The second axis of every grid is the window, so no window can affect another.

A capital argument is known when the kernel is compiled: `X` is the `GpuLayout` of the pointer `x`.
"""

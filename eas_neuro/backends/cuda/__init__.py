"""The graph on an NVIDIA GPU, in Triton's kernels."""

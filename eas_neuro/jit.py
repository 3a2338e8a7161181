"""Compiling a function with Numba, at its first call."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable, **options: Any) -> Callable:
    """The compiled function frees the GIL and starts no thread, so forks are safe."""
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return numba.njit(function, nogil=True, **options)

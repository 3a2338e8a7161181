"""Compiling a function with Numba, at its first call."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """Numba's own cache fails the call when its disk is full."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def compiled(function: Callable, **options: Any) -> Callable:
    """The compiled function frees the GIL and starts no thread, so forks are safe."""
    dispatcher = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        dispatcher._cache = _OptionalCache(function)  # As `cache=True` does.
    return dispatcher

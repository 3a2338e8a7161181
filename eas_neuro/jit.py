"""Compiling a function with Numba, once for each machine."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc


class _OptionalCache(FunctionCache):
    """A cache of compiled code that, unlike Numba's own, does not fail when its disk is full."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def compiled(function: Callable, **options: Any) -> Callable:
    """Compile a function at its first call. It frees the GIL, and is safe across a fork."""
    return _cached(numba.njit(function, nogil=True, **options), function)


def callback(function: Callable, signature: Any, **options: Any) -> CFunc:
    """Compile a C function now, for other compiled code to call by its `address`."""
    # Each signature gets its own cache files: Numba can mix up two that processes save at once.
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += hashlib.sha1(str(signature).encode()).hexdigest()[:8]
    result = _cached(CFunc(copy, (signature.args, signature.return_type), {}, options), copy)
    result.compile()
    return result


def _cached(compiler: Any, function: Callable) -> Any:
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        compiler._cache = _OptionalCache(function)  # As `cache=True` does.
    return compiler

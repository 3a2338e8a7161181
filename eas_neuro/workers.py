"""Threads that the stages of one run share."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from eas_neuro.errors import UserError
from eas_neuro.limits import MAX_THREADS

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a window's buffers, so a large machine is not filled unasked.
DEFAULT_THREADS = min(os.cpu_count() or 1, 8)

_THREAD = threading.local()


def _enter_pool() -> None:
    _THREAD.pooled = True


def check_threads(threads: int) -> int:
    if not 1 <= threads <= MAX_THREADS:
        raise UserError(f"threads must be from 1 to {MAX_THREADS}, not {threads}.")
    return threads


class Workers:
    """A pool of threads whose `map` is lazy and keeps the items' order.

    With one thread, or only one item, the work stays in the calling thread. A lone item can then
    `share` its work among the idle threads.
    """

    def __init__(self, threads: int = 1) -> None:
        self.threads = check_threads(threads)
        self._pool = ThreadPoolExecutor(threads, initializer=_enter_pool)

    @property
    def sharing(self) -> int:
        """How many threads `share` uses. Inside a pool it is one, since the others are busy."""
        return 1 if hasattr(_THREAD, "pooled") else self.threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.threads == 1:
            yield from map(function, items)
            return
        items = iter(items)
        if len(first := list(islice(items, 2))) < 2:
            yield from map(function, first)
            return
        items = chain(iter(first), items)
        del first
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def share(self, function: Callable[[int], None]) -> None:
        """Call function(0) here and function(1) and on in the pool, without waiting for those."""
        for thread in range(1, self.sharing):
            self._pool.submit(function, thread)
        function(0)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

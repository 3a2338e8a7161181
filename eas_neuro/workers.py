"""Threads that the stages of one run share."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from eas_neuro.errors import UserError
from eas_neuro.limits import MAX_THREADS

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a window's buffers, so a large machine is not filled unasked.
DEFAULT_THREADS = min(os.cpu_count() or 1, 8)


class Workers:
    """A pool whose `map` is lazy and keeps order. With one thread, all work stays in the caller."""

    def __init__(self, threads: int = 1) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise UserError(f"threads must be from 1 to {MAX_THREADS}, not {threads}.")
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.threads == 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

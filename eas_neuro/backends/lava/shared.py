"""One running Lava graph, shared by any number of runs."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from numpy.typing import NDArray

from eas_neuro.backends import Backend, Values
from eas_neuro.errors import BackendError, UserError
from eas_neuro.graph import Graph
from eas_neuro.workers import Workers


class SharedBackend(Backend):
    """A backend whose one Lava graph serves any number of runs and threads.

    Each window in flight has a dictionary, which is empty until its results have all arrived.
    Whichever run moves the graph on fills the dictionaries of the others. Those of an abandoned run
    are filled too, and then nothing holds them.
    """

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(graph, watch, workers)
        self._lock, self._closed = threading.RLock(), False

    @abstractmethod
    def _submit(self, bins: NDArray, results: Values) -> None:
        """Put a window in flight."""

    @abstractmethod
    def _drain(self) -> None:
        """Bring the windows in flight nearer to their end."""

    @abstractmethod
    def _release(self) -> None:
        """End the graph, and forget the windows in flight."""

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        own: deque[Values] = deque()
        for bins in windows:
            if bins.shape != (shape := self.graph.input.shape):
                raise UserError(f"A window must have the shape {shape}, not {bins.shape}.")
            own.append({})
            with self._alone():
                self._submit(bins, own[-1])
            while own and own[0]:
                yield own.popleft()
        while own:
            with self._alone():
                if not own[0]:
                    self._drain()
            if own[0]:
                yield own.popleft()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._release()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Take the graph's lock. Any exception closes it, since a message may be half sent."""
        with self._lock:
            if self._closed:
                raise BackendError("This backend has been closed. Open a new one.")
            try:
                yield
            except BaseException:
                self.close()
                raise

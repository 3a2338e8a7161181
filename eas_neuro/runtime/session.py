"""Running a model on arrays."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.backends import Backend, Computed, Values, Window
from eas_neuro.errors import BackendError
from eas_neuro.runtime.layers import select
from eas_neuro.runtime.models import ModelOrPath, open_model
from eas_neuro.runtime.windows import as_windows
from eas_neuro.workers import DEFAULT_THREADS, Workers

Item = TypeVar("Item")
Finished = TypeVar("Finished")


class Session:
    """Runs a model on arrays. Close it, or use it in a `with` block.

    Threads and forked children may share a session.

    Args:
        model: A bundle, or the path of a bundle or of a checkpoint, which runs in float.
        backend: "cpu", "cuda", "sim", "chip-sim" or "loihi".
        watch: The layers whose spikes to keep, by name or as shell patterns.
        threads: How many CPU threads to use. By default, one for each core, up to 8.
        settings: Settings to change, as for `--set`.

    Raises:
        UserError: The model cannot be read, has no such layer, or cannot run on the backend.
    """

    def __init__(
        self,
        model: ModelOrPath,
        backend: str = "cpu",
        *,
        watch: str | Iterable[str] = (),
        threads: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model = open_model(model, settings)
        self._graph, self.outputs = model.running_graph, model.outputs
        self._last_call = threading.local()
        self.watch = select(self._graph, watch)
        self._name, self._threads = backend, DEFAULT_THREADS if threads is None else threads
        self._closed = False
        _keep_freed_memory()
        self._start()

    @property
    def spikes(self) -> dict[str, NDArray]:
        """Each watched layer's values in this thread's last call, with the source's axes."""
        return getattr(self._last_call, "spikes", {})

    def __call__(self, x: ArrayLike, axes: str | None = None) -> NDArray | tuple[NDArray, ...]:
        """Run a batch.

        Args:
            x: The input, as an array or a torch tensor. By default an imported network takes its
                source's axes, and any other takes bins as [T, N, C, H, W].
            axes: The order of its axes, such as "NTCHW" for a batch of windows. It is required
                where a batch has as many windows as a window has bins, since the shape does not
                then show the order.

        Returns:
            What the source network gives: an array, or a tuple of them. `axes` does not change it.

        Raises:
            UserError: The input has another shape, or values that the network cannot take.
        """

        def finish(_: NDArray, values: Values, outputs: list[NDArray]) -> list[NDArray]:
            return [*outputs, *(values[name] for name in self.watch)]

        edges = [*self.outputs, *(self._graph.edges[name] for name in self.watch)]
        windows = as_windows(self.model, x, axes).windows
        batches: list[NDArray] = []
        for index, arrays in enumerate(self.map(windows, _as_float32, finish)):
            batches = batches or [np.empty((len(windows), *a.shape), a.dtype) for a in arrays]
            for batch, array in zip(batches, arrays, strict=True):
                batch[index] = array
        results = [edge.to_source(batch) for edge, batch in zip(edges, batches, strict=True)]
        outputs = results[: len(self.outputs)]
        self._last_call.spikes = dict(zip(self.watch, results[len(outputs) :], strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def map(
        self,
        items: Iterable[Item],
        window: Callable[[Item], Window],
        finish: Callable[[Item, Values, list[NDArray]], Finished],
        skip_low_scores: bool = False,
    ) -> Iterator[Finished]:
        """Run a stream of windows, with their preparation and their results on the same threads.

        Args:
            items: What the windows are made from. They are read a few ahead.
            window: Gives an item's input.
            finish: Is given an item, the watched values and the network's outputs.
            skip_low_scores: Whether rows under the task's `min_score` may be left unfinished.

        Returns:
            What `finish` gives for each item, in order.
        """
        backend, waiting = self.backend, deque[Item]()

        def entering() -> Iterator[Item]:
            for item in items:
                self.check_open()
                waiting.append(item)
                yield item

        def leave(pair: tuple[Item, Computed]) -> Finished:
            item, (values, outputs) = pair
            return finish(
                item, values, outputs or self._host(values, backend.workers, skip_low_scores)
            )

        min_score = self.model.task.min_score if skip_low_scores else None
        computed = backend.run_with_host(backend.workers.map(window, entering()), min_score)
        return backend.workers.map(leave, ((waiting.popleft(), each) for each in computed))

    @property
    def backend(self) -> Backend:
        """The running backend. A forked child starts its own, since threads do not follow it."""
        if self._process != os.getpid():
            self.check_open()
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # Its thread pool would deadlock.
            self._start()
        return self._backend

    def close(self) -> None:
        """Stop the backend and its threads. Closing twice is harmless."""
        self._closed = True
        if self._process == os.getpid():
            self._backend.workers.close()
            self._backend.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> None:
        self._backend, self._host = self.model.start(self._name, self.watch, Workers(self._threads))
        self._process = os.getpid()

    def check_open(self) -> None:
        if self._closed:
            raise BackendError("This model has been closed. Open a new Detector or Session.")


def _as_float32(window: NDArray) -> NDArray:
    return np.ascontiguousarray(window, np.float32)


def _keep_freed_memory() -> None:
    """Let each window reuse the last one's pages, which spares it thousands of page faults.

    glibc returns freed memory to the system until it has freed one large block, of up to 32 MiB.
    From then on it keeps twice as much (see M_MMAP_THRESHOLD in `man mallopt`).
    """
    np.empty(31 << 20, np.uint8)

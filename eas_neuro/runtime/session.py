"""Arrays in, arrays out."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.backends import Backend, Computed, Values, Window, open_backend
from eas_neuro.bundle import Bundle
from eas_neuro.errors import BackendError, UserError
from eas_neuro.graph import TensorType
from eas_neuro.runtime.floating import ROWS, FloatBackend
from eas_neuro.runtime.host import Host
from eas_neuro.runtime.layers import select
from eas_neuro.runtime.models import Model, open_model
from eas_neuro.runtime.windows import as_windows
from eas_neuro.workers import DEFAULT_THREADS, Workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class Session:
    """A model running on a backend. Close it, or use it in a `with` block.

    `model` is a bundle, or the path of a bundle or of a checkpoint, which runs in float. `watch`
    names layers, or gives shell patterns for them. Threads and forked children may share it.
    """

    def __init__(
        self,
        model: Model | str | PathLike[str],
        backend: str = "cpu",
        *,
        watch: str | Iterable[str] = (),
        threads: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model = open_model(model, settings)
        self.spikes: dict[str, NDArray] = {}
        """Each watched layer's values in the last call, with the axes of the source's tensor."""
        self._host: Callable[[Values, Workers, bool], list[NDArray]]
        if isinstance(model, Bundle):
            self._graph, last, self._host = model.graph, model.host, Host(model)
        elif backend in ("cpu", "cuda"):
            self._graph = last = model.float_graph
            self._host = lambda values, *_: [values[ROWS][None, None]]
        else:
            raise UserError(
                f"A checkpoint runs in float on cpu or cuda only. Export it to run it on {backend}."
            )
        self.outputs: list[TensorType] = [last.edges[name] for name in last.outputs]
        self.watch = select(self._graph, watch)
        self._name, self._threads = backend, DEFAULT_THREADS if threads is None else threads
        self._closed = False
        _keep_freed_memory()
        self._start()

    def __call__(self, x: ArrayLike) -> NDArray | tuple[NDArray, ...]:
        """What the source network gives for a batch: usually x is [T, N, C, H, W]."""

        def finish(_: NDArray, values: Values, outputs: list[NDArray]) -> list[NDArray]:
            return [*outputs, *(values[name] for name in self.watch)]

        if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
            x = x.detach().cpu().float()  # NumPy takes no gradient, GPU memory or bfloat16.
        edges = [*self.outputs, *(self._graph.edges[name] for name in self.watch)]
        windows = as_windows(x, self._graph.input.edge, self.model.settings.detects)
        batches: list[NDArray] = []
        for index, arrays in enumerate(self.map(windows, _as_float32, finish)):
            batches = batches or [np.empty((len(windows), *a.shape), a.dtype) for a in arrays]
            for batch, array in zip(batches, arrays, strict=True):
                batch[index] = array
        results = [edge.to_source(batch) for edge, batch in zip(edges, batches, strict=True)]
        outputs = results[: len(self.outputs)]
        self.spikes = dict(zip(self.watch, results[len(outputs) :], strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def map(
        self,
        items: Iterable[Item],
        window: Callable[[Item], Window],
        finish: Callable[[Item, Values, list[NDArray]], Result],
        boxes_only: bool = False,
    ) -> Iterator[Result]:
        """Run each item's `window`, and `finish` it with its values and the network's outputs.

        Items are read a few ahead, and both functions run on the session's threads. With
        `boxes_only`, a detector's rows under the score threshold may lack their classes, or be
        left out.
        """
        backend, waiting = self.backend, deque[Item]()

        def entering() -> Iterator[Item]:
            for item in items:
                self.check_open()
                waiting.append(item)
                yield item

        def leave(pair: tuple[Item, Computed]) -> Result:
            item, (values, outputs) = pair
            return finish(item, values, outputs or self._host(values, backend.workers, boxes_only))

        min_score = self.model.settings.test_conf if boxes_only else None
        computed = backend.run_with_host(backend.workers.map(window, entering()), min_score)
        return backend.workers.map(leave, ((waiting.popleft(), each) for each in computed))

    @property
    def backend(self) -> Backend:
        """This process's own. Threads and Lava's processes stay with the parent of a fork."""
        if self._process != os.getpid():
            self.check_open()
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # Its thread pool would deadlock.
            self._start()
        return self._backend

    def close(self) -> None:
        self._closed = True
        if self._process == os.getpid():
            self._backend.workers.close()
            self._backend.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> None:
        model, workers = self.model, Workers(self._threads)
        if isinstance(model, Bundle):
            self._backend = open_backend(self._name, model.graph, self.watch, workers, model.host)
        else:
            self._backend = FloatBackend(model, self.watch, workers, self._name == "cuda")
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

"""The `cuda` backend, which gathers windows into batches for the GPU."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.backends import Backend, Computed, Values, Window
from eas_neuro.backends.cuda.device import find_device, out_of_memory, using
from eas_neuro.errors import BackendError, UserError
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.graph import Graph
from eas_neuro.workers import DEFAULT_THREADS, Workers

log = logging.getLogger(__name__)

BATCH = 32
# Of bins and results together. A few batches wait in the host's memory at a time.
_BATCH_BYTES = 512 << 20

_Kind = tuple[tuple[int, ...], Letterbox | None]
_Batch = tuple[_Kind, list[NDArray]]


class CudaBackend(Backend):
    """Runs up to `batch` windows at once, with their letterbox and a detector's head.

    A batch has the GPU to itself from upload to download, so runs and threads can interleave.
    """

    offloads = True

    def __init__(
        self, graph: Graph, watch: Sequence[str], workers: Workers, host: Graph | None = None
    ) -> None:
        super().__init__(graph, watch, workers)
        self.device, self.batch = find_device(), BATCH
        # These import Triton, whose absence `find_device` explains.
        from eas_neuro.backends.cuda import check, program

        if self.device.type != "cuda":
            log.warning("TRITON_INTERPRET is set, so cuda's kernels run slowly on the CPU.")
        with using(self.device):
            self.program = program.GpuProgram(graph, self.wanted, host, self.device)
            self.program.compile(DEFAULT_THREADS)
            check.check_program(self.program)
        self._check_letterbox = partial(check.check_letterbox, self.program)
        self._checked: set[_Kind] = set()
        # While one thread waits for the GPU, the caller gathers the next batch.
        self._waiters = Workers(min(workers.threads, 2))

    @classmethod
    def check_installed(cls) -> None:
        find_device()

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        return (values for values, _ in self.run_with_host(windows))

    def run_with_host(
        self, windows: Iterable[Window], min_score: float | None = None
    ) -> Iterator[Computed]:
        run = partial(self._run_batch, min_score)
        return chain.from_iterable(self._waiters.map(run, self._batches(windows)))

    def close(self) -> None:
        self._waiters.close()
        with using(self.device):
            self.program.release()
            torch.cuda.empty_cache()

    def _batches(self, windows: Iterable[Window]) -> Iterator[_Batch]:
        edges = [self.graph.edges[name] for name in self.wanted]
        results = sum(math.prod(edge.shape) * np.dtype(edge.dtype).itemsize for edge in edges)
        pairs = (each if isinstance(each, tuple) else (each, None) for each in windows)
        for kind, alike in groupby(pairs, lambda pair: (pair[0].shape, pair[1])):
            shape, letterbox = kind
            fitted = (*shape[:2], *letterbox.padded) if letterbox else shape
            if fitted != (node := self.graph.input).shape:  # The kernels check no index.
                raise UserError(f"{node.name} must have the shape {node.shape}, not {fitted}.")
            most = max(_BATCH_BYTES // (4 * math.prod(shape) + results), 1)
            while batch := [bins for bins, _ in islice(alike, min(self.batch, most))]:
                yield kind, batch

    def _run_batch(self, min_score: float | None, batch: _Batch) -> list[Computed]:
        kind, arrays = batch
        windows = [torch.from_numpy(np.require(x, np.float32, ("C", "A", "W"))) for x in arrays]
        done: list[Computed] = []
        with using(self.device):
            while part := windows[len(done) : len(done) + self.batch]:
                try:
                    done += self._compute(kind, part, min_score)
                except RuntimeError as error:
                    if not out_of_memory(error):
                        raise
                    self._halve(len(part))
        return done

    def _halve(self, failed: int) -> None:
        self.program.release()
        if failed == 1:
            raise BackendError(
                "The GPU has too little free memory for one window. Free some, or use a smaller "
                "input_size."
            )
        self.batch = failed // 2
        log.warning(f"The GPU ran out of memory, so a batch is now {self.batch} windows.")

    def _compute(
        self, kind: _Kind, windows: list[Tensor], min_score: float | None
    ) -> list[Computed]:
        program, (shape, letterbox), count = self.program, kind, len(windows)
        if letterbox and kind not in self._checked:
            self._check_letterbox(shape, letterbox)
            self._checked.add(kind)
        program(windows, letterbox)
        batches = {name: program.read(program.values[name], count) for name in self.wanted}
        values = [{name: _download(x[i]) for name, x in batches.items()} for i in range(count)]
        if not program.head:
            return [(each, None) for each in values]
        rows = program.read(program.head_values[program.head.outputs[0]], count)[:, 0, 0]
        chosen = _choose_rows(rows, min_score)
        return [(each, [y[None, None]]) for each, y in zip(values, chosen, strict=True)]


def _choose_rows(rows: Tensor, min_score: float | None) -> list[NDArray]:
    """Download the rows of each window that reach the score, in their order."""
    if min_score is None:
        return list(map(_download, rows))
    reach = rows[..., 4] * rows[..., 5:].amax(-1) >= min_score
    return np.split(_download(rows[reach]), _download(reach.sum(1)).cumsum()[:-1])


def _download(x: Tensor) -> NDArray:
    return x.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()

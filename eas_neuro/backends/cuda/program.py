"""A graph's kernels with their memory, ready to run on batches."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor

from eas_neuro.backends.cuda.device import captured
from eas_neuro.backends.cuda.head import HeadPlan
from eas_neuro.backends.cuda.integer import IntegerPlan
from eas_neuro.backends.cuda.launch import Launch
from eas_neuro.backends.cuda.memory import GpuBuffer, GpuView
from eas_neuro.backends.cuda.resizing import reading
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.graph import Graph


class GpuProgram:
    """Computes a graph's `wanted` values on a GPU, and `host` if it is a detector's head.

    Call it only while holding `using(device)`. No kernel knows the batch size, so each is compiled
    once. No memory is reused within a window, so each of the `values` and `head_values` can be read
    until the next call.
    """

    def __init__(
        self, graph: Graph, wanted: Collection[str], host: Graph | None, device: torch.device
    ) -> None:
        self.graph, self.device = graph, device
        self.head = head = host if host and HeadPlan.covers(host) else None
        plan = IntegerPlan(graph, wanted, device)
        self.values, self.head_values, self.launches = plan.views, {}, plan.launches
        if head:
            head_plan = HeadPlan(head, plan.views, device)
            self.head_values, self.launches = head_plan.views, plan.launches + head_plan.launches
        self._input = self.values[graph.input.name]
        views = [self._input, *(view for each in self.launches for view in each.views if view)]
        self._buffers = {view.buffer for view in views}
        self._readings: dict[tuple, Launch] = {}
        self._replays: dict[int, Callable[[], None]] = {}
        self._memory: dict[GpuBuffer, Tensor] = {}
        self._capacity = 0

    def compile(self, threads: int) -> list[Any]:
        """Compile the kernels side by side, where a first call would take them one by one."""
        self._reserve(1)
        with ThreadPoolExecutor(threads) as pool, triton.AsyncCompileMode(pool):
            return [launch.run(self._memory, 1, compile_only=True) for launch in self.launches]

    def __call__(self, windows: Sequence[Tensor] | Tensor, letterbox: Letterbox | None) -> None:
        """Run float32 bins of one shape, from any device. It may return before the GPU is done."""
        self._reserve(count := len(windows))
        if count not in self._replays:
            launch_all = partial(_launch, self.launches, self._memory, count)
            self._replays[count] = captured(launch_all, self.device)
        self.load(windows, letterbox)
        self._replays[count]()

    def load(self, windows: Sequence[Tensor] | Tensor, letterbox: Letterbox | None) -> None:
        """Compute the graph's input alone."""
        self._reserve(count := len(windows))
        launch = self.reading(tuple(windows[0].shape), letterbox)
        bins = launch.views[0]
        assert bins
        memory = torch.empty(count * bins.buffer.stride, dtype=torch.float32, device=self.device)
        target = bins.read(memory, count).view(count, *windows[0].shape)
        if isinstance(windows, Tensor):
            target.copy_(windows)
        else:
            for place, window in zip(target, windows, strict=True):
                place.copy_(window)
        launch.run(self._memory | {bins.buffer: memory}, count)

    def reading(self, shape: tuple[int, ...], letterbox: Letterbox | None) -> Launch:
        if (shape, letterbox) not in self._readings:
            peak = self.graph.input.edge.peak
            launch = reading(shape, letterbox, self._input, peak, self.device)
            self._readings[shape, letterbox] = launch
        return self._readings[shape, letterbox]

    def read(self, view: GpuView, windows: int) -> Tensor:
        """View a value as [windows, steps, rows, columns, channels], until the next call."""
        return view.read(self._memory[view.buffer], windows)

    def release(self) -> None:
        """Give up the memory. A later call takes it again."""
        self._replays, self._memory, self._capacity = {}, {}, 0

    def _reserve(self, windows: int) -> None:
        if windows > self._capacity:
            self.release()  # A CUDA graph holds the old addresses.
            self._memory = {
                buffer: torch.zeros(windows * buffer.stride, dtype=buffer.dtype, device=self.device)
                for buffer in self._buffers
            }
            self._capacity = windows


def _launch(launches: Sequence[Launch], memory: dict[GpuBuffer, Tensor], windows: int) -> None:
    for launch in launches:
        launch.run(memory, windows)

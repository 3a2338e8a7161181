"""What the ops are lowered to: buffers, and the stages that fill them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends.cpu.tasks import Call, Schedule, Stage, aligned
from eas_neuro.errors import GraphError
from eas_neuro.graph.geometry import Pair

Made = TypeVar("Made")

# A task's sums stay in the cache. More threads get smaller tasks, which evens out their work.
_TASK_BYTES = 1 << 18
# The kernels' tables of places within a step are uint32.
_MOST_STEP_BYTES = 1 << 32


@dataclass(frozen=True)
class Layout:
    """A value in memory, with a `margin` of zeros round each step for the padding."""

    shape: tuple[int, int, int, int]
    dtype: type
    margin: Pair = (0, 0)

    @cached_property
    def padded(self) -> tuple[int, int, int, int]:
        steps, height, width, channels = self.shape
        return steps, height + 2 * self.margin[0], width + 2 * self.margin[1], channels

    @property
    def step_apart(self) -> int:
        """The entries from one step to the next. It is 0 for a single step, which is held."""
        return math.prod(self.padded[1:]) if self.shape[0] > 1 else 0

    def offsets(self, steps: Any, rows: Any, columns: Any) -> Any:
        """Give the indices at which these pixels begin. A negative row or column is a margin's."""
        _, _, width, channels = self.padded
        pixels = (rows + self.margin[0]) * width + columns + self.margin[1]
        return steps * self.step_apart + pixels * channels


@dataclass(frozen=True, eq=False)
class Buffer:
    """The memory of one value, as a flat array."""

    layout: Layout
    data: NDArray

    @cached_property
    def array(self) -> NDArray:
        """A view of the value in its own shape, without the margins."""
        (_, height, width, _), (top, left) = self.layout.shape, self.layout.margin
        return self.data.reshape(self.layout.padded)[:, top : top + height, left : left + width]

    def step(self, index: int) -> "Buffer":
        layout = replace(self.layout, shape=(1, *self.layout.shape[1:]))
        return Buffer(layout, self.data.reshape(self.layout.shape[0], -1)[index])


class Plan:
    """Collects the buffers and stages that compute one window on so many `threads`.

    Plans for the same graph share `constants`, such as packed weights.
    """

    def __init__(self, threads: int, constants: dict[Hashable, Any]) -> None:
        self.threads, self._constants = threads, constants
        self._stages: list[Stage] = []
        self._scratch: Counter[str] = Counter()
        self._free: dict[Layout, list[Buffer]] = defaultdict(list)

    def constant(self, make: Callable[..., Made], *arguments: Hashable) -> Made:
        """Give `make(*arguments)`, which is computed only once for all plans that share it."""
        if (key := (make, *arguments)) not in self._constants:
            self._constants[key] = make(*arguments)
        return self._constants[key]

    def buffer(self, layout: Layout) -> Buffer:
        """Give a buffer to write to. It reuses the one freed last, which is still in the cache."""
        if self._free[layout]:
            return self._free[layout].pop()
        if math.prod(layout.padded[1:]) * np.dtype(layout.dtype).itemsize >= _MOST_STEP_BYTES:
            raise GraphError(
                f"One step of a layer of shape {layout.shape} takes over 4 GB, which the cpu "
                "backend cannot hold. Use a smaller input."
            )
        return Buffer(layout, aligned(math.prod(layout.padded), layout.dtype))

    def free(self, buffer: Buffer) -> None:
        self._free[buffer.layout].append(buffer)

    def reserve(self, **sizes: int) -> None:
        """Ask for so many entries in these fields of `Scratch`."""
        self._scratch |= Counter(sizes)

    def span(self, items: int, item_bytes: int) -> int:
        """How many items to give each task."""
        rounds = math.ceil(items * item_bytes / _TASK_BYTES)
        return math.ceil(items / (rounds * self.threads))

    def add(self, items: int, span: int, *calls: Call) -> None:
        """Add a stage, each of whose tasks makes these calls for `span` of the items."""
        self._stages.append(Stage(math.ceil(items / span), calls))

    def schedule(self) -> Schedule:
        return Schedule(self._stages, self._scratch, self.threads)


def packed(x: NDArray) -> NDArray:
    """Copy an array into flat memory that begins a cache line."""
    copy = aligned(x.size, x.dtype)
    copy.reshape(x.shape)[...] = x
    return copy

"""Runs a list of kernel calls without returning to Python, on as many threads as take part.

A kernel is a function `(work, scratch, task)`. The first two are pointers, to its own arguments
and to the thread's `Scratch`. A stage is a number of independent tasks, each of which makes the
stage's calls in order. It starts when the stage before it has ended.
"""

import operator
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike, NDArray

from eas_neuro.backends.cpu import simd
from eas_neuro.jit import callback
from eas_neuro.workers import Workers

# A pointer. In a kernel, `box[0]` is the value.
Boxed = Any
Call = tuple[Callable, Any]

CACHE_LINE = 64
# Places in the shared counters, a cache line apart.
_CLAIMED, _ENDED = 0, CACHE_LINE // 8
# A thread that has waited for longer than a task takes sleeps: another may need its core.
_SPINS, _NAP_S = 1 << 18, 1e-4


class Stage(NamedTuple):
    tasks: int
    calls: Sequence[Call]


class Scratch(NamedTuple):
    """One thread's memory, through which the calls of a task pass their results."""

    counts: NDArray[np.int64]  # of `picked` and of `repeats`
    picked: NDArray[np.uint32]  # the output pixels to compute
    repeats: NDArray[np.uint32]  # pairs: any other pixel, and the picked one that it equals
    sums: NDArray[np.int32]  # [picked, steps, channels]
    words: NDArray[np.int64]  # The rest are for use within a call.
    changes: NDArray[np.uint8]
    strips: NDArray[np.int64]  # pairs: where a strip lies, and the number of its first row
    starts: NDArray[np.uint32]  # for each picked pixel, its first strip
    events: NDArray[np.uint16]
    ends: NDArray[np.uint32]


_SCRATCH_TYPES = (
    *(np.int64, np.uint32, np.uint32, np.int32, np.int64, np.uint8),
    *(np.int64, np.uint32, np.uint16, np.uint32),
)


def aligned(size: int, dtype: DTypeLike) -> NDArray:
    """Allocate zeros that begin a cache line. A kernel may read up to 448 bytes past their end."""
    memory = np.zeros(size * np.dtype(dtype).itemsize + 8 * CACHE_LINE, np.uint8)
    return np.ndarray(size, dtype, memory, -memory.ctypes.data % CACHE_LINE)


class Schedule:
    """Compiled stages, ready to run in order. `sizes` gives the length of each `Scratch` field."""

    def __init__(self, stages: Sequence[Stage], sizes: Mapping[str, int], threads: int) -> None:
        fields = list(zip(Scratch._fields, _SCRATCH_TYPES, strict=True))
        self._scratch = [
            _Box(Scratch(*(aligned(sizes.get(name, 2), dtype) for name, dtype in fields)))
            for _ in range(threads)
        ]
        self._boxes: list[_Box] = []
        calls: list[tuple[int, int]] = []  # the addresses of a kernel and of its work
        tasks: list[tuple[int, int, int]] = []  # its stage's first task, and its range of calls
        for stage in stages:
            first_call, first_task = len(calls), len(tasks)
            for kernel, work in stage.calls:
                self._boxes.append(box := _Box(work))
                calls.append(
                    (_compile(kernel, box.type, self._scratch[0].type).address, box.address)
                )
            tasks += [(first_task, first_call, len(calls))] * stage.tasks
        self._calls = np.array(calls, np.intp).reshape(-1, 2)
        self._tasks = np.array(tasks, np.intp).reshape(-1, 3)

    def run(self, workers: Workers | None = None) -> None:
        # The counters are new for each run, so a thread that comes too late finds nothing to do.
        counters = np.zeros(2 * _ENDED, np.int64)

        def take_part(thread: int) -> None:
            while not _run(self._tasks, self._calls, self._scratch[thread].address, counters):
                time.sleep(_NAP_S)

        if workers:
            workers.share(take_part)
        else:
            take_part(0)


class _Box:
    """Lays out a tuple of arrays and integers for a kernel to read, and keeps the arrays alive."""

    def __init__(self, value: tuple) -> None:
        self._value, self.type = value, _type(value)
        self._memory = np.array(_words(value), np.intp)
        self.address = self._memory.ctypes.data


def _type(value: Any) -> types.Type:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type(part) for part in value], type(value))
    return numba.typeof(value) if isinstance(value, np.ndarray) else types.intp


def _words(value: Any) -> list[int]:
    if isinstance(value, tuple):
        return [word for part in value for word in _words(part)]
    if isinstance(value, np.ndarray):  # As in Numba's `ArrayModel`, with no owner.
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return [operator.index(value)]


@cache
def _compile(kernel: Callable, work: types.Type, scratch: types.Type) -> Any:
    signature = types.void(types.CPointer(work), types.CPointer(scratch), types.intp)
    return callback(kernel, signature, **simd.OPTIONS)


@simd.kernel
def _run(tasks: NDArray, calls: NDArray, scratch: int, counters: NDArray) -> bool:
    """Take tasks until all have ended, or give False after a long wait."""
    spins = 0
    while spins < _SPINS:
        ended, task = _read(counters, _ENDED), _read(counters, _CLAIMED)
        if ended == len(tasks):
            return True
        spins += 1
        if task < len(tasks) and ended >= tasks[task, 0] and _advance(counters, _CLAIMED, task):
            for call in range(tasks[task, 1], tasks[task, 2]):
                _invoke(calls[call, 0], calls[call, 1], scratch, task - tasks[task, 0])
            while not _advance(counters, _ENDED, _read(counters, _ENDED)):
                pass
            spins = 0
    return False


@simd.intrinsic
def _invoke(_: Any, *words: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        kernel, *rest = (builder.extract_value(arguments[0], index) for index in range(4))
        pointers = [builder.inttoptr(word, ir.IntType(8).as_pointer()) for word in rest[:2]]
        kind = ir.FunctionType(ir.VoidType(), [x.type for x in (*pointers, rest[2])])
        builder.call(builder.inttoptr(kernel, kind.as_pointer()), [*pointers, rest[2]])

    return types.none(types.StarArgTuple(words)), emit


@simd.intrinsic
def _read(_: Any, counters: Any, index: Any) -> Any:
    """Read a counter, such that everything its last writer did is visible afterwards."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = simd.address(context, builder, signature, arguments, ir.IntType(64))
        return builder.load_atomic(place, "acquire", 8)

    return types.int64(counters, index), emit


@simd.intrinsic
def _advance(_: Any, counters: Any, index: Any, seen: Any) -> Any:
    """Add one to a counter if it still holds `seen`, and say whether it did."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = simd.address(context, builder, signature, arguments, ir.IntType(64))
        after = builder.add(arguments[2], ir.IntType(64)(1))
        return builder.extract_value(builder.cmpxchg(place, arguments[2], after, "seq_cst"), 1)

    return types.boolean(counters, index, seen), emit

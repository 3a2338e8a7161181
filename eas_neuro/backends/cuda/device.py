"""The GPU itself. What only a GPU can reach is here, and nowhere else.

With TRITON_INTERPRET=1 the device is the CPU, and Triton's interpreter runs the kernels there.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from subprocess import CalledProcessError

import torch

from eas_neuro.errors import BackendError

# Ampere, the oldest that Triton supports.
_OLDEST = (8, 0)
# A process can capture only one CUDA graph at a time, and the interpreter is not thread safe.
_LOCK = threading.RLock()


def find_device() -> torch.device:
    """PyTorch's current GPU."""
    if find_spec("triton") is None:
        raise _no_gpu("Triton, which runs on Linux, is not installed")
    from triton import knobs

    if knobs.runtime.interpret:
        return torch.device("cpu")
    if not torch.version.cuda:
        raise _no_gpu("this PyTorch was built without CUDA")
    if not torch.cuda.is_available():
        raise _no_gpu("PyTorch finds none")
    with _reporting():
        device = torch.device("cuda", torch.cuda.current_device())
    if torch.cuda.get_device_capability(device) < _OLDEST:
        raise _no_gpu(f"the {torch.cuda.get_device_name(device)} is older")
    return device


@cache
def runs_triton(device: torch.device) -> bool:
    """Whether this is a GPU that Triton's kernels run on."""
    if device.type != "cuda" or find_spec("triton") is None or not torch.version.cuda:
        return False
    return torch.cuda.get_device_capability(device) >= _OLDEST


def take_turn(worker: int) -> None:
    """Make a GPU current in this thread, so that numbered workers spread over them all."""
    if count := torch.cuda.device_count():
        with _reporting():
            torch.cuda.set_device(worker % count)


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """One thread's turn on the device. Each thread has a current GPU of its own."""
    with _LOCK, _reporting(), torch.cuda.device(device if device.type == "cuda" else -1):
        yield


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """A turn for a float network. cuDNN's default is TF32, which keeps 10 bits of each operand."""
    exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    with using(device), exact:
        yield


def captured(launch: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`launch` as a CUDA graph. It must only launch kernels, on memory that stays where it is."""
    if device.type != "cuda":
        return launch
    launch()  # The first launch of a kernel loads it, which a capture does not allow.
    gc.collect()  # Nor does it allow destroying an abandoned graph.
    graph = torch.cuda.CUDAGraph()
    # The default stream for captures belongs to whichever GPU captured first, and the default
    # mode would fail the CUDA calls of the user's other threads.
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
        launch()
    return graph.replay


def out_of_memory(error: Exception) -> bool:
    """PyTorch's allocator, the CUDA runtime and Triton's loader raise different RuntimeErrors."""
    return "out of memory" in str(error)


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, CalledProcessError) as error:  # Triton calls a C compiler.
        raise BackendError(f"The GPU cannot run this model: {error}") from error


def _no_gpu(reason: str) -> BackendError:
    return BackendError(
        f"The cuda backend needs an NVIDIA GPU of compute capability 8.0 or more, and {reason}. "
        "--backend cpu gives the same spikes without one."
    )

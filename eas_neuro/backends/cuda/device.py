"""Finding a GPU that works, and taking turns on it. Only this module calls what needs a real one.

With TRITON_INTERPRET=1 the device is the CPU, and Triton's interpreter runs the kernels there.
"""

import gc
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from subprocess import CalledProcessError
from typing import Any

import torch
from torch.backends import cudnn

from eas_neuro.errors import BackendError

log = logging.getLogger(__name__)

# Ampere, the oldest that Triton supports.
_OLDEST = (8, 0)
# A process can capture only one CUDA graph at a time, and the interpreter is not thread safe.
_LOCK = threading.RLock()


def find_gpu() -> torch.device:
    """Give PyTorch's current GPU, once PyTorch has run a kernel on it.

    Raises:
        BackendError: There is no GPU, or PyTorch cannot use it.
    """
    if _interpreting():
        return torch.device("cpu")
    if not torch.version.cuda:
        raise _refusal("this PyTorch was built without CUDA")
    if not count_gpus():
        raise _refusal("PyTorch finds none")
    if fault := pytorch_fault():
        raise _refusal(fault)
    return torch.device("cuda", torch.cuda.current_device())


def find_device() -> torch.device:
    """Give the device for the cuda backend's kernels: a GPU on which Triton works too.

    Raises:
        BackendError: There is no GPU, or PyTorch or Triton cannot use it.
    """
    device = find_gpu()
    if device.type == "cuda" and (fault := _triton_fault(device)):
        raise _refusal(fault)
    return device


def count_gpus() -> int:
    """Count the visible GPUs. Unlike `torch.cuda.is_available`, it sees past an old driver."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Without a driver, PyTorch warns that it cannot count.
        return torch.cuda.device_count()


def pytorch_fault(index: int | None = None) -> str | None:
    """Say why PyTorch cannot use a visible GPU, or give None if it can.

    Args:
        index: The GPU, which becomes this thread's current one. By default it is the current one.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch describes an old card twice, at length.
        try:
            if index is not None:
                torch.cuda.set_device(index)
            _run_pytorch_kernel()
        except _gpu_errors() as error:
            return _explain_pytorch(error)
    return None


@cache
def runs_triton(device: torch.device) -> bool:
    """Whether training can use Triton's kernels on this device. If a GPU cannot, it says why."""
    if device.type != "cuda":
        return False
    if fault := _triton_fault(device):
        log.warning(f"Training goes on with plain PyTorch neurons, which are slower: {fault}.")
    return not fault


def choose_gpu(worker: int) -> None:
    """Make a GPU current in this thread, so that numbered workers spread evenly over them all."""
    if (count := count_gpus()) and (fault := pytorch_fault(worker % count)):
        raise _refusal(fault)


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Give this thread the device to itself, and turn the device's errors into a `BackendError`."""
    try:
        with _LOCK, torch.cuda.device(device if device.type == "cuda" else -1):
            yield
    except _gpu_errors() as error:
        raise BackendError(f"The GPU cannot run this model: {error}") from error


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """Use the device for a float network, in full precision and with repeatable results.

    cuDNN's default is TF32, which keeps only 10 bits of each operand.
    """
    with (
        using(device),
        _setting(cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        _setting(cudnn, "deterministic", True),
        cudnn_benchmark(False),
    ):
        yield


@contextmanager
def cudnn_benchmark(enabled: bool) -> Iterator[None]:
    """Choose, for a block, whether cuDNN times its algorithms for each shape and keeps the best."""
    with _setting(cudnn, "benchmark", enabled):
        yield


def captured(launch: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record `launch` as a CUDA graph, and give the function that replays it.

    `launch` must only launch kernels, on memory that stays where it is.
    """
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
    """Whether an error says that the GPU is full. PyTorch, CUDA and Triton raise different ones."""
    return "out of memory" in str(error)


@contextmanager
def _setting(owner: Any, name: str, value: object) -> Iterator[None]:
    """Change one of PyTorch's settings for a block.

    `cudnn.flags` would reset all the others, and raises once `fp32_precision` has been set.
    """
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _interpreting() -> bool:
    if find_spec("triton") is None:
        return False
    from triton import knobs

    return knobs.runtime.interpret


def _gpu_errors() -> tuple[type[Exception], ...]:
    """The errors of PyTorch, of Triton, and of the C compiler that Triton calls."""
    errors = RuntimeError, torch.cuda.DeferredCudaCallError, CalledProcessError
    if find_spec("triton") is None:
        return errors
    from triton.errors import TritonError

    return *errors, TritonError


def _run_pytorch_kernel() -> None:
    torch.ones(1, device="cuda").item()


def _explain_pytorch(error: Exception) -> str:
    if "driver on your system is too old" in str(error):
        return (
            f"the NVIDIA driver is too old for this PyTorch's CUDA {torch.version.cuda}. Update "
            "the driver, or install a PyTorch that was built for an older CUDA"
        )
    if "no kernel image" in str(error):
        major, minor = torch.cuda.get_device_capability()
        return (
            f"this PyTorch has no kernels for the {torch.cuda.get_device_name()}, of compute "
            f"capability {major}.{minor}. Install a PyTorch that was built for it"
        )
    return f"PyTorch cannot start the GPU: {_first_line(error)}"


@cache
def _triton_fault(device: torch.device) -> str | None:
    """Say why Triton cannot run kernels on a GPU that PyTorch can use, or give None if it can."""
    if find_spec("triton") is None:
        return "Triton, which runs on Linux, is not installed"
    if not torch.version.cuda or torch.cuda.get_device_capability(device) < _OLDEST:
        name = torch.cuda.get_device_name(device)
        return f"Triton's kernels need compute capability 8.0, which the {name} lacks"
    try:
        with _LOCK:
            _run_triton_kernel(device)
    except Exception as error:  # Its start also fails with OSError, ImportError or AssertionError.
        if isinstance(error, CalledProcessError | FileNotFoundError) or "C compiler" in str(error):
            return "Triton cannot build its launcher. Install a C compiler and Python's headers"
        return f"Triton cannot start: {_first_line(error)}"
    return None


def _run_triton_kernel(device: torch.device) -> None:
    from eas_neuro.backends.cuda.kernels.trial import write_one

    with torch.cuda.device(device):
        write_one[(1,)](torch.empty(1, device=device))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".!") or type(error).__name__


def _refusal(reason: str) -> BackendError:
    return BackendError(
        f"The cuda backend needs an NVIDIA GPU that it can use, but {reason}. "
        "--backend cpu gives the same spikes without one."
    )

"""The backends that run an integer graph: their interface, and the table that names them.

Every backend gives the same spikes. Code outside this package asks `backend_traits` what a backend
can do, and never compares its name.
"""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from eas_neuro.errors import BackendError, unknown
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.graph import Graph
from eas_neuro.workers import Workers

Values = dict[str, NDArray]
Window = NDArray | tuple[NDArray, Letterbox]
# A window's values, and the host graph's outputs if the backend has computed them.
Computed = tuple[Values, list[NDArray] | None]
Opened = TypeVar("Opened", bound="Backend")


@dataclass(frozen=True)
class BackendTraits:
    """What a backend needs and can do. Reading it imports neither Lava nor torch.

    Attributes:
        module: The module that defines the backend, relative to this package.
        class_name: Its subclass of `Backend` in that module.
        needs_lava: Whether it runs in Lava's processes.
        is_board: Whether it is a physical board. One process holds it at a time, with one model,
            and only a few layers can be read out in one run.
        is_gpu: Whether it runs on a GPU, which is slow to start and prefers long jobs.
        runs_in_dask: Whether the workers of a Dask cluster can run it.
        runs_checkpoints: Whether a float checkpoint can run on the same device, in PyTorch.
    """

    module: str
    class_name: str
    needs_lava: bool = False
    is_board: bool = False
    is_gpu: bool = False
    runs_in_dask: bool = False
    runs_checkpoints: bool = False


BACKENDS = {
    "cpu": BackendTraits(".cpu", "CpuBackend", runs_in_dask=True, runs_checkpoints=True),
    "cuda": BackendTraits(".cuda.backend", "CudaBackend", is_gpu=True, runs_checkpoints=True),
    "sim": BackendTraits(".lava.sim", "SimBackend", needs_lava=True),
    "chip-sim": BackendTraits(".lava.chip_sim", "ChipSimBackend", needs_lava=True),
    "loihi": BackendTraits(".lava.loihi", "LoihiBackend", needs_lava=True, is_board=True),
}


class Backend(ABC):
    """An integer graph that is ready to run on some device. Close it, or use it in a `with` block.

    To add a backend, implement `run` in a subclass and add a row to `BACKENDS`.

    Args:
        graph: The integer graph.
        watch: The names of the values to report besides the graph's outputs.
        workers: The CPU threads that the backend may use.

    Attributes:
        wanted: The names of all the values to report: the outputs, and then `watch`.
        offloads: Whether the device also takes over the steps around the integer graph, which
            otherwise run on the CPU: resizing the bins before it, and the host graph after it.
            Such a backend takes a `host` argument too, and overrides `run_with_host`.
    """

    offloads = False

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        self.graph = graph
        self.wanted = tuple(dict.fromkeys([*graph.outputs, *watch]))
        self.workers = workers

    @classmethod  # noqa: B027 - most backends need nothing more
    def check_installed(cls) -> None:
        """Check, before any work is done, that this machine can run the backend.

        Raises:
            BackendError: Software or hardware that it needs is missing.
        """

    @abstractmethod
    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        """Run the integer graph on a stream of windows.

        It can be called again once its results are exhausted.

        Args:
            windows: Each window's bins, as float32 [T, C, H, W]. They may be read a few ahead.

        Returns:
            For each window in order, the `wanted` values by name. They are the caller's to keep.

        Raises:
            UserError: A window has the wrong shape.
            BackendError: The device failed.
        """

    def run_with_host(
        self, windows: Iterable[Any], min_score: float | None = None
    ) -> Iterator[Computed]:
        """Run the integer graph, and the host graph too if the device can.

        Args:
            windows: As for `run`. A backend that `offloads` also takes a pair of bins at the
                sensor's size and the `Letterbox` that resizes them.
            min_score: A detector's rows that score less than this may be left out.

        Returns:
            For each window in order, what `run` gives and the host graph's outputs. Those are
            None where the caller still has to compute them.
        """
        return ((values, None) for values in self.run(windows))

    def measured(self) -> Any:
        """Give a board's own measurements of the windows run so far, or None if it is no board."""
        return None

    def close(self) -> None:  # noqa: B027 - a backend without processes has nothing to release
        """Release the backend's processes and memory. Closing twice is harmless."""

    def __enter__(self: Opened) -> Opened:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def lava_installed() -> bool:
    return importlib.util.find_spec("lava") is not None


def backend_traits(name: str) -> BackendTraits:
    """Look up what a backend needs and can do, whether or not it is installed.

    Raises:
        UserError: No backend has this name.
    """
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    return BACKENDS[name]


def find_backend(name: str) -> type[Backend]:
    """Import a backend's class.

    Raises:
        UserError: No backend has this name.
        BackendError: Software or hardware that it needs is missing.
    """
    traits = backend_traits(name)
    if traits.needs_lava and not lava_installed():
        raise BackendError(
            f"The {name} backend needs Lava, which runs only on Python 3.10. In a clone of "
            "eas-neuro, this gets both:\n    uv tool install --python 3.10 .\n"
            "--backend cpu gives the same spikes without it."
        )
    found = getattr(importlib.import_module(traits.module, __name__), traits.class_name)
    found.check_installed()
    return found


def open_backend(
    name: str,
    graph: Graph,
    watch: Sequence[str] = (),
    workers: Workers | None = None,
    host: Graph | None = None,
) -> Backend:
    """Start a backend.

    Args:
        name: A key of `BACKENDS`.
        graph: The integer graph to run.
        watch: The names of the values to report besides the graph's outputs.
        workers: The CPU threads that it may use. By default it has one.
        host: The host graph, for a backend that `offloads` it.

    Returns:
        The running backend, which the caller closes.

    Raises:
        UserError: No backend has this name, or it cannot run the graph on this machine.
    """
    found = find_backend(name)
    return found(graph, watch, workers or Workers(), **({"host": host} if found.offloads else {}))

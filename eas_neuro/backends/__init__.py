"""The ways to run a graph. All give the same spikes."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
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

# Named, not imported: Lava is optional, and it and torch are slow to import.
_CLASSES = {
    "cpu": ("eas_neuro.backends.cpu", "CpuBackend"),
    "cuda": ("eas_neuro.backends.cuda.backend", "CudaBackend"),
    "sim": ("eas_neuro.backends.lava.sim", "SimBackend"),
    "chip-sim": ("eas_neuro.backends.lava.chip_sim", "ChipSimBackend"),
    "loihi": ("eas_neuro.backends.lava.loihi", "LoihiBackend"),
}
BACKENDS = tuple(_CLASSES)


class Backend(ABC):
    """A graph made ready to run. Close it, or use it in a `with` block."""

    offloads = False
    """Whether it is given the host graph too, and takes windows before their letterbox."""

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        self.graph = graph
        self.wanted = tuple(dict.fromkeys([*graph.outputs, *watch]))
        self.workers = workers

    @classmethod  # noqa: B027 - most backends need nothing more
    def check_installed(cls) -> None:
        """Refuse, before any work, if software that it needs is missing."""

    @abstractmethod
    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        """Give the `wanted` values for each window's bins, in order. They are the caller's to keep.

        It may read a few windows ahead, and can be called again once it is exhausted.
        """

    def run_with_host(
        self, windows: Iterable[Any], min_score: float | None = None
    ) -> Iterator[Computed]:
        """`run`, and more if it `offloads`. A detector's rows under `min_score` may be left out."""
        return ((values, None) for values in self.run(windows))

    def measured(self) -> Any:
        """What a board's own probes say of the windows run so far. Only `loihi` has any."""
        return None

    def close(self) -> None:  # noqa: B027 - a backend without processes has nothing to release
        """Release everything. Closing twice is harmless."""

    def __enter__(self: Opened) -> Opened:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def lava_installed() -> bool:
    return importlib.util.find_spec("lava") is not None


def open_backend(
    name: str,
    graph: Graph,
    watch: Sequence[str] = (),
    workers: Workers | None = None,
    host: Graph | None = None,
) -> Backend:
    """Start a backend that reports the graph's outputs and the values named in `watch`."""
    found = find_backend(name)
    return found(graph, watch, workers or Workers(), **({"host": host} if found.offloads else {}))


def find_backend(name: str) -> type[Backend]:
    """A backend's class, if all that it needs is installed."""
    if name not in _CLASSES:
        raise unknown("backend", name, BACKENDS)
    module, backend = _CLASSES[name]
    if ".lava." in module and not lava_installed():
        raise BackendError(
            f"The {name} backend needs Lava, which runs only on Python 3.10. In a clone of "
            "eas-neuro, this gets both:\n    uv tool install --python 3.10 .\n"
            "--backend cpu gives the same spikes without it."
        )
    found = getattr(importlib.import_module(module), backend)
    found.check_installed()
    return found

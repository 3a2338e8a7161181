"""The cpu backend, which runs an integer graph in Numba kernels on this machine's cores."""

from collections.abc import Iterable, Iterator, Sequence

from numpy.typing import NDArray

from eas_neuro.backends import Backend, Values
from eas_neuro.backends.cpu.head import HeadProgram, is_head
from eas_neuro.backends.cpu.program import Program, potential_name
from eas_neuro.graph import Graph
from eas_neuro.workers import Workers

__all__ = ["CpuBackend", "HeadProgram", "Program", "is_head", "potential_name"]


class CpuBackend(Backend):
    """Runs an integer graph on CPU threads.

    Windows share no state, so each thread takes whole windows. A lone window is split among them.
    """

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(graph, watch, workers)
        self._program = Program(graph, (), self.wanted)

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        name = self.graph.input.name
        return self.workers.map(lambda bins: self._program({name: bins}, self.workers), windows)

"""A checkpoint run in float, behind the interface of a bundle and its backend."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import to_fixed
from eas_neuro.backends import Backend, Values
from eas_neuro.bundle import Bundle, Sample
from eas_neuro.frontends.eas_snn.architecture import SLICES
from eas_neuro.graph import Ann, Count, Graph, Input
from eas_neuro.workers import Workers

if TYPE_CHECKING:
    from eas_neuro.frontends.eas_snn.model import Checkpoint

ROWS = "output"


class FloatModel:
    """Its graph is the one that `export` would make. It names and shapes the float activity."""

    def __init__(self, checkpoint: "Checkpoint") -> None:
        self.checkpoint = checkpoint
        self.settings, self.sources = checkpoint.settings, checkpoint.sources
        self.checkpoint_sha256 = checkpoint.sha256

    @property
    def fingerprint(self) -> str:
        identity = self.checkpoint_sha256 + self.settings.model_dump_json()
        return hashlib.sha256(identity.encode()).hexdigest()

    @property
    def checkpoint_name(self) -> str:
        return self._exported.checkpoint_name

    @property
    def graph(self) -> Graph:
        return self._exported.graph

    @property
    def ann(self) -> Ann:
        return self._exported.ann

    @property
    def sample(self) -> Sample:
        return self._exported.sample

    @cached_property
    def _exported(self) -> Bundle:
        from eas_neuro.compiler.export import compile_checkpoint

        return compile_checkpoint(self.checkpoint)


class FloatBackend(Backend):
    """Gives the float network's values in the graph's formats, and its rows as `ROWS`."""

    def __init__(self, model: FloatModel, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(model.graph, watch, workers)
        self._network = model.checkpoint.network

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        for bins in windows:
            trace = self._network.trace(bins)
            yield as_graph_values(self.graph, bins, trace, self.wanted) | {ROWS: trace[ROWS]}


def as_graph_values(graph: Graph, bins: NDArray, trace: Values, names: Iterable[str]) -> Values:
    """The named values of a float network's trace, rounded to the graph's formats."""

    def value(name: str) -> NDArray:
        node, edge = graph[name], graph.edges[name]
        if isinstance(node, Input):
            return to_fixed(bins.transpose(0, 2, 3, 1))
        if isinstance(node, Count):
            return trace[node.sources[0]].sum(0, np.uint8, keepdims=True)
        if edge.real:
            return to_fixed(trace[SLICES if node.stage == "sampler" else name][: edge.steps])
        return trace[name]

    return {name: np.ascontiguousarray(value(name)) for name in names}

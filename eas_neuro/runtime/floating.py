"""A checkpoint run in float, behind the interface of a bundle and its backend."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import to_fixed
from eas_neuro.backends import Backend, Values
from eas_neuro.bundle import Bundle, Sample
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.compiler import prepare
from eas_neuro.compiler.partition import spiking_part
from eas_neuro.frontends.eas_snn.architecture import SLICES
from eas_neuro.frontends.eas_snn.compiling import compile_checkpoint
from eas_neuro.frontends.eas_snn.graph import NORM, SAMPLER, float_graph
from eas_neuro.graph import Graph, Input, TimeSum
from eas_neuro.workers import Workers

if TYPE_CHECKING:
    from eas_neuro.frontends.eas_snn.model import Checkpoint

ROWS = "output"


class FloatModel:
    """`graph` and `host` are what `export` would make, for the commands that ask about the chip."""

    takes_events = True

    def __init__(self, checkpoint: "Checkpoint") -> None:
        self.checkpoint = checkpoint
        self.settings, self.sources = checkpoint.settings, checkpoint.sources
        self.checkpoint_name, self.checkpoint_sha256 = checkpoint.path.name, checkpoint.sha256

    def __repr__(self) -> str:
        return f"<FloatModel of {self.checkpoint_name}>"

    @property
    def fingerprint(self) -> str:
        identity = self.checkpoint_sha256 + self.settings.model_dump_json()
        return hashlib.sha256(identity.encode()).hexdigest()

    @cached_property
    def float_graph(self) -> Graph:
        return prepare(float_graph(self.settings, self.checkpoint.weights))

    @cached_property
    def sample(self) -> Sample:
        return synthetic_sample(self.settings)

    @property
    def graph(self) -> Graph:
        return self.exported.graph

    @property
    def host(self) -> Graph:
        return self.exported.host

    @cached_property
    def exported(self) -> Bundle:
        return compile_checkpoint(self.checkpoint)


class FloatBackend(Backend):
    """Gives the float network's values in an integer graph's formats, and its rows as `ROWS`."""

    def __init__(
        self, model: FloatModel, watch: Sequence[str], workers: Workers, on_gpu: bool = False
    ) -> None:
        super().__init__(spiking_part(model.float_graph), watch, workers)
        self._network = model.checkpoint.network
        self._turn: Callable[[], AbstractContextManager] = nullcontext
        if on_gpu:
            from eas_neuro.backends.cuda.device import find_device, in_float32

            self._turn = partial(in_float32, device := find_device())
            with self._turn():
                self._network = copy.deepcopy(self._network).to(device)
        # Copying every layer from a GPU would take longer than computing it.
        sources = (source for name in self.wanted for source in self.graph[name].sources)
        self._traced = {SLICES, *self.wanted, *sources}

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        for bins in windows:
            with self._turn():
                trace = self._network.trace(bins, self._traced)
            yield as_graph_values(self.graph, bins, trace, self.wanted) | {ROWS: trace[ROWS]}


def as_graph_values(graph: Graph, bins: NDArray, trace: Values, names: Iterable[str]) -> Values:
    """The named values of a float network's trace, in an integer graph's formats."""

    def value(name: str) -> NDArray:
        node, edge = graph[name], graph.edges[name]
        if isinstance(node, Input):
            x = bins.transpose(0, 2, 3, 1)
            return np.rint(x).clip(0, edge.peak).astype(np.uint8) if edge.spikes else to_fixed(x)
        if not edge.spikes:
            return to_fixed(trace[SLICES if name in (SAMPLER, NORM) else name][: edge.steps])
        if isinstance(node, TimeSum):
            return trace[node.sources[0]].sum(0, np.uint8, keepdims=True)
        return trace[name]

    return {name: np.ascontiguousarray(value(name)) for name in names}

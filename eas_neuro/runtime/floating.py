"""A checkpoint run in float, behind the interface of a bundle and its backend."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import to_fixed
from eas_neuro.backends import Backend, Values, backend_traits
from eas_neuro.bundle import Bundle, Model, RandomSample, Sample
from eas_neuro.bundle.model import Running
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.compiler import prepare
from eas_neuro.compiler.partition import spiking_part
from eas_neuro.compiler.quantization import connections
from eas_neuro.errors import UserError
from eas_neuro.graph import Cost, Graph, Input, TensorType, TimeSum
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.layers import NORM, SAMPLER, SLICES
from eas_neuro.tasks import Task
from eas_neuro.workers import Workers

if TYPE_CHECKING:
    from eas_neuro.models.checkpoint import Checkpoint

OUTPUT = "output"


class FloatModel(Model):
    """A checkpoint that runs in PyTorch. It is compiled only if a command asks about the chip."""

    kind, quantized = "checkpoint", False

    def __init__(self, checkpoint: "Checkpoint", task: Task | None = None) -> None:
        self.checkpoint, self.provenance = checkpoint, checkpoint.provenance
        self.input, self.task = checkpoint.config.input, task or checkpoint.config.task

    def __repr__(self) -> str:
        return f"<FloatModel of {self.checkpoint_name}>"

    @cached_property
    def exported(self) -> Bundle:
        """The bundle that `export` would make."""
        return self.checkpoint.float_network().compile().with_task(self.task)

    @cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        return self.exported.graph

    @cached_property
    def host(self) -> Graph:  # type: ignore[override]
        return self.exported.host

    @cached_property
    def sample(self) -> Sample | RandomSample:  # type: ignore[override]
        return synthetic_sample(self.input)

    @cached_property
    def running_graph(self) -> Graph:
        return prepare(float_graph(self.checkpoint.config, self.checkpoint.weights))

    @property
    def outputs(self) -> list[TensorType]:
        return [self.running_graph.edges[name] for name in self.running_graph.outputs]

    @property
    def fingerprint(self) -> str:
        identity = self.checkpoint_sha256 + repr(self.stated_settings)
        return hashlib.sha256(identity.encode()).hexdigest()

    def start(self, backend: str, watch: Sequence[str], workers: Workers) -> Running:
        if not (traits := backend_traits(backend)).runs_checkpoints:
            raise UserError(
                f"A checkpoint runs in float on cpu or cuda only. Export it to run it on {backend}."
            )
        (output,) = self.outputs
        started = FloatBackend(self, watch, workers, on_gpu=traits.is_gpu)
        return Running(started, lambda values, *_: [values[OUTPUT].reshape(output.shape)])

    def with_settings(self, overrides: Mapping[str, Any]) -> "FloatModel":
        raise UserError("Give a checkpoint's settings when you open it, not afterwards.")

    def with_task(self, task: Task) -> "FloatModel":
        task.check_outputs(self.outputs)
        return FloatModel(self.checkpoint, task)

    def costs(self) -> list[Cost]:
        """The work of each layer, with the float weights in place of the quantized ones.

        Quantization makes zeros that the checkpoint lacks, and NeuroBench counts zeros.
        """
        graph = self.running_graph

        def in_float(layer: Cost) -> Cost:
            if not (layer.fan_out and layer.fires):
                return layer
            ((_, conv),) = connections(graph, graph[layer.node])
            return replace(layer, fan_out=replace(layer.fan_out, weights=conv.weights))

        return list(map(in_float, super().costs()))


class FloatBackend(Backend):
    """Gives the float network's values in an integer graph's formats, and its `OUTPUT`."""

    def __init__(
        self, model: FloatModel, watch: Sequence[str], workers: Workers, on_gpu: bool = False
    ) -> None:
        super().__init__(spiking_part(model.running_graph), watch, workers)
        self._network = model.checkpoint.network
        self._turn: Callable[[], AbstractContextManager] = nullcontext
        if on_gpu:
            from eas_neuro.backends.cuda.device import find_gpu, in_float32

            self._turn = partial(in_float32, device := find_gpu())
            with self._turn():
                self._network = copy.deepcopy(self._network).to(device)
        # Copying every layer from a GPU would take longer than computing it.
        sources = (source for name in self.wanted for source in self.graph[name].sources)
        self._traced = {SLICES, *self.wanted, *sources}

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        for bins in windows:
            with self._turn():
                trace = self._network.trace(bins, self._traced)
            yield as_graph_values(self.graph, bins, trace, self.wanted) | {OUTPUT: trace[OUTPUT]}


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

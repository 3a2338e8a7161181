"""A part of the graph, made ready to run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends import Values
from eas_neuro.backends.cpu.arrays import keep_freed_memory
from eas_neuro.backends.cpu.events import list_events
from eas_neuro.backends.cpu.operations import prepare, prepare_layer
from eas_neuro.errors import UserError
from eas_neuro.graph import Graph, Layer, Node

# A value's name, or that name in a tuple for the value's list of events.
Key = str | tuple[str]


@dataclass
class _Step:
    run: Callable
    reads: tuple[Key, ...]
    gives: tuple[Key, ...]
    frees: list[Key] = field(default_factory=list)


class Program:
    """Computes the `wanted` values from the `given` ones. With none given, it reads float bins.

    A layer's `potential_name` may be wanted too.
    Calls may overlap in threads, and may be made in a forked child.
    """

    def __init__(self, graph: Graph, given: Iterable[str], wanted: Iterable[str]) -> None:
        given, self._wanted = tuple(given), tuple(wanted)
        layers = (node for node in graph.nodes if isinstance(node, Layer) and node.neurons)
        probed = [layer for layer in layers if potential_name(layer.name) in self._wanted]
        nodes = graph.between(given, [*self._wanted, *(layer.name for layer in probed)])
        self._steps = list(_schedule(nodes, graph, probed))
        last_reader = {key: step for step in self._steps for key in step.reads}
        for key, step in last_reader.items():
            if key not in self._wanted:
                step.frees.append(key)
        self._formats: dict[str, tuple[tuple[int, ...], type]] = {
            name: (graph.edges[name].shape, graph.edges[name].dtype)
            for name in given
            if name in last_reader or name in self._wanted
        }
        if (bins := graph.input) in nodes:
            self._formats[bins.name] = bins.shape, np.float32
        keep_freed_memory()

    def __call__(self, given: Mapping[str, NDArray]) -> Values:
        values: dict[Key, Any] = {}
        for name, (shape, dtype) in self._formats.items():
            if given[name].shape != shape:  # The kernels check no index.
                raise UserError(f"{name} must have the shape {shape}, not {given[name].shape}.")
            values[name] = np.require(given[name], dtype, ("C", "A", "W"))
        for step in self._steps:
            result = step.run(*[values[key] for key in step.reads])
            values.update(zip(step.gives, result if step.gives[1:] else [result], strict=True))
            for key in step.frees:
                del values[key]
        return {name: values[name] for name in self._wanted}


def potential_name(layer: str) -> str:
    """The value that holds a layer's membrane potential at each step, before any reset.

    It is int32, of the layer's shape: `u` for a soft reset, and `v` otherwise.
    """
    return f"{layer}.potential"


def _schedule(nodes: list[Node], graph: Graph, probed: list[Layer]) -> Iterator[_Step]:
    listed: set[str] = set()
    for node in nodes:
        reads: tuple[Key, ...] = node.sources or (node.name,)
        if isinstance(node, Layer) and node.synapses:
            reads = tuple((source,) for source in node.sources)
            for source in node.sources:
                if source not in listed:
                    listed.add(source)
                    yield _Step(list_events, (source,), ((source,),))
        if isinstance(node, Layer) and node in probed:
            run = prepare_layer(node, graph.edges[node.name], True)
            yield _Step(run, reads, (potential_name(node.name),))
        yield _Step(prepare(node, graph), reads, node.values)

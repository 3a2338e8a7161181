"""Turning a graph, or a part of one, into kernel calls, and running them on a window."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.backends import Values
from eas_neuro.backends.cpu import inputs, structure
from eas_neuro.backends.cpu.layers import add_convolution, add_synapses
from eas_neuro.backends.cpu.plan import Buffer, Layout, Plan
from eas_neuro.backends.cpu.sampler import add_sampler
from eas_neuro.backends.cpu.tasks import Schedule
from eas_neuro.errors import GraphError, UserError
from eas_neuro.graph.geometry import Pair
from eas_neuro.graph.neurons import potential_name
from eas_neuro.workers import Workers


class _Instance(NamedTuple):
    """The memory for one window at a time, and the calls that are bound to it."""

    readers: dict[str, Callable[[NDArray], None]]
    results: dict[str, NDArray]
    schedule: Schedule


class Program:
    """Computes some of an integer graph's values from others, one window at a time.

    Threads may call it at the same time, and so may a forked child.

    Args:
        graph: The integer graph.
        given: The names of the values that each call supplies. With none, a call supplies the
            float bins, under the name of the graph's input.
        wanted: The names of the values to compute. A layer's `potential_name` may be among them.

    Raises:
        GraphError: An op that it needs is not quantized.
    """

    def __init__(self, graph: op.Graph, given: Iterable[str], wanted: Iterable[str]) -> None:
        self._graph, given, self._wanted = graph, tuple(given), tuple(wanted)
        layers = (node for node in graph.nodes if isinstance(node, op.Layer) and node.neurons)
        self._probed = [node.name for node in layers if potential_name(node.name) in self._wanted]
        nodes = graph.between(given, [*self._wanted, *self._probed])
        self._inputs = {node.name: node for node in nodes if isinstance(node, op.Input)}
        self._nodes = [node for node in nodes if node.name not in self._inputs]
        for node in nodes:
            self._check(node)
        read = {*self._wanted, *(source for node in nodes for source in node.sources)}
        self._shapes: dict[str, tuple[int, ...]] = {
            name: graph.edges[name].shape for name in given if name in read
        }
        self._shapes |= {name: inputs.shape_of(node) for name, node in self._inputs.items()}
        self._constants: dict[Hashable, Any] = {}
        self._idle: dict[int, list[_Instance]] = defaultdict(list)

    def __call__(self, given: Mapping[str, NDArray], workers: Workers | None = None) -> Values:
        """Run one window.

        Args:
            given: The given values, by name.
            workers: Threads that share the work if they are idle. No value depends on them.

        Returns:
            The wanted values, by name. They are the caller's to keep.

        Raises:
            UserError: A given value has the wrong shape.
        """
        for name, shape in self._shapes.items():
            if given[name].shape != shape:  # The kernels check no index.
                raise UserError(f"{name} must have the shape {shape}, not {given[name].shape}.")
        threads = workers.sharing if workers else 1
        instance = self._take_idle(threads) or self._bind(Plan(threads, self._constants))
        for name, read in instance.readers.items():
            read(given[name])
        instance.schedule.run(workers)
        values = {name: result.copy() for name, result in instance.results.items()}
        self._idle[threads].append(instance)
        return values

    def _take_idle(self, threads: int) -> _Instance | None:
        try:
            return self._idle[threads].pop()
        except IndexError:
            return None

    def _bind(self, plan: Plan) -> _Instance:
        """Allocate the buffers for one window, and make the calls that fill them."""
        margins: dict[str, Pair] = {}
        for node in self._nodes:
            for name, padding in _paddings(node):
                rows, columns = map(max, padding, margins.get(name, padding))
                margins[name] = rows, columns

        def buffer(name: str) -> Buffer:
            shape, margin = self._graph.edges[name].shape, margins.get(name, (0, 0))
            return plan.buffer(Layout(shape, self._dtype(name), margin))

        buffers = {name: buffer(name) for name in self._shapes}
        readers = {name: self._reader(name, y) for name, y in buffers.items()}
        last_reader = {source: node for node in self._nodes for source in node.sources}
        for node in self._nodes:
            ys = [buffer(name) for name in node.values]
            self._lower(plan, node, buffers, *ys)
            buffers = dict(zip(node.values, ys, strict=True)) | buffers
            if node.name in self._probed:
                y = plan.buffer(Layout(ys[0].layout.shape, np.int32))
                self._lower(plan, node, buffers, y)
                buffers[potential_name(node.name)] = y
            for name in dict.fromkeys(node.sources):
                if last_reader[name] is node and name not in self._wanted:
                    plan.free(buffers[name])
        results = {name: buffers[name].array for name in self._wanted}
        return _Instance(readers, results, plan.schedule())

    def _reader(self, name: str, y: Buffer) -> Callable[[NDArray], None]:
        if name in self._inputs:
            return inputs.reader(self._inputs[name], y)
        return partial(np.copyto, y.array, casting="unsafe")

    def _check(self, node: op.Node) -> None:
        if self._graph.edges[node.name].format == "float":
            raise GraphError(f"{node.name} is not quantized, and only integer graphs run.")

    def _dtype(self, name: str) -> type:
        return self._graph.edges[name].dtype

    def _lower(self, plan: Plan, node: op.Node, buffers: dict[str, Buffer], *ys: Buffer) -> None:
        """Add the stages that fill an op's values."""
        xs, y = [buffers[name] for name in node.sources], ys[0]
        match node:
            case op.QuantizedSampler():
                add_sampler(plan, node, xs[0], *ys)
            case op.Layer(connections=(op.QuantizedConv() as conv,)):
                add_convolution(plan, conv, xs[0], node.neurons or node.activation, y)
            case op.Layer() if node.neurons:
                peaks = [x.peak for x in self._graph.reads(node)]
                add_synapses(plan, node.synapses, xs, peaks, node.neurons, y)
            case op.Add():
                structure.add_sum(plan, xs, y)
            case op.Concat():
                structure.add_concat(plan, xs, y)
            case op.Pool():
                structure.add_pool(plan, xs[0], node, y)
            case op.Upsample():
                structure.add_upsample(plan, xs[0], node.factor, y)
            case op.SpaceToDepth():
                structure.add_space_to_depth(plan, xs[0], node.block, y)
            case op.TimeSum():
                structure.add_time_sum(plan, xs[0], y)
            case _:
                raise NotImplementedError(f"The cpu backend has no {type(node).__name__}.")


def _paddings(node: op.Node) -> list[tuple[str, Pair]]:
    """List the values that an op pads with zeros, each with its rows and columns of padding."""
    match node:
        case op.Layer():
            return [(x, c.padding) for x, c in zip(node.sources, node.connections, strict=True)]
        case op.Conv():
            return [(node.sources[0], node.connection.padding)]
        case op.Pool():
            return [(node.sources[0], node.geometry.padding)]
        case op.Sampler():
            return [(node.sources[0], node.input_stack[0].padding)]
    return []

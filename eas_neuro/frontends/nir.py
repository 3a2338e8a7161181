"""Imports a NIR file as a float network."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import nir
import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.fidelity import MeasuredNetwork
from eas_neuro.errors import UserError
from eas_neuro.file_kinds import NIR_FILE
from eas_neuro.frontends.imported import HOST, SPIKING, describe_imported
from eas_neuro.frontends.network_file import pair, read_network, reading, whole
from eas_neuro.frontends.nir_neurons import (
    FIRING,
    NEURON_SETTINGS,
    NEURONS,
    NeuronRule,
    neuron_rule,
)
from eas_neuro.graph.graph import ancestors, infer

_TYPES = (
    "Input", "Output", "Conv2d", "Affine", "Linear", "Scale", "SumPool2d", "AvgPool2d", "Flatten",
    "IF", "LIF", "CubaLIF", "I", "LI", "CubaLI",
)  # fmt: skip
_SUPPORTED = (
    f"A NIR graph may have no loops, and these nodes: {', '.join(_TYPES)}. A layer's neurons "
    "share their time constants, and rest and reset at 0."
)
# The default is one of these. The last is taken even where it costs the first layer two bits.
_MAX_COUNTS = (255, 128, 64, 32, 16, 8, 4)

Sources = dict[str, list[str]]


class _UnsupportedNode(Exception):
    """Why a node cannot be converted."""


def import_nir(path: Path, settings: Mapping[str, Any] | None = None) -> FloatNetwork:
    """Read a NIR file as a float network, whose layers are measured when it is compiled.

    Args:
        path: The file.
        settings: Those of any imported network, and the `NEURON_SETTINGS`, which say how its
            neurons behave. `library` alone is usually enough for that.

    Raises:
        UserError: The file cannot be read, or leaves out something that no setting gives.
        GraphError: A node cannot be converted.
    """
    file = read_network(path, NIR_FILE, settings, NEURON_SETTINGS)
    with reading(str(path)):
        if "edges" not in (root := file.tree["node"]):
            raise UserError(
                f"{path} is incomplete: it has no edges. nir.write leaves such a file when it "
                "fails, as it does on a Conv2d with no input_shape. Call the graph's "
                "infer_types(), and write it again."
            )
        entries, sources = _flattened(root)
        order = _running_order(entries, sources)
        nodes = {name: _parsed(name, entries[name]) for name in order}
        metadata = root.get("metadata", {})
        stated = {k: np.asarray(metadata[k]).item() for k in ("T", "max_count") if k in metadata}
        file = file.stating(**{"max_count": 1} | stated)
        rule = neuron_rule(file, [x for x in nodes.values() if isinstance(x, NEURONS)], metadata)
        steps, spec = file.settings()
    graph = _graph(nodes, sources, steps, spec.max_count, rule)
    if "max_count" not in file.given | stated:
        graph = _with_headroom(graph)
    return MeasuredNetwork(graph, *describe_imported(graph, path.name, file.sha256, file.overrides))


def _flattened(graph: dict, prefix: str = "") -> tuple[dict[str, dict], Sources]:
    """Give each node's entries and sources. A nested graph's nodes take its name as a prefix."""
    entries: dict[str, dict] = {}
    sources: Sources = {}
    ports: dict[str, dict[str, list[str]]] = {}
    for key, node in graph["nodes"].items():
        name = prefix + key
        inner, inner_sources = {name: node}, {name: list[str]()}
        ports[key] = {"Input": [name], "Output": [name]}
        if node["type"] == "NIRGraph":
            inner, inner_sources = _flattened(node, f"{name}.")
            ports[key] = {
                port: [f"{name}.{k}" for k, child in node["nodes"].items() if child["type"] == port]
                for port in ("Input", "Output")
            }
        if clash := entries.keys() & inner.keys():
            raise ValueError(f"two nodes are named {clash.pop()}.")
        entries |= inner
        sources |= inner_sources
    for start, end in dict.fromkeys(map(tuple, graph["edges"])):
        (source,), (target,) = ports[start]["Output"], ports[end]["Input"]
        sources[target].append(source)
    return entries, sources


def _running_order(entries: dict[str, dict], sources: Sources) -> list[str]:
    def described(name: str) -> str:
        return f"{name} ({entries[name]['type']})"

    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        loop = " and ".join(map(described, error.args[1][1:]))
        raise op.GraphError(f"{loop} cannot be converted: a recurrent loop. {_SUPPORTED}") from None
    for name in order:
        if entries[name]["type"] not in _TYPES:
            raise op.GraphError(f"{described(name)} cannot be converted. {_SUPPORTED}")
    starts = [name for name in order if not sources[name]]
    if [entries[name]["type"] for name in starts] != ["Input"]:
        found = ", ".join(map(described, starts))
        raise op.GraphError(f"A NIR graph must start at one Input, and this starts at {found}.")
    return order


def _parsed(name: str, entries: dict) -> Any:
    with reading(f"{name} ({entries['type']})"):
        return nir.dict2NIRNode(entries)


def _graph(
    nodes: dict[str, Any], sources: Sources, steps: int, peak: int | None, rule: NeuronRule
) -> op.Graph:
    ops: list[op.Node] = []
    edges: dict[str, op.TensorType] = {}
    values: dict[str, str] = {}

    def add(node: op.Node) -> str:
        edges.update(infer(node, edges, steps))
        ops.append(node)
        return node.name

    for name, node in nodes.items():
        described, xs = f"{name} ({type(node).__name__})", [values[x] for x in sources[name]]
        try:
            with reading(described):
                if not xs:
                    readers = [nodes[key] for key in nodes if name in sources[key]]
                    edge = _input_edge(node, readers, steps)
                    xs = [add(op.Input(name, SPIKING, (), edge.counting(peak) if peak else edge))]
                x = xs[0] if len(xs) == 1 else add(op.Add(f"{name}/sum", SPIKING, tuple(xs)))
                for converted in _converted(name, node, x, edges[x], rule):
                    x = add(converted)
                values[name] = x
        except _UnsupportedNode as why:
            raise op.GraphError(f"{described} cannot be converted: {why}. {_SUPPORTED}") from None

    read = {source for each in sources.values() for source in each}
    ends = [name for name in nodes if name not in read]
    ends = [name for name in ends if isinstance(nodes[name], nir.Output)] or ends
    outputs = tuple(dict.fromkeys(values[name] for name in sorted(ends)))
    ops = ancestors(ops, outputs)
    spiking = ancestors(ops, [node.name for node in ops if isinstance(node, op.Neuron)])
    if not spiking:
        raise op.GraphError("The NIR graph has no neurons between its input and its outputs.")
    staged = (node if node in spiking else replace(node, stage=HOST) for node in ops)
    return op.Graph(tuple(staged), outputs, steps)


def _input_edge(node: Any, readers: Sequence[Any], steps: int) -> op.TensorType:
    """Read the input's shape, less any batch axis, which Norse and snnTorch may leave in it."""
    shape = whole(node.input_type["input"]).ravel().tolist()
    if len(shape) == 1 or any(isinstance(reader, nir.Affine | nir.Linear) for reader in readers):
        return op.TensorType(steps, 1, 1, shape[-1], axes="TC")
    channels, height, width = [1, *shape][-3:]
    return op.TensorType(steps, height, width, channels)


def _converted(
    name: str, node: Any, x: str, edge: op.TensorType, rule: NeuronRule
) -> Iterator[op.Node]:
    head = name, SPIKING, (x,)
    if isinstance(node, nir.Conv2d):
        yield op.Conv(*head, _convolution(node))
    elif isinstance(node, nir.Affine | nir.Linear):
        outputs, inputs = node.weight.shape[-2:]
        weights, bias = node.weight.reshape(outputs, 1, 1, inputs), getattr(node, "bias", 0.0)
        bias = np.broadcast_to(np.ravel(bias), outputs)
        yield op.Conv(*head, op.FloatConv(_finite(weights), _finite(bias), dense=True))
    elif isinstance(node, nir.Scale):
        yield op.Affine(*head, _each_channel(node.scale, edge, "scale"), np.zeros(edge.channels))
    elif isinstance(node, nir.SumPool2d | nir.AvgPool2d):
        geometry = op.Geometry(pair(node.kernel_size), pair(node.stride), pair(node.padding))
        yield op.Pool(*head, "sum" if isinstance(node, nir.SumPool2d) else "avg", geometry)
    elif isinstance(node, nir.Flatten):
        # Libraries count its dimensions differently, and none changes the order of the entries.
        yield op.Flatten(*head)
    elif isinstance(node, NEURONS):
        yield from _neurons(name, node, x, edge, rule)


def _convolution(node: Any) -> op.FloatConv:
    if pair(node.dilation) != (1, 1):
        raise _UnsupportedNode(f"its dilation is {node.dilation}, and only 1 is supported")
    weights, padding = _finite(node.weight).transpose(0, 2, 3, 1), node.padding
    if isinstance(padding, str):
        margins = (np.array(weights.shape[1:3]) - 1) * (padding == "same")
        if (margins % 2).any():
            raise _UnsupportedNode("its padding differs between the two sides")
        padding = margins // 2
    stride, groups = pair(node.stride), whole(node.groups).item()
    bias = _finite(node.bias)
    return op.FloatConv(weights, bias, stride=stride, padding=pair(padding), groups=groups)


def _neurons(
    name: str, node: Any, x: str, edge: op.TensorType, rule: NeuronRule
) -> Iterator[op.Node]:
    for key in ("v_reset",) if rule.ours else ("v_leak", "v_reset"):
        if np.any(getattr(node, key, 0)):
            raise _UnsupportedNode(f"its {key} is not 0")
    _check_shape(np.shape(node.r), edge)
    step = rule.dynamics(node)
    decay, current_decay = _one_decay(step.decay, rule), _one_decay(step.current_decay, rule)
    fires, gains = isinstance(node, FIRING), _each_channel(step.gain, edge, "r")
    thresholds = _each_channel(node.v_threshold if fires else 1, edge, "v_threshold")
    if thresholds.min() <= 0:
        raise _UnsupportedNode("its v_threshold is not positive")
    # The potential is rescaled, so that one threshold serves the layer.
    gains, threshold = gains / thresholds, 1.0
    if fires and gains.min() == gains.max() > 0:
        # The weights stay as they are, so that integers stay integers.
        threshold = float(1 / gains[0])
    elif (gains != 1).any():
        yield op.Affine(f"{name}/gain", SPIKING, (x,), gains, np.zeros(edge.channels))
        x = f"{name}/gain"
    rest = _each_channel(getattr(node, "v_leak", 0), edge, "v_leak")
    bias = rest * (1 - decay) * threshold / thresholds if rest.any() else None
    current: dict[str, Any] = {"current_decay": current_decay, "membrane_bias": bias}
    if fires:
        yield op.LIF(name, SPIKING, (x,), decay, 1.0, threshold, rule.reset, rule.strict, **current)
    else:
        yield op.Integrator(name, SPIKING, (x,), decay, **current)


def _one_decay(decays: NDArray, rule: NeuronRule) -> float:
    if not ((decays >= 0) & (decays <= 1)).all():
        raise _UnsupportedNode(f"its tau is under one step of dt={rule.dt:g}. Check library and dt")
    if np.ptp(decays) > 1e-6:
        raise _UnsupportedNode("its tau differs between neurons")
    return float(decays.mean())


def _check_shape(shape: tuple[int, ...], edge: op.TensorType) -> None:
    """Refuse parameters that are not one for the layer, for each channel or for each neuron."""
    given = (edge.channels, edge.height, edge.width)
    sizes = {math.prod(shape[-axes:]) for axes in (1, 3, len(shape))}
    if math.prod(shape) not in (1, edge.channels) and edge.size not in sizes:
        raise _UnsupportedNode(f"it has {list(shape)} neurons, and its input is {list(given)}")


def _each_channel(values: Any, edge: op.TensorType, key: str) -> NDArray:
    values = _finite(values).astype(np.float64)
    if values.min() == values.max():
        return np.full(edge.channels, values.min())
    if values.size != edge.size:
        shape = (edge.channels, edge.height, edge.width)
        values = np.broadcast_to(values, (1, *shape))
    rows = values.reshape(edge.channels, -1)
    if (rows != rows[:, :1]).any():
        raise _UnsupportedNode(f"its {key} differs between the neurons of a channel")
    return rows[:, 0]


def _finite(values: Any) -> NDArray:
    if not np.isfinite(values).all():
        raise _UnsupportedNode("it has values that are NaN or infinite")
    return np.asarray(values, np.result_type(np.asarray(values), np.float32))


def _with_headroom(graph: op.Graph) -> op.Graph:
    """Give the input the greatest `max_count` that costs the first weights no precision."""
    neurons = [node.name for node in graph.nodes if isinstance(node, op.Neuron)]
    first = tuple(x for x in neurons if graph.input in graph.between(neurons, graph[x].sources))

    def counting(peak: int, outputs: tuple[str, ...]) -> op.Graph:
        start = replace(graph.input, edge=graph.input.edge.counting(peak))
        return op.Graph((start, *graph.between([start.name], outputs)), outputs, graph.steps)

    def errors(peak: int) -> list[float]:
        layers = compile_graph(counting(peak, first)).graph.nodes
        return [x.connections[0].quantization_error for x in layers if isinstance(x, op.Layer)]

    least = errors(1)
    for peak in _MAX_COUNTS[:-1]:
        with suppress(op.GraphError):  # Pooled counts can outgrow a byte.
            if errors(peak) == least:
                return counting(peak, graph.outputs)
    return counting(_MAX_COUNTS[-1], graph.outputs)

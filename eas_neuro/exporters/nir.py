"""A network of hard-reset layers as a NIR file, whose weights are the chip's integers."""

import io
import json
import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import nir
import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import DECAY_ONE, INPUT_SHIFT
from eas_neuro.bundle import Bundle
from eas_neuro.exporters.spiking_part import spiking_part

log = logging.getLogger(__name__)

# In seconds. snnTorch can read no other.
DT = 1e-4
# Half of a potential's last bit, so that no tie depends on how a reader rounds or compares.
_MARGIN = 0.5 / (1 << INPUT_SHIFT)


def nir_file(bundle: Bundle, head: str | None = None) -> bytes:
    """`head` is the name of the host head's file."""
    graph, part = bundle.graph, spiking_part(bundle, "NIR", _objection)
    start, end = (_unused(name, graph, part.start) for name in ("input", "output"))
    nodes: dict[str, Any] = {start: nir.Input(_shape(graph.edges[part.start]))}
    edges: list[tuple[str, str]] = []
    # NIR adds whatever enters a node, so a sum is its terms.
    terms = {part.start: [start]}

    def add(name: str, node: Any, sources: list[str]) -> list[str]:
        nodes[name] = node
        edges.extend((source, name) for source in sources)
        return [name]

    for node in part.nodes:
        if isinstance(node, op.Add):
            terms[node.name] = [term for source in node.sources for term in terms[source]]
        elif isinstance(node, op.Pool):
            terms[node.name] = add(node.name, _pool(node), terms[node.sources[0]])
        elif isinstance(node, op.Layer):
            currents = []
            for index, source in enumerate(node.sources):
                xs = terms[source]
                for kind, connection in _connection(node, index, graph.edges[source]):
                    xs = add(f"{node.name}.{kind}{index or ''}", connection, xs)
                currents += xs
            terms[node.name] = add(node.name, _neurons(node, graph.edges[node.name]), currents)

    # Readers take one output, so a tap that feeds another layer is named in the metadata alone.
    read = {source for source, _ in edges}
    leaves = [name for name in dict.fromkeys(part.taps) if name not in read]
    for leaf in leaves:
        name = end if len(leaves) == 1 else f"{leaf}.output"
        add(name, nir.Output(_shape(graph.edges[leaf])), [leaf])
    metadata = part.host_entries(head) | {"T": graph.steps, "dt": DT, "taps": json.dumps(part.taps)}
    for caveat in _caveats(nodes, edges):
        log.warning(caveat)
    image = io.BytesIO()
    nir.write(image, nir.NIRGraph(nodes, edges, metadata, type_check=False))
    return image.getvalue()


def _caveats(nodes: dict[str, Any], edges: list[tuple[str, str]]) -> Iterator[str]:
    """Where a right file meets a fault in a reader."""
    entered = Counter(target for _, target in edges)
    for name, node in nodes.items():
        if isinstance(node, nir.Conv2d) and node.weight.shape[2] != node.weight.shape[3]:
            yield (
                f"{name} has a kernel that is not square, whose output nir 1.0 sizes wrongly. "
                "Read the file with nir.read(path, type_check=False)."
            )
            break
    for name, node in nodes.items():
        padded = isinstance(node, nir.SumPool2d) and node.padding.any()
        if padded or entered[name] > 1 or isinstance(node, nir.AvgPool2d | nir.LI | nir.I):
            yield (
                f"Norse 1.1 loads this file and runs {name} wrongly. It lacks integrators, "
                "average pooling, padded pooling and branches that join."
            )
            break


def _objection(graph: op.Graph, node: op.Node) -> str | None:
    def terms(value: str) -> list[str]:
        added = isinstance(graph[value], op.Add)
        return [term for x in graph[value].sources for term in terms(x)] if added else [value]

    added = terms(node.name)
    return "adds the same spikes twice" if len(set(added)) < len(added) else None


def _unused(name: str, graph: op.Graph, start: str) -> str:
    taken = name in graph.edges and name not in (start, graph.input.name)
    return _unused(f"{name}_", graph, start) if taken else name


def _shape(edge: op.TensorType) -> NDArray:
    return np.array([edge.channels, edge.height, edge.width][: 3 if "H" in edge.axes else 1])


def _pool(node: op.Pool) -> Any:
    kind, sizes = nir.SumPool2d if node.mode == "sum" else nir.AvgPool2d, node.geometry
    return kind(*map(np.array, (sizes.kernel, sizes.stride, sizes.padding)))


def _connection(layer: op.Layer, index: int, x: op.TensorType) -> Iterator[tuple[str, Any]]:
    """The layer's first connection brings its bias."""
    synapses, neurons = layer.synapses[index], layer.neurons
    assert neurons
    # An integrator's potential is the network's output, so it keeps the source's unit.
    unit = neurons.unit * (1 << INPUT_SHIFT) if isinstance(neurons, op.Accumulator) else 1
    scale = unit * (1 << synapses.exponent) / x.unit
    weights = (synapses.weights.transpose(0, 3, 1, 2) * np.float32(scale)).copy()
    bias = (neurons.bias * (unit * (index == 0))).astype(np.float32)
    if "H" in x.axes and not synapses.dense:
        size = x.height, x.width
        yield "conv", nir.Conv2d(size, weights, synapses.stride, synapses.padding, 1, 1, bias)
        return
    if "H" in x.axes:
        # Counted from the end, the dimensions are right with a batch and without one.
        yield "flatten", nir.Flatten(_shape(x), start_dim=-3)
    yield "dense", nir.Affine(weights.reshape(len(weights), -1), bias)


def _neurons(layer: op.Layer, y: op.TensorType) -> Any:
    """By forward Euler. Norse ignores r, so for spikes it is 1, and the threshold makes up."""
    neurons = layer.neurons
    assert neurons
    leak, ones = 1 - neurons.decay / DECAY_ONE, np.ones(_shape(y))
    if not isinstance(neurons, op.HardLIF):
        return nir.LI(ones * DT / leak, ones / leak, ones * 0) if leak else nir.I(ones)
    threshold = ones * (neurons.threshold + _MARGIN)
    if not leak:
        return nir.IF(ones, threshold)
    return nir.LIF(ones * DT / leak, ones, ones * 0, threshold * leak)

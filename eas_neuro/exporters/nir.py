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
from eas_neuro.targets.loihi2.formats import TIE_MARGIN

log = logging.getLogger(__name__)

# In seconds. snnTorch can read no other.
DT = 1e-4
# NIR itself leaves these to the reader, so a file states them in its metadata.
CONVENTIONS = {"producer": "eas-neuro", "dt": DT, "reset": "hard", "comparison": ">"}


def nir_file(bundle: Bundle, head: str | None = None) -> bytes:
    """Write a bundle's spiking layers as a NIR file, whose metadata states its `CONVENTIONS`.

    Args:
        bundle: The compiled network.
        head: The name of the ONNX file that holds the host head, if there is one.

    Returns:
        The file's contents.

    Raises:
        GraphError: NIR cannot hold one of the layers.
    """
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
    metadata = part.host_entries(head) | CONVENTIONS
    metadata |= {"T": graph.steps, "taps": json.dumps(part.taps)}
    for caveat in _caveats(nodes, edges):
        log.warning(caveat)
    image = io.BytesIO()
    nir.write(image, nir.NIRGraph(nodes, edges, metadata, type_check=False))
    return image.getvalue()


def _caveats(nodes: dict[str, Any], edges: list[tuple[str, str]]) -> Iterator[str]:
    """Name the known faults of other libraries' readers that this valid file would meet."""
    entered = Counter(target for _, target in edges)
    convs = {name: node for name, node in nodes.items() if isinstance(node, nir.Conv2d)}
    for name, conv in convs.items():
        if conv.groups > 1 or conv.weight.shape[2] != conv.weight.shape[3]:
            what = "groups" if conv.groups > 1 else "a kernel that is not square"
            yield (
                f"{name} has {what}, for which nir 1.0 works out the wrong shapes. "
                "Read the file with nir.read(path, type_check=False)."
            )
            break
    for name, node in nodes.items():
        padded = isinstance(node, nir.SumPool2d) and node.padding.any()
        if (
            padded
            or entered[name] > 1
            or isinstance(node, nir.AvgPool2d | nir.LI | nir.CubaLI | nir.I)
        ):
            yield (
                f"Norse 1.1 loads this file and runs {name} wrongly. It lacks integrators, "
                "average pooling, padded pooling and branches that join."
            )
            break


def _objection(graph: op.Graph, node: op.Node) -> str | None:
    """Say why NIR cannot hold an op, if it cannot."""

    def terms(value: str) -> list[str]:
        added = isinstance(graph[value], op.Add)
        return [term for x in graph[value].sources for term in terms(x)] if added else [value]

    if isinstance(node, op.Layer) and node.current_based:
        assert node.neurons
        if node.neurons.decay == DECAY_ONE:
            return "has current-based neurons with no leak, which need an infinite time constant"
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
    """The NIR nodes of one of a layer's connections. The first brings the bias of its input."""
    synapses, neurons = layer.synapses[index], layer.neurons
    assert isinstance(neurons, op.HardLIF | op.Accumulator)
    unit, slides = _unit(neurons), "H" in x.axes and not synapses.dense
    scale = np.float32(unit * (1 << synapses.exponent) / x.unit)
    weights = synapses.weights if slides else synapses.ungrouped_weights
    weights = (weights.transpose(0, 3, 1, 2) * scale).copy()
    bias = np.zeros(len(weights), np.float32)
    integers = neurons.current_bias if neurons.current_decay else neurons.bias
    if integers is not None and not index:
        bias[:] = integers * unit
    if slides:
        sliding = synapses.stride, synapses.padding, 1, synapses.groups
        yield "conv", nir.Conv2d((x.height, x.width), weights, *sliding, bias)
        return
    if "H" in x.axes:
        # Counted from the end, the dimensions are right with a batch and without one.
        yield "flatten", nir.Flatten(_shape(x), start_dim=-3)
    yield "dense", nir.Affine(weights.reshape(len(weights), -1), bias)


def _unit(neurons: op.HardLIF | op.Accumulator) -> float:
    """What a weight of 1 becomes. An integrator's potential keeps the source network's unit."""
    return neurons.unit * (1 << INPUT_SHIFT) if isinstance(neurons, op.Accumulator) else 1


def _neurons(layer: op.Layer, y: op.TensorType) -> Any:
    """The NIR node that gives the layer's neurons when it is stepped by forward Euler."""
    neurons = layer.neurons
    assert isinstance(neurons, op.HardLIF | op.Accumulator)
    leak, ones = 1 - neurons.decay / DECAY_ONE, np.ones(_shape(y))
    fires = isinstance(neurons, op.HardLIF)
    # With the margin, no tie depends on how a reader rounds or compares.
    threshold = ones * (neurons.threshold + TIE_MARGIN if isinstance(neurons, op.HardLIF) else 0)
    if not leak:
        return nir.IF(ones, threshold) if fires else nir.I(ones)
    # Norse ignores r, so for spikes it is 1, and the potential is scaled by the leak instead.
    tau, r = ones * DT / leak, ones if fires else ones / leak
    if not neurons.current_decay:
        return nir.LIF(tau, r, ones * 0, threshold * leak) if fires else nir.LI(tau, r, ones * 0)
    loss = 1 - neurons.current_decay / DECAY_ONE
    constants = ones * DT / loss, tau, r, (r.T * neurons.bias * _unit(neurons)).T
    if fires:
        return nir.CubaLIF(*constants, threshold * leak, w_in=ones / loss)
    return nir.CubaLI(*constants, w_in=ones / loss)

"""The pass that restates each neuron's input as a sum of convolutions, which synapses can carry."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eas_neuro import graph as op
from eas_neuro.compiler.linear import (
    added,
    as_conv,
    composed,
    identity,
    linear_conv,
    regrouped,
    scaled,
    unflattened,
)
from eas_neuro.compiler.rewriting import graph_pass
from eas_neuro.graph.geometry import Pair

_SUPPORTED = (
    "Between spiking layers there may be convolutions, dense layers, batch norm, flattening, "
    "addition, concatenation, and pooling or upsampling of spikes."
)


class _Term(NamedTuple):
    """A convolution of a value, which is first upsampled by `factor`."""

    source: str
    conv: op.FloatConv
    factor: Pair = (1, 1)


class NotLinear(op.GraphError):
    """A neuron's input passes through an op that synapses cannot carry.

    Attributes:
        culprit: That op.
        padded: Whether the op is linear, and only the padding of a convolution after it is not.
    """

    def __init__(self, culprit: op.Node, padded: bool = False) -> None:
        described = f"{culprit.name} ({culprit.description})"
        super().__init__(
            f"a padded convolution reads the non-spiking activations of {described}"
            if padded
            else f"its input passes through {described}, on non-spiking activations"
        )
        self.culprit, self.padded = culprit, padded


@graph_pass
def connect_neurons(graph: op.Graph, node: op.Node) -> list[op.Node] | None:
    """Replace whatever leads into a layer of neurons by one convolution for each source."""
    if not isinstance(node, op.Neuron):
        return None
    try:
        terms = [term for source in node.sources for term in _terms(graph, source, None)]
    except NotLinear as error:
        if not node.fires:
            return None  # An integrator can run on the host instead.
        raise op.GraphError(f"{node.name} cannot be converted: {error}. {_SUPPORTED}") from error
    nodes, currents = list[op.Node](), []
    # Without a synaptic current, it makes no difference where a bias is added.
    bias, kept = (None, node.membrane_bias) if node.current_decay else (node.membrane_bias, None)
    for index, (source, conv, factor) in enumerate(_merged(graph, terms)):
        currents.append(name := f"{node.name}/{index}")
        if factor != (1, 1):
            nodes.append(op.Upsample(f"{name}.upsample", node.stage, (source,), factor))
            source = nodes[-1].name
        conv = _times(conv, node.gain)
        if bias is not None and not index:
            conv = replace(conv, bias=conv.bias + bias)
        nodes.append(op.Conv(name, node.stage, (source,), conv))
    return [*nodes, replace(node, sources=tuple(currents), gain=1.0, membrane_bias=kept)]


def connections(graph: op.Graph, node: op.Node) -> Iterator[tuple[str, op.FloatConv]]:
    """Each value that a neuron of a prepared graph reads, with the convolution that carries it."""
    for current in map(graph.__getitem__, node.sources):
        conv = linear_conv(current)
        assert conv
        yield current.sources[0], conv


def reads_spikes(graph: op.Graph, node: op.Node) -> bool:
    """Whether an op of a prepared graph is a layer of neurons that reads only spikes or counts."""
    return isinstance(node, op.Neuron) and all(
        graph.edges[source].spikes for source, _ in connections(graph, node)
    )


def _terms(graph: op.Graph, value: str, outer: op.FloatConv | None) -> list[_Term]:
    """Restate outer(value) as convolutions of spikes, or of what comes before the first spike."""
    node, edge = graph[value], graph.edges[value]
    if edge.spikes:
        return [_Term(value, outer or identity(edge.channels))]
    if isinstance(node, op.Flatten):
        conv = unflattened(outer or identity(edge.channels), *graph.reads(node))
        return _terms(graph, node.sources[0], conv)
    if isinstance(node, op.Add | op.Concat):
        return [
            t for source, part in _parts(graph, node, outer) for t in _terms(graph, source, part)
        ]
    inner = as_conv(node, *graph.reads(node)) if len(node.sources) == 1 else None
    if inner and (both := composed(outer, inner, *graph.reads(node)) if outer else inner):
        return _terms(graph, node.sources[0], both)
    if value not in graph.after_spikes:
        return [_Term(value, outer or identity(edge.channels))]
    if isinstance(node, op.Upsample):
        return _upsampled(graph, node, outer)
    raise NotLinear(node, padded=bool(inner))


def _upsampled(graph: op.Graph, node: op.Upsample, outer: op.FloatConv | None) -> list[_Term]:
    """Move an upsampling from after a 1x1 convolution to the spikes before it."""
    terms: list[_Term] = []
    for source, conv, (rows, columns) in _terms(graph, node.sources[0], None):
        x = replace(graph.edges[node.name], channels=graph.edges[source].channels)
        if outer and terms:
            outer = replace(outer, bias=outer.bias * 0)
        pointwise = conv.geometry == op.Geometry((1, 1)) and graph.edges[source].spikes
        if not (both := pointwise and (composed(outer, conv, x) if outer else conv)):
            raise NotLinear(node)
        terms.append(_Term(source, both, (rows * node.factor[0], columns * node.factor[1])))
    return terms


def _merged(graph: op.Graph, terms: list[_Term]) -> list[_Term]:
    """Add up convolutions of the same activations, since the first spiking layer reads only one."""
    (source, conv, _), *others = terms
    if graph.edges[source].spikes or any(term.source != source for term in others):
        return terms
    for term in others:
        if not (both := added(conv, term.conv)):
            return terms
        conv = both
    return [_Term(source, conv)]


def _parts(
    graph: op.Graph, node: op.Add | op.Concat, outer: op.FloatConv | None
) -> list[tuple[str, op.FloatConv | None]]:
    """Split outer(node) into a convolution of each source. The first has the bias."""
    if isinstance(node, op.Add) and outer is None:
        return [(source, None) for source in node.sources]
    outer = outer or identity(graph.edges[node.name].channels)
    weights = [outer.weights] * len(node.sources)
    if isinstance(node, op.Concat):
        outer = regrouped(outer, 1)
        weights = np.split(
            outer.weights, np.cumsum([x.channels for x in graph.reads(node)])[:-1], 3
        )
    return [
        (source, replace(outer, weights=part, bias=outer.bias * (index == 0)))
        for index, (source, part) in enumerate(zip(node.sources, weights, strict=True))
    ]


def _times(conv: op.FloatConv, gain: float) -> op.FloatConv:
    return conv if gain == 1 else scaled(conv, gain)

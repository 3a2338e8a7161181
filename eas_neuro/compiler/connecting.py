"""The pass that restates each neuron's input as a sum of convolutions, which synapses can carry."""

from dataclasses import replace

import numpy as np

from eas_neuro import graph as op
from eas_neuro.compiler.linear import as_conv, composed, identity, scaled, unflattened
from eas_neuro.compiler.rewriting import graph_pass

Term = tuple[str, op.FloatConv]

_SUPPORTED = (
    "Between spiking layers there may be convolutions, dense layers, batch norm, flattening, "
    "addition, concatenation, and pooling or upsampling of spikes."
)


class _NotLinear(op.GraphError):
    """A neuron's input passes through an op that synapses cannot carry."""


@graph_pass
def connect_neurons(graph: op.Graph, node: op.Node) -> list[op.Node] | None:
    if not isinstance(node, op.Neuron):
        return None
    try:
        terms = [term for source in node.sources for term in _terms(graph, source, None)]
    except _NotLinear as error:
        if not node.fires:
            return None  # An integrator can run on the host instead.
        raise op.GraphError(f"{node.name} cannot be converted: {error}. {_SUPPORTED}") from None
    convs = [
        op.Conv(f"{node.name}/{index}", node.stage, (source,), _times(conv, node.gain))
        for index, (source, conv) in enumerate(terms)
    ]
    return [*convs, replace(node, sources=tuple(conv.name for conv in convs), gain=1.0)]


def _terms(graph: op.Graph, value: str, outer: op.FloatConv | None) -> list[Term]:
    """outer(value), as convolutions of spikes or of what comes before the first spike."""
    node, edge = graph[value], graph.edges[value]
    if edge.spikes:
        return [(value, outer or identity(edge.channels))]
    if isinstance(node, op.Flatten):
        conv = unflattened(outer or identity(edge.channels), *graph.reads(node))
        return _terms(graph, node.sources[0], conv)
    early = value not in graph.after_spikes
    if early and outer:
        return [(value, outer)]
    if isinstance(node, op.Add | op.Concat):
        return [
            t for source, part in _parts(graph, node, outer) for t in _terms(graph, source, part)
        ]
    if inner := as_conv(node, graph.edges[node.sources[0]]) if node.sources else None:
        if both := composed(outer, inner) if outer else inner:
            return _terms(graph, node.sources[0], both)
        raise _NotLinear(f"a padded convolution reads the real numbers of {_described(node)}")
    if early:
        return [(value, identity(edge.channels))]
    raise _NotLinear(f"its input passes through {_described(node)}, on real numbers")


def _parts(
    graph: op.Graph, node: op.Add | op.Concat, outer: op.FloatConv | None
) -> list[tuple[str, op.FloatConv | None]]:
    """A convolution of each source, whose sum is outer(node). The first takes the bias."""
    if isinstance(node, op.Add) and outer is None:
        return [(source, None) for source in node.sources]
    outer = outer or identity(graph.edges[node.name].channels)
    weights = [outer.weights] * len(node.sources)
    if isinstance(node, op.Concat):
        weights = np.split(
            outer.weights, np.cumsum([x.channels for x in graph.reads(node)])[:-1], 3
        )
    return [
        (source, replace(outer, weights=part, bias=outer.bias * (index == 0)))
        for index, (source, part) in enumerate(zip(node.sources, weights, strict=True))
    ]


def _times(conv: op.FloatConv, gain: float) -> op.FloatConv:
    return conv if gain == 1 else scaled(conv, gain)


def _described(node: op.Node) -> str:
    return f"{node.name} ({node.description})"

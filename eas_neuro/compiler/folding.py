"""Passes that merge an op into the convolution beside it."""

from dataclasses import replace

from eas_neuro.compiler.linear import linear_conv, scaled, unflattened
from eas_neuro.compiler.rewriting import graph_pass, only_source
from eas_neuro.graph import (
    Activate,
    Affine,
    Conv,
    Flatten,
    FloatConv,
    Geometry,
    Graph,
    Node,
    Pool,
    TimeSum,
)


@graph_pass
def fold_batch_norm(graph: Graph, node: Node) -> list[Node] | None:
    """Merge a batch norm into the convolution before it."""
    source = only_source(graph, node)
    if isinstance(node, Affine) and isinstance(source, Conv) and (conv := linear_conv(source)):
        return [replace(source, name=node.name, connection=scaled(conv, node.gain, node.bias))]
    return None


@graph_pass
def fuse_activation(graph: Graph, node: Node) -> list[Node] | None:
    """Merge an activation function into the convolution before it."""
    source = only_source(graph, node)
    if isinstance(node, Activate) and isinstance(source, Conv) and linear_conv(source):
        return [replace(source, name=node.name, activation=node.function)]
    return None


@graph_pass
def absorb_flatten(graph: Graph, node: Node) -> list[Node] | None:
    """Merge a flattening into the dense layer after it, which then reads spikes where they are."""
    if not (isinstance(node, Conv) and isinstance(node.connection, FloatConv)):
        return None
    if not isinstance(source := graph[node.sources[0]], Flatten):
        return None
    conv = unflattened(node.connection, *graph.reads(source))
    return [replace(node, sources=source.sources, connection=conv)]


@graph_pass
def cascade_pools(graph: Graph, node: Node) -> list[Node] | None:
    """Take a wide maximum from a narrower one, with fewer synapses: 9x9 is 5x5 of 5x5."""

    def radius(pool: Node) -> int:
        if not (isinstance(pool, Pool) and pool.mode == "max" and pool.sources == node.sources):
            return 0
        return pool.geometry.padding[0] * (pool.geometry == square(pool.geometry.padding[0]))

    def square(radius: int) -> Geometry:
        return Geometry((2 * radius + 1,) * 2, padding=(radius,) * 2)

    if not (isinstance(node, Pool) and radius(node)):
        return None
    narrower = [x for x in graph.nodes[: graph.nodes.index(node)] if 0 < radius(x) < radius(node)]
    if not narrower:
        return None
    inner = max(narrower, key=radius)
    return [replace(node, sources=(inner.name,), geometry=square(radius(node) - radius(inner)))]


@graph_pass
def average_first(graph: Graph, node: Node) -> list[Node] | None:
    """Count spikes before a linear readout, so that one number a neuron leaves the chip."""
    source = only_source(graph, node)
    if not (isinstance(node, TimeSum) and isinstance(source, Conv)):
        return None
    (spikes,), conv = graph.reads(source), linear_conv(source)
    if not (conv and spikes.spikes):
        return None
    count = replace(node, name=f"{node.name}.count", stage=source.stage, sources=source.sources)
    conv = conv if node.mean else replace(conv, bias=conv.bias * spikes.steps)
    return [count, Conv(node.name, source.stage, (count.name,), conv, accumulates=True)]

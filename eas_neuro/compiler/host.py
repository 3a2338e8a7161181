"""The passes for the host graph, which computes all that follows the last spike."""

from dataclasses import replace

import numpy as np

from eas_neuro import graph as op
from eas_neuro.compiler.rewriting import graph_pass

# An x86 CPU without VNNI adds two uint8 * int8 products in int16, and saturates past 2 * 255 * 64.
WEIGHT_MAX = 64


def host_part(graph: op.Graph, integer: op.Graph) -> op.Graph:
    """Cut out the float graph that reads the integer graph's outputs."""
    inputs = [op.Dequantize(x, integer[x].stage, (), integer.edges[x]) for x in integer.outputs]
    nodes = graph.between(integer.outputs, graph.outputs)
    return op.Graph((*inputs, *nodes), graph.outputs, graph.steps)


@graph_pass
def quantize_host(graph: op.Graph, node: op.Node) -> list[op.Node] | None:
    """Give 8 bits to the hidden layers that follow firing rates. Linear outputs stay float.

    Rates are bounded. A sampler's slices are not, and one hot pixel would set a layer's scale.
    """
    hidden = isinstance(node, op.Conv) and node.activation in ("relu", "lrelu", "silu")
    if not (hidden and graph.edges[node.name].steps == 1):
        return None
    if not all(x.edge.spikes for x in graph.nodes if isinstance(x, op.Input)):
        return None
    assert isinstance(node, op.Conv)
    conv = node.connection
    scale = np.maximum(np.abs(conv.weights).max((1, 2, 3)) / WEIGHT_MAX, 1e-20)
    weights = np.rint(conv.weights / scale[:, None, None, None]).astype(np.int8, order="C")
    constants = scale.astype(np.float32), conv.bias.astype(np.float32)
    return [replace(node, connection=op.Int8Conv(weights, *constants, **conv.layout))]

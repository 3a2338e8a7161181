"""The pass that separates what runs in integers from what follows the last spike."""

from eas_neuro import graph as op
from eas_neuro.compiler.linear import linear_conv


def spiking_part(graph: op.Graph) -> op.Graph:
    """Cut out all that leads to a spike, with the integrators and sums over time that read it."""
    ends = [node.name for node in graph.nodes if node.fires or _integrates_spikes(graph, node)]
    inside = set(graph.between((), [graph.input.name, *ends]))
    inside |= {
        node for node in graph.nodes if _sums(graph, node) and graph[node.sources[0]] in inside
    }
    leaving = {source for node in graph.nodes if node not in inside for source in node.sources}
    leaving.update(graph.outputs)
    nodes = tuple(node for node in graph.nodes if node in inside)
    outputs = tuple(value for node in nodes for value in node.values if value in leaving)
    return op.Graph(nodes, outputs, graph.steps)


def _integrates_spikes(graph: op.Graph, node: op.Node) -> bool:
    return isinstance(node, op.Integrator) and all(
        linear_conv(graph[source]) and graph.reads(graph[source])[0].spikes
        for source in node.sources
    )


def _sums(graph: op.Graph, node: op.Node) -> bool:
    """Whether it is a sum over time that integers can hold."""
    if not isinstance(node, op.TimeSum):
        return False
    bins = isinstance(graph[node.sources[0]], op.Input) and not graph.input.edge.spikes
    return graph.edges[node.name].spikes or (bins and not node.mean)

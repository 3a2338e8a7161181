"""Turning a rule about one op into a pass over a graph."""

from collections.abc import Callable, Sequence
from functools import wraps

from eas_neuro.graph import Graph, Node
from eas_neuro.graph.graph import ancestors

Rule = Callable[[Graph, Node], Sequence[Node] | None]


def graph_pass(rule: Rule) -> Callable[[Graph], Graph]:
    """Make a pass that applies a rule to every op, and then drops the ops that nothing reads.

    The rule gives the ops that replace an op, or None to keep it.
    """

    @wraps(rule)
    def rewrite(graph: Graph) -> Graph:
        nodes = tuple(new for node in graph.nodes for new in rule(graph, node) or [node])
        if nodes == graph.nodes:
            return graph
        return Graph(tuple(ancestors(nodes, graph.outputs)), graph.outputs, graph.steps)

    return rewrite


def only_source(graph: Graph, node: Node) -> Node | None:
    """The op that computes this op's input, if nothing else reads it."""
    source = node.sources[0] if len(node.sources) == 1 else None
    return graph[source] if source and graph.readers[source] == 1 else None

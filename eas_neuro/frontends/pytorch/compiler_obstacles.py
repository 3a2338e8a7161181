"""Finds all that the compiler would refuse in a graph, where a compilation stops at the first."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eas_neuro import graph as op
from eas_neuro.compiler.connecting import NotLinear
from eas_neuro.compiler.pipeline import compile_graph
from eas_neuro.frontends.pytorch.obstacles import Obstacle
from eas_neuro.frontends.pytorch.tape import StandIn
from eas_neuro.graph.graph import ancestors

_REFUSAL = re.compile(r"(?P<layer>.+?) cannot be converted(?:: it (?P<fault>.*)|\. (?P<rule>.*))\.")


def compiler_obstacles(
    nodes: Sequence[op.Node],
    edges: Mapping[str, op.TensorType],
    steps: int,
    formats: Sequence[op.TensorType],
    unconverted: Mapping[str, tuple[str, str]] | None = None,
) -> list[Obstacle]:
    """Compile each spiking layer by itself, with spikes in place of the layers that it reads.

    Args:
        nodes: The ops, in running order, with the input first.
        edges: The type of each value.
        steps: The network's time steps.
        formats: The types that the input may have. A layer is judged in the one that suits it best.
        unconverted: The stand-ins for neurons, each with its layer's name and its input.
    """
    start, *others = nodes
    # The tracer has reported these ops already.
    reported = StandIn | op.Gather | op.Elementwise
    given = {x.name for x in others if isinstance(x, op.LIF | reported)}
    found: list[Obstacle] = []

    def faults(layer: op.Node, edge: op.TensorType) -> list[Obstacle]:
        cut, own = set(given), list[Obstacle]()
        while True:
            inner = [*ancestors(nodes, layer.sources, cut), layer]
            read = dict.fromkeys(x for node in inner for x in node.sources if x in cut)
            inputs = [op.Input(x, "", (), edges[x].counting(1)) for x in read]
            inner = [replace(x, edge=edge) if x is start else x for x in inner]  # type: ignore[call-arg]
            try:
                compile_graph(op.Graph((*inputs, *inner), (layer.name,), steps))
            except op.GraphError as error:
                own.append(_obstacle(error, layer))
                cause = error.__cause__
                if isinstance(cause, NotLinear) and cause.culprit.name in edges.keys() - cut:
                    cut.add(cause.culprit.name)
                    continue
            return own

    for node in others:
        name, source = (unconverted or {}).get(node.name, ("", ""))
        if source in edges and edges[source].steps in (1, steps):
            name = node.name if name in edges else name  # Its earlier steps may be a layer.
            node = op.LIF(name, node.stage, (source,), 0.5, reset="hard")
        if isinstance(node, op.LIF):
            reads_input = start in ancestors(nodes, node.sources, given)
            each = [faults(node, x) for x in (formats if reads_input else formats[:1])]
            found += sorted(each, key=len)[0]
    return found


def _obstacle(error: op.GraphError, layer: op.Node) -> Obstacle:
    if isinstance(cause := error.__cause__, NotLinear):
        culprit = cause.culprit
        if cause.padded:
            fault = (
                "gives its result to a padded convolution with no neurons between, and the two "
                "cannot merge into one set of synapses"
            )
        elif isinstance(culprit, op.Pool):
            fault = "does max pooling of currents, which synapses cannot. Pool the spikes instead"
        else:
            fault = "works on non-spiking activations between spiking layers, which synapses cannot"
        return Obstacle(f"{culprit.name} ({culprit.description})", fault)
    if match := _REFUSAL.fullmatch(str(error)):
        return Obstacle(match["layer"], match["fault"] or f"has no integer form. {match['rule']}")
    reason = str(error).rstrip(".")
    own = reason.removeprefix(f"{layer.name} ")
    return Obstacle(layer.name, own if own != reason else f"cannot be compiled: {reason}")

"""The part of a bundle that a netx or NIR file holds, and what it leaves to the host."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eas_neuro import graph as op
from eas_neuro.bundle import Bundle
from eas_neuro.exporters.description import describe

Objection = Callable[[op.Graph, op.Node], str | None]


@dataclass(frozen=True)
class SpikingPart:
    """The ops of a bundle that go into a netx or NIR file.

    `nodes` read the value `start`. That is the input, or if `block` is not 0, the input with each
    patch of that size stacked into one pixel. `taps` names the layer behind each input of the host
    head, which may read that layer's sum over time.
    """

    bundle: Bundle
    start: str
    block: int
    nodes: list[op.Node]
    taps: list[str]

    def host_entries(self, head: str | None) -> dict[str, Any]:
        """What both formats record for the host. `head` names the file of the host head."""
        return {
            "max_count": self.bundle.graph.input.edge.peak,
            "block": self.block,
            "head": head or "",
            "settings": json.dumps(describe(self.bundle)),
        }


def spiking_part(bundle: Bundle, form: str, objection: Objection) -> SpikingPart:
    """Select the ops that a file must hold, and check that its format can.

    Args:
        bundle: The compiled network.
        form: The format's name, for messages.
        objection: Says why this format cannot hold an op, besides what neither format can.

    Raises:
        GraphError: The format cannot hold one of the ops.
    """
    graph = bundle.graph
    start, block = graph.input.name, 0
    patches = next((node for node in graph.nodes if start in node.sources), None)
    if isinstance(patches, op.SpaceToDepth) and graph.readers[start] == 1:
        start, block = patches.name, patches.block
    heads = (node.name for node in bundle.host.nodes if isinstance(node, op.Input))
    taps = [graph[x].sources[0] if isinstance(graph[x], op.TimeSum) else x for x in heads]
    nodes = graph.between([start], taps)

    faults = {x.name: why for x in nodes if (why := _objection(x) or objection(graph, x))}
    for tap in taps:
        if not isinstance(graph[tap], op.Layer):
            faults.setdefault(tap, "is read by the host, and is no layer of neurons")
    if faults:
        # The first op at fault is often the host's, and then a layer's fault says more.
        layers = [
            x.name for x in nodes if x.name in faults and isinstance(x, op.Layer) and x.synapses
        ]
        named = dict.fromkeys([next(iter(faults)), *layers[:1]])
        reasons = ", and ".join(f"{name} {faults[name]}" for name in named)
        raise op.GraphError(
            f"{form} cannot hold this network: {reasons}. `eas-neuro optimize` turns a detector "
            "into a chain of hard-reset layers, which it can."
        )
    return SpikingPart(bundle, start, block, nodes, taps)


def _objection(node: op.Node) -> str | None:
    """Say why neither netx nor NIR can hold an op, if neither can."""
    match node:
        case op.Layer() if not node.synapses:
            return "reads fixed-point activations, not spikes or counts"
        case op.Layer(neurons=op.SoftLIF()):
            return "has a soft reset, which subtracts the threshold"
        case op.Pool(mode="max"):
            return "is max pooling"
        case op.Layer() | op.Pool() | op.Add():
            return None
    return f"({node.description}) has no counterpart in it"

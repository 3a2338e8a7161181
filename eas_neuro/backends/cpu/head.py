"""Running a detector's host graph in the cpu backend's kernels."""

import math
from collections import Counter

import numpy as np

from eas_neuro import graph as op
from eas_neuro.backends.cpu import floating
from eas_neuro.backends.cpu.plan import Buffer, Plan
from eas_neuro.backends.cpu.program import Program

# Logits are compared this far below the limit, which covers the sigmoid's rounding.
_LOGIT_SLACK = 0.01
_SUREST = 0.999
_POINTWISE = op.Geometry((1, 1))


def is_head(graph: op.Graph) -> bool:
    """Whether `HeadProgram` has kernels for all of a host graph."""
    plain = op.Dequantize | op.Add | op.Concat | op.Upsample | op.DecodeBoxes
    return all(
        node.activation in floating.ACTIVATIONS
        if isinstance(node, op.Conv)
        else isinstance(node, plain)
        for node in graph.nodes
    )


class HeadProgram(Program):
    """Computes a host graph's outputs from the integer graph's.

    Rows with less than `min_objectness` may hold anything as their classes: the last layers of the
    class tower run only at the other anchors, whose results do not change.
    """

    def __init__(self, graph: op.Graph, min_objectness: float = 0.0) -> None:
        super().__init__(graph, (), graph.outputs)
        self._gates: dict[str, str] = {}
        if min_objectness > 0:
            chance = min(min_objectness, _SUREST)
            self._least_logit = math.log(chance / (1 - chance)) - _LOGIT_SLACK
            for decoder in (node for node in graph.nodes if isinstance(node, op.DecodeBoxes)):
                for level in decoder.sources:
                    self._gate(graph[level])

    def _gate(self, level: op.Node) -> None:
        """Run a level's last class layers after its objectness, and only where that is high."""
        graph, widths = self._graph, [x.channels for x in self._graph.reads(level)]
        readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.sources)])
        if not (
            isinstance(level, op.Concat) and widths[:-1] == [4, 1] and readers[level.name] == 1
        ):
            return
        node, place = graph[level.sources[2]], self._nodes.index(level)
        while isinstance(node, op.Conv) and readers[node.name] == 1:
            self._gates[node.name] = level.sources[1]
            self._nodes.remove(node)
            self._nodes.insert(place := place - 1, node)
            # Any other layer needs its whole source: for the neighbours, or for the range.
            if isinstance(node.connection, op.Int8Conv) or node.connection.geometry != _POINTWISE:
                break
            node = graph[node.sources[0]]

    def _check(self, node: op.Node) -> None:
        """Accept any op, since `is_head` has checked the graph already."""

    def _dtype(self, name: str) -> type:
        return np.float32

    def _lower(self, plan: Plan, node: op.Node, buffers: dict[str, Buffer], *ys: Buffer) -> None:
        xs = [buffers[name] for name in node.sources]
        if isinstance(node, op.Conv):
            gate = self._gates.get(node.name)
            only = (buffers[gate], self._least_logit) if gate else None
            floating.add_conv(plan, node, xs[0], ys[0], only)
        elif isinstance(node, op.DecodeBoxes):
            floating.add_decoder(plan, node.strides, xs, *ys)
        else:
            super()._lower(plan, node, buffers, *ys)

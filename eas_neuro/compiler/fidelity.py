"""Measuring what the integers cost an imported network, so that a large loss is never silent."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.compiler.pipeline import compile_graph

log = logging.getLogger(__name__)

# Plain rounding to 8 bits stays well under this share. A few spikes more allow for chance.
_POOR, _CHANCE = 0.1, 5
_RUINED = 0.5


class PoorLayer(NamedTuple):
    """`share` is the error in its neurons' sums over a window, relative to its float values."""

    name: str
    kind: str
    share: float
    cause: str

    def describe(self, where: str) -> str:
        share = f"{self.share:.0%}" if self.share < 1 else "all"
        loss = f"gets {share} of its {self.kind} wrong on {where}"
        return f"At 8 bits, layer {self.name} {loss}. {self.cause}"


def check_on_example(poor: Iterable[PoorLayer]) -> None:
    """Refuse a network that is no longer the user's, and warn of a smaller loss."""
    for layer in sorted(poor, key=lambda layer: -layer.share):
        if layer.share > _RUINED:
            raise op.GraphError(layer.describe("the example"))
        log.warning(layer.describe("the example"))


def poor_layers(graph: op.Graph, windows: Iterable[NDArray]) -> list[PoorLayer]:
    """Run each layer of neurons at 8 bits on the float network's spikes."""
    from eas_neuro.backends.cpu import Program  # Numba and ONNX are slow to import.
    from eas_neuro.graph.interpreter import Interpreter

    integer = compile_graph(graph).graph
    spiking = {node.name for node in integer.spiking_layers}
    # A sampler feeds its own spikes back, so the layer that reads it cannot be judged alone.
    programs = {
        node.name: Program(integer, spiking - {node.name}, [node.name])
        for node in integer.nodes
        if isinstance(node, op.Layer) and node.neurons
        if integer.sampler not in integer.between(spiking, node.sources)
    }
    if not programs:
        return []
    floats, wrong, total = Interpreter(graph, {*spiking, *programs}), Counter[str](), Counter[str]()
    for window in windows:
        given = {graph.input.name: np.ascontiguousarray(window, np.float32)}
        given |= floats(given)
        for name, program in programs.items():
            found = program(given)[name] * np.float32(integer.edges[name].unit)
            # Over many steps, the least rounding moves a spike by a step, which costs little.
            wrong[name] += np.abs((found - given[name]).sum(0)).sum()
            total[name] += np.abs(given[name]).sum()
    return [
        PoorLayer(
            name,
            "spikes" if name in spiking else "potentials",
            wrong[name] / total[name] if total[name] else math.inf,
            _likely_cause(integer, integer[name]),
        )
        for name in wrong
        if wrong[name] > _POOR * total[name] + _CHANCE * (name in spiking)
    ]


def _likely_cause(integer: op.Graph, layer: op.Node) -> str:
    assert isinstance(layer, op.Layer)
    if not layer.synapses:
        return (
            "Activations before it lie within ±128, in steps of 1/256, and its current saturates "
            "at 32 thresholds. Rescale the weights up to it."
        )
    largest = np.max([np.abs(x.weights.astype(int)).max((1, 2, 3)) for x in layer.synapses], 0)
    if 4 * np.median(largest) < largest.max():
        return "A few large weights leave the other channels few levels. Clip or prune them."
    if largest.max() > 64:
        return "Its potentials come close to the threshold, where rounding decides."
    cause = (
        f"Its weights reach only {largest.max()} of 127, so that its greatest sum and its bias fit "
        "the chip."
    )
    if integer.input in integer.between((x.name for x in integer.spiking_layers), layer.sources):
        lower = "a lower max_count, or " if integer.input.edge.peak > 1 else ""
        return f"{cause} Set {lower}max_count=none, which runs it on the host."
    return f"{cause} Give it fewer inputs, or a smaller bias."

"""Measuring what the integers cost an imported network, so that a large loss is never silent."""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.compiler.pipeline import compile_graph

log = logging.getLogger(__name__)

WINDOWS = 4
# Plain rounding to 8 bits stays well under this share. A few spikes more allow for chance.
_POOR, _CHANCE = 0.1, 5


def warn_of_poor_layers(graph: op.Graph, windows: Iterable[NDArray], what: str) -> None:
    """Run each layer of neurons at 8 bits on the float network's spikes. `what` names the input."""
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
        return
    floats, wrong, total = Interpreter(graph, {*spiking, *programs}), Counter[str](), Counter[str]()
    for window in windows:
        given = {graph.input.name: np.ascontiguousarray(window, np.float32)}
        given |= floats(given)
        for name, program in programs.items():
            found = program(given)[name] * np.float32(integer.edges[name].unit)
            wrong[name] += np.abs(found - given[name]).sum()
            total[name] += np.abs(given[name]).sum()
    poor = [
        name for name in wrong if wrong[name] > _POOR * total[name] + _CHANCE * (name in spiking)
    ]
    for name in poor:
        kind = "spikes" if name in spiking else "potentials"
        share = f"{wrong[name] / total[name]:.0%}" if total[name] else "all"
        log.warning(
            f"At 8 bits, {name} gets {share} of its {kind} wrong on {what}. "
            + _likely_cause(integer, integer[name])
        )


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

"""Making a layer's odd weights even, where that provably changes no spike.

Loihi's field for weights of mixed signs has no lowest bit. The compiler gives a Conv only even
weights, but a stored bundle or a netx file can hold odd ones.
"""

from dataclasses import replace

import numpy as np

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import formats


def restated(graph: op.Graph) -> op.Graph:
    """The graph with the same values, in which such layers are doubled wherever that is exact."""
    nodes = tuple(
        _doubled(graph, node) or node if has_odd_weights(graph, node) else node
        for node in graph.nodes
    )
    return graph if nodes == graph.nodes else op.Graph(nodes, graph.outputs, graph.steps)


def has_odd_weights(graph: op.Graph, node: op.Node) -> bool:
    """Whether an op is a layer with a convolution whose lowest bit the chip would drop."""
    return isinstance(node, op.Layer) and any(
        formats.loses_lowest_bit(each.weights, each.exponent) and not each.is_matrix(x)
        for each, x in zip(node.synapses, graph.reads(node), strict=False)
    )


def _doubled(graph: op.Graph, layer: op.Node) -> op.Layer | None:
    """The layer with twice its weights, bias and threshold, if each potential is then doubled."""
    assert isinstance(layer, op.Layer)
    neurons = layer.neurons
    if not isinstance(neurons, op.HardLIF) or neurons.current_decay:
        return None
    # A decay rounds nothing while it only uses up the potential's spare low bits.
    spent = rule.DECAY_BITS + 1 - (neurons.decay & -neurons.decay).bit_length()
    if neurons.decay and spent * (graph.steps - 1) > rule.INPUT_SHIFT:
        return None
    bias, threshold = 2 * neurons.bias, 2 * neurons.threshold
    drive = 2 * layer.bounds(graph.reads(layer)).max(0) + formats.round_up(np.abs(bias))
    highest = drive.max() * rule.build_up(graph.steps, neurons.decay / rule.DECAY_ONE)
    if (
        drive.max() > formats.INPUT_MAX
        or max(highest, threshold) >= formats.VTH_MAX
        or np.abs(bias).max() > formats.BIAS_MANTISSA_MAX
    ):
        return None
    synapses = tuple(replace(each, exponent=each.exponent + 1) for each in layer.synapses)
    neurons = replace(neurons, bias=bias, threshold=threshold)
    return replace(layer, connections=synapses, neurons=neurons)

"""The pass from float to integers. Layers that read spikes take the chip's number formats."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import get_args

from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import Activation
from eas_neuro.compiler import fixed_point
from eas_neuro.compiler.connecting import connections, reads_spikes
from eas_neuro.compiler.constant_channels import settle_constant_channels
from eas_neuro.compiler.linear import as_conv, identity
from eas_neuro.graph.graph import infer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX
from eas_neuro.targets.loihi2.exact_quantization import exact_layer
from eas_neuro.targets.loihi2.quantization import Quantized, quantize_synapses

__all__ = ["connections", "quantize", "quantize_layer", "reads_spikes"]

_SUPPORTED = (
    "Before the first spiking layer, activations may pass through a sampler, a sum over time, "
    "convolutions, dense layers, batch norm, average pooling, unpadded max pooling, ReLU, "
    "leaky ReLU and SiLU."
)


def quantize(
    graph: op.Graph, bits: Callable[[str], int], moments: Mapping[str, NDArray]
) -> op.Graph:
    """Turn the spiking part of a prepared float graph into an integer graph.

    Args:
        graph: The float graph.
        bits: Gives the width of a layer's weights, by the layer's name.
        moments: What calibration measured of each layer's inputs, by the layer's name.

    Raises:
        GraphError: An op has no integer form.
    """
    graph = settle_constant_channels(graph)
    currents = {s for node in graph.nodes if isinstance(node, op.Neuron) for s in node.sources}
    nodes: list[op.Node] = []
    edges: dict[str, op.TensorType] = {}
    for node in (node for node in graph.nodes if node.name not in currents):
        if not isinstance(node, op.Neuron):
            integer = _without_neurons(graph, node)
        elif reads_spikes(graph, node):
            integer = quantize_layer(graph, node, bits(node.name), moments.get(node.name)).layer
        else:
            integer = _encoder(graph, node)
        edges |= infer(integer, edges, graph.steps)
        if edges[node.name].format == "float":
            raise _refusal(node)
        nodes.append(integer)
    return op.Graph(tuple(nodes), graph.outputs, graph.steps)


def quantize_layer(
    graph: op.Graph, node: op.Neuron, bits: int, moments: NDArray | None = None
) -> Quantized:
    """Quantize one layer of a prepared graph, which must read only spikes or counts.

    Returns:
        The integer layer, and for each channel the factor from its float weights to its int8 ones.
    """
    _check_neurons(node)
    sources, convs = zip(*connections(graph, node), strict=True)
    inputs = [graph.edges[source] for source in sources]
    node = replace(node, sources=sources)
    rounded = quantize_synapses(node, convs, inputs, graph.steps, bits, moments)
    # A layer that was in the chip's integers already keeps them.
    kept = (rounded.scale * 2 ** rounded.layer.synapses[0].exponent == 1).all()
    if not isinstance(node, op.LIF) or (node.strict and kept):
        return rounded
    return exact_layer(node, convs, inputs, graph.steps, bits) or rounded


def _check_neurons(node: op.Neuron) -> None:
    if isinstance(node, op.LIF) and node.current_decay and node.reset != "hard":
        raise op.GraphError(
            f"{node.name} cannot be converted: it is current-based (CUBA) and resets by "
            "subtraction. Lava's neuron has two state variables, and that needs three. Train it "
            "with a reset to zero, or without a synaptic current."
        )


def _encoder(graph: op.Graph, node: op.Neuron) -> op.Layer:
    if not isinstance(node, op.LIF):
        raise _refusal(node)
    _check_neurons(node)
    (source, conv), *others = connections(graph, node)
    if others:
        raise op.GraphError(
            f"{node.name} cannot be converted: it adds a convolution of activations to another "
            "current. The first spiking layer may read one convolution, and later ones any number."
        )
    connection, neurons = fixed_point.quantize_encoder(conv, node, graph.steps)
    return op.Layer(node.name, node.stage, (source,), (connection,), neurons)


def _without_neurons(graph: op.Graph, node: op.Node) -> op.Node:
    match node:
        case op.Input() if not node.edge.spikes:
            return replace(node, edge=node.edge.fixed())
        case op.Sampler():
            return fixed_point.quantize_sampler(node)
        case op.Conv(connection=op.FloatConv() as conv, activation=function):
            return _real_layer(graph, node, conv, function)
        case op.Activate():
            channels = graph.edges[node.name].channels
            return _real_layer(graph, node, identity(channels), node.function)
        case op.Affine() | op.Pool(mode="sum" | "avg") if not graph.edges[node.name].spikes:
            return _real_layer(graph, node, as_conv(node, *graph.reads(node)), "none")
    return node


def _real_layer(
    graph: op.Graph, node: op.Node, conv: op.FloatConv | None, function: str
) -> op.Layer:
    if not conv or function not in get_args(Activation) or graph.reads(node)[0].spikes:
        raise _refusal(node)
    connection = fixed_point.quantize_conv(conv)
    return op.Layer(node.name, node.stage, node.sources, (connection,), None, function)  # type: ignore[arg-type]


def _refusal(node: op.Node) -> op.GraphError:
    return op.GraphError(
        f"{node.name} ({node.description}) cannot be converted. {_SUPPORTED} "
        f"A sum of spikes may reach {SPIKE_SUM_MAX}."
    )

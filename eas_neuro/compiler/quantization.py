"""The pass from float to integers. Layers that read spikes take the chip's number formats."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import get_args

from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import Activation
from eas_neuro.compiler import fixed_point
from eas_neuro.compiler.linear import as_conv, identity, linear_conv
from eas_neuro.graph.graph import infer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX
from eas_neuro.targets.loihi2.exact_quantization import exact_layer
from eas_neuro.targets.loihi2.quantization import Quantized, quantize_synapses

_SUPPORTED = (
    "Before the first spiking layer, activations may pass through a sampler, a sum over time, "
    "convolutions, dense layers, batch norm, average pooling, unpadded max pooling, ReLU, "
    "leaky ReLU and SiLU."
)


def quantize(
    graph: op.Graph, bits: Callable[[str], int], moments: Mapping[str, NDArray]
) -> op.Graph:
    """`bits` and `moments` are by the name of a layer that reads spikes."""
    for node in graph.nodes:
        grouped = isinstance(node, op.Conv) and node.connection.groups > 1
        delayed = isinstance(node, op.LIF) and node.reset == "delayed"
        cuba = isinstance(node, op.Neuron) and (
            node.current_decay or node.membrane_bias is not None
        )
        if grouped or delayed or cuba:
            raise op.GraphError(f"{node.name} has no integer form yet.")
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


def connections(graph: op.Graph, node: op.Node) -> Iterator[tuple[str, op.FloatConv]]:
    """What a neuron of a prepared graph reads, and through which convolution."""
    for current in map(graph.__getitem__, node.sources):
        conv = linear_conv(current)
        assert conv
        yield current.sources[0], conv


def reads_spikes(graph: op.Graph, node: op.Node) -> bool:
    return isinstance(node, op.Neuron) and all(
        graph.edges[source].spikes for source, _ in connections(graph, node)
    )


def quantize_layer(
    graph: op.Graph, node: op.Neuron, bits: int, moments: NDArray | None = None
) -> Quantized:
    sources, convs = zip(*connections(graph, node), strict=True)
    inputs = [graph.edges[source] for source in sources]
    node = replace(node, sources=sources)
    rounded = quantize_synapses(node, convs, inputs, graph.steps, bits, moments)
    # A layer that was in the chip's integers already keeps them.
    if not isinstance(node, op.LIF) or (node.strict and (rounded.scale == 1).all()):
        return rounded
    return exact_layer(node, convs, inputs, graph.steps, bits) or rounded


def _encoder(graph: op.Graph, node: op.Neuron) -> op.Layer:
    if not isinstance(node, op.LIF):
        raise _refusal(node)
    (source, conv), *others = connections(graph, node)
    if others:
        raise op.GraphError(
            f"{node.name} cannot be converted: it adds a convolution of activations to another "
            "current. The first spiking layer may read one convolution, and later ones any number."
        )
    connection, neurons = fixed_point.quantize_encoder(conv, node)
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

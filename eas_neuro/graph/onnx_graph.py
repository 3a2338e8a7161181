"""Translating a whole float graph into ONNX operators."""

from eas_neuro.graph.floating import Conv, Int8Conv
from eas_neuro.graph.graph import Graph
from eas_neuro.graph.onnx_writer import Writer


def write_ops(graph: Graph, batched: bool = False) -> Writer:
    """Have each op of a float graph write its equation.

    Args:
        graph: The float graph.
        batched: Whether the model takes a batch of windows, and not just one.

    Returns:
        A writer that holds a tensor for each of the graph's values, and can `finish` the model.

    Raises:
        GraphError: The graph has an op that is quantized.
    """
    # ONNX Runtime cancels the transposes between matrix products when it loads the model.
    channels_last = any(
        isinstance(node, Conv) and isinstance(node.connection, Int8Conv) for node in graph.nodes
    )
    onnx = Writer(graph.steps, batched, channels_last)
    for node in graph.nodes:
        xs = [onnx.values[source] for source in node.sources]
        onnx.values[node.name] = node.emit(onnx, xs, graph.reads(node))
    return onnx

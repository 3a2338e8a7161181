"""The ANN part as an ONNX model, from the graph's outputs to decoded rows."""

from eas_neuro.arithmetic import ONE
from eas_neuro.compiler.folding import Weights
from eas_neuro.compiler.lowering import ann_layers, in_graph
from eas_neuro.compiler.onnx_integer import IntegerWriter
from eas_neuro.compiler.onnx_layers import LayerWriter
from eas_neuro.frontends.eas_snn.architecture import SLICES, layers
from eas_neuro.graph import Ann, Graph
from eas_neuro.settings import Settings


def build_ann(weights: Weights, settings: Settings, graph: Graph, bits: int = 32) -> Ann:
    """`bits` is 8, or 32 for float. Only convolutions that come after spikes get 8.

    Firing rates are bounded. Slices are not, and one hot pixel would set a whole layer's scale.
    """
    remaining = [layer for layer in layers(settings) if not in_graph(layer, settings)]
    if not settings.use_spike or all(layer.kind == "predict" for layer in remaining):
        bits = 32
    writer, given = {8: IntegerWriter, 32: LayerWriter}[bits](weights, settings), {}
    for name in graph.outputs:
        edge = graph.edges[name]
        x = writer.input(name, edge.shape, edge.dtype)
        x = writer.to_float(writer.cut(x, 0, 0, 1) if edge.steps > 1 else x)
        x = writer.op("Div", x, ONE if edge.real else graph.steps)
        given[SLICES if edge.real else name] = writer.op("Transpose", x, perm=[0, 3, 1, 2])
    return Ann(writer.detect(remaining, given), ann_layers(settings), bits)

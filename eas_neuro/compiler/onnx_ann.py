"""The ANN part as an ONNX model, from the graph's outputs to decoded rows."""

from collections.abc import Mapping

from numpy.typing import NDArray

from eas_neuro.architecture import SLICES, layers
from eas_neuro.arithmetic import ONE
from eas_neuro.compiler.lowering import ann_layers
from eas_neuro.compiler.onnx_writer import Writer
from eas_neuro.graph import Ann, Graph
from eas_neuro.settings import Settings


def build_ann(
    weights: Mapping[str, NDArray], settings: Settings, graph: Graph, bits: int = 32
) -> Ann:
    writer, given = Writer(weights, settings), {}
    for name in graph.outputs:
        edge = graph.edges[name]
        x = writer.cut(writer.input(name, edge.shape, edge.dtype), 0, 0, 1)
        x = writer.op("Div", writer.to_float(x), ONE if edge.real else graph.steps)
        given[SLICES if edge.real else name] = writer.op("Transpose", x, perm=[0, 3, 1, 2])
    reached, remaining = set(given), []
    for layer in layers(settings):
        if reached.issuperset(layer.sources):
            reached.add(layer.name)
            remaining.append(layer)
    return Ann(writer.detect(remaining, given), tuple(ann_layers(settings)))

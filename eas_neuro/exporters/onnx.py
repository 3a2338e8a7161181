"""A float graph as one ONNX model in standard operators, unrolled in time."""

from eas_neuro.graph import Graph
from eas_neuro.graph.onnx_writer import Writer


def detector_model(graph: Graph) -> bytes:
    """From one window's `bins`, float32 [Tm, C, H, W], to `rows`, [anchors, 5 + classes]."""
    onnx, (name,) = Writer(graph), graph.outputs
    shape = graph.edges[name].shape[2:]
    rows = onnx.op("Reshape", onnx.to_channels_last(onnx.values[name]), onnx.integers(*shape))
    return onnx.finish({name: (rows, shape)}).SerializeToString()

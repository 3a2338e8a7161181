"""A float graph as one ONNX model in standard operators, unrolled in time."""

import json
from collections.abc import Mapping
from typing import Any

from onnx import helper

from eas_neuro.graph import Graph, Input, TensorType
from eas_neuro.graph.onnx_graph import write_ops
from eas_neuro.graph.onnx_writer import Shape, Writer

# The axes of the writer's tensors, once the steps and the batch are apart.
_WRITTEN = "TNCHW"


def onnx_model(
    graph: Graph, metadata: Mapping[str, Any] | None = None, batched: bool = False
) -> bytes:
    """Write a float graph as an ONNX model.

    Args:
        graph: The float graph. Each output keeps its source network's axes, after any batch.
        metadata: Facts to store in the model, each as JSON.
        batched: Whether the model takes a batch of windows, and not just one.

    Returns:
        The file's contents.

    Raises:
        UserError: The weights are too large for one ONNX file.
    """
    onnx = write_ops(graph, batched)
    outputs = {
        f"{name}.output" if isinstance(graph[name], Input) else name: _arranged(
            onnx, onnx.values[name], graph.edges[name]
        )
        for name in graph.outputs
    }
    model = onnx.finish(outputs)
    helper.set_model_props(model, {key: json.dumps(x) for key, x in (metadata or {}).items()})
    return model.SerializeToString()


def _arranged(onnx: Writer, x: str, edge: TensorType) -> tuple[str, Shape]:
    sides = dict(zip("THWC", edge.shape, strict=True))
    order = ["N", *edge.axes, *(axis for axis in "TCHW" if axis not in edge.axes)]
    x = onnx.op("Reshape", x, onnx.integers(*(sides.get(axis, -1) for axis in _WRITTEN)))
    x = onnx.op("Transpose", x, perm=[_WRITTEN.index(axis) for axis in order])
    shape = list(edge.window_shape)
    if onnx.batched:
        return onnx.op("Reshape", x, onnx.integers(-1, *shape)), ["batch", *shape]
    return onnx.op("Reshape", x, onnx.integers(*shape)), shape

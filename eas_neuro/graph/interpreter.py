"""Runs a float graph, in ONNX Runtime."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from eas_neuro.graph.graph import Graph
from eas_neuro.graph.onnx_graph import write_ops

_FATAL = 4


class Interpreter:
    """Computes values of a float graph, one window at a time.

    Each call uses one thread, and calls may overlap.

    Args:
        graph: The float graph.
        wanted: The names of the values to compute, by default the graph's outputs. A layer's
            `potential_name` may be among them.
    """

    def __init__(self, graph: Graph, wanted: Iterable[str] | None = None) -> None:
        self.wanted, onnx = tuple(graph.outputs if wanted is None else wanted), write_ops(graph)
        outputs = {
            f"/output{index}": (onnx.to_channels_last(onnx.values[name]), [None] * 4)
            for index, name in enumerate(self.wanted)
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL
        model = onnx.finish(outputs).SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, given: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Run the inputs, by name. Each result is float32 [steps, rows, columns, channels]."""
        feed = {name: np.ascontiguousarray(given[name]) for name in self._inputs}
        return dict(zip(self.wanted, self._session.run(None, feed), strict=True))

"""Runs a float graph, in ONNX Runtime."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from eas_neuro.graph.graph import Graph
from eas_neuro.graph.onnx_writer import Writer

_FATAL = 4


class Interpreter:
    """Gives the `wanted` values of one window, as float32 [steps, rows, columns, channels].

    Each call uses one thread, and calls may overlap.
    """

    def __init__(self, graph: Graph, wanted: Iterable[str] | None = None) -> None:
        self.wanted, onnx = tuple(graph.outputs if wanted is None else wanted), Writer(graph)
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
        feed = {name: np.ascontiguousarray(given[name]) for name in self._inputs}
        return dict(zip(self.wanted, self._session.run(None, feed), strict=True))

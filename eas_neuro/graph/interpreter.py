"""Runs a float graph, in ONNX Runtime."""

from collections import ChainMap
from collections.abc import Iterable, Mapping

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from eas_neuro.graph.graph import Graph
from eas_neuro.graph.onnx_graph import write_ops
from eas_neuro.graph.structure import Input

_FATAL = 4
_OPS_IN_A_PIECE = 32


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


class PiecewiseInterpreter:
    """An `Interpreter` for a deep graph that is run only a few times.

    ONNX Runtime takes a time to load a model that grows as the square of its size. This gives it
    a few ops at a time, which is quicker to start and a little slower to run.

    Args:
        graph: The float graph.
        wanted: The names of the values to compute.
    """

    def __init__(self, graph: Graph, wanted: Iterable[str]) -> None:
        self.wanted = tuple(wanted)
        nodes, size = graph.between((), self.wanted), _OPS_IN_A_PIECE
        pieces = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        needed, self._pieces = set(self.wanted), list[tuple[list[str], Interpreter]]()
        for piece in reversed(pieces):
            own = [value for node in piece for value in node.values]
            read = [x for x in dict.fromkeys(x for n in piece for x in n.sources) if x not in own]
            starts = (Input(name, "", (), graph.edges[name].real()) for name in read)
            results = tuple(name for name in own if name in needed)
            self._pieces.append((read, Interpreter(Graph((*starts, *piece), results, graph.steps))))
            needed.update(read)

    def __call__(self, given: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Run the inputs, by name. Each result is float32 [steps, rows, columns, channels]."""
        values: dict[str, NDArray] = {}
        for read, piece in reversed(self._pieces):
            earlier = {name: values[name].transpose(0, 3, 1, 2) for name in read}
            values |= piece(ChainMap(earlier, given))  # type: ignore[arg-type]
        return {name: values[name] for name in self.wanted}

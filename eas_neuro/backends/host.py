"""Runs the host graph, which turns the integer graph's outputs into the network's."""

from collections.abc import Callable

from numpy.typing import NDArray

from eas_neuro.backends import Values, cpu
from eas_neuro.graph import Graph
from eas_neuro.workers import Workers


class Host:
    """A host graph that is ready to run on the CPU. Threads may call it at the same time.

    A detector's head runs in the cpu backend's kernels, and any other graph in ONNX Runtime.

    Args:
        graph: The host graph.
        min_score: The lowest score at which a detector's boxes are kept.
    """

    def __init__(self, graph: Graph, min_score: float | None = None) -> None:
        self._outputs = graph.outputs
        self._whole: Callable[[Values, Workers | None], Values]
        self._for_boxes: Callable[[Values, Workers | None], Values]
        if cpu.is_head(graph):
            self._whole = cpu.HeadProgram(graph)
            self._for_boxes = cpu.HeadProgram(graph, min_score or 0)
        else:
            from eas_neuro.graph.interpreter import Interpreter  # Slow to import.

            interpreter = Interpreter(graph)
            self._whole = self._for_boxes = lambda values, _: interpreter(values)

    def __call__(
        self, values: Values, workers: Workers | None = None, skip_low_scores: bool = False
    ) -> list[NDArray]:
        """Compute the network's outputs for one window.

        Args:
            values: The integer graph's outputs, by name.
            workers: Threads that may share the work.
            skip_low_scores: Whether to save time on a detector's rows that cannot reach
                `min_score`. Their class scores are then meaningless.

        Returns:
            Each output, as float32 [steps, rows, columns, channels].
        """
        computed = (self._for_boxes if skip_low_scores else self._whole)(values, workers)
        return [computed[name] for name in self._outputs]

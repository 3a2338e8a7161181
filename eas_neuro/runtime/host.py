"""Runs the host graph, which turns the integer graph's outputs into the network's."""

from collections.abc import Callable

from numpy.typing import NDArray

from eas_neuro.backends import Values, cpu
from eas_neuro.bundle import Bundle
from eas_neuro.workers import Workers


class Host:
    """Gives each output as float32 [steps, rows, columns, channels]. Calls may overlap.

    A detector's head runs in the cpu backend's kernels, and any other graph in ONNX Runtime.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._outputs = bundle.host.outputs
        self._whole: Callable[[Values, Workers | None], Values]
        self._for_boxes: Callable[[Values, Workers | None], Values]
        if cpu.is_head(bundle.host):
            self._whole = cpu.HeadProgram(bundle.host)
            self._for_boxes = cpu.HeadProgram(bundle.host, bundle.settings.test_conf)
        else:
            from eas_neuro.graph.interpreter import Interpreter  # Slow to import.

            interpreter = Interpreter(bundle.host)
            self._whole = self._for_boxes = lambda values, _: interpreter(values)

    def __call__(
        self, values: Values, workers: Workers | None = None, boxes_only: bool = False
    ) -> list[NDArray]:
        """With `boxes_only`, rows under the score threshold may hold anything as their classes."""
        computed = (self._for_boxes if boxes_only else self._whole)(values, workers)
        return [computed[name] for name in self._outputs]

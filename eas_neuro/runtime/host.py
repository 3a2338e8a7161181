"""Runs the host graph, which turns the integer graph's outputs into the network's."""

from numpy.typing import NDArray

from eas_neuro.backends import Values
from eas_neuro.bundle import Bundle
from eas_neuro.graph.interpreter import Interpreter


class Host:
    """Gives each output as float32 [steps, rows, columns, channels]. Calls may overlap."""

    def __init__(self, bundle: Bundle) -> None:
        self._interpreter, self._outputs = Interpreter(bundle.host), bundle.host.outputs

    def __call__(self, values: Values) -> list[NDArray]:
        computed = self._interpreter(values)
        return [computed[name] for name in self._outputs]

"""The base class of every op in a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from eas_neuro.errors import GraphError
from eas_neuro.graph.cost import Cost
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer


@dataclass(frozen=True, eq=False)
class Node:
    """An op, which reads the values named in `sources` and gives the value `name`.

    A subclass's docstring states its equation, and all state starts each window at zero. `stage`
    labels the part of the network that the op belongs to, for profiles. In the methods, `inputs`
    has the type of each source, and `steps` is the graph's number of time steps.
    """

    name: str
    stage: str
    sources: tuple[str, ...]

    arity: ClassVar[int | None] = 1
    """The number of sources, or None for one or more."""

    @property
    def values(self) -> tuple[str, ...]:
        """The names of all the values that the op computes."""
        return (self.name,)

    @property
    def description(self) -> str:
        """What the op does, in a word or two, for messages."""
        return type(self).__name__

    @property
    def fires(self) -> str | None:
        """The value that holds the spikes of its own neurons, if it has any."""
        return None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        """Check the op against its inputs, and work out the type of its result.

        Raises:
            GraphError: The op is malformed. The message is a phrase that follows the op's name.
        """
        raise NotImplementedError

    def edges(self, inputs: Sequence[TensorType], steps: int) -> dict[str, TensorType]:
        """Give the type of each of the op's `values`."""
        return {self.name: self.infer(inputs, steps)}

    def costs(self, inputs: Sequence[TensorType], steps: int) -> Iterable[Cost]:
        """Describe the op's work for an energy profile, with one row for each connection."""
        return ()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        """Write the op's float equation in ONNX operators.

        Args:
            onnx: The model that is being written.
            xs: The tensor of each source, as [steps * batch, C, H, W].
            inputs: The type of each source.

        Returns:
            The name of the result's tensor.

        Raises:
            GraphError: The op is quantized.
        """
        raise GraphError(f"{self.name} is quantized, and has no float form.")


def require(condition: object, fault: str) -> None:
    """Raise a `GraphError` that states the `fault`, unless the condition holds."""
    if not condition:
        raise GraphError(fault)

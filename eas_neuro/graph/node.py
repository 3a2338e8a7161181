"""What every op provides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from eas_neuro.errors import GraphError
from eas_neuro.graph.cost import Cost
from eas_neuro.graph.tensor_type import TensorType

if TYPE_CHECKING:
    from eas_neuro.graph.onnx_writer import Writer

# The labels that every profile lists, in order. A front end may use others.
STAGES = ("sampler", "backbone", "fpn", "head")


@dataclass(frozen=True, eq=False)
class Node:
    """An op, which reads the values named in `sources` and gives the value `name`.

    Its docstring is its equation, and all state starts each window at zero. `stage` is a label.
    In the methods, `inputs` describes the sources, and `steps` is the graph's number of time steps.
    """

    name: str
    stage: str
    sources: tuple[str, ...]

    arity: ClassVar[int | None] = 1
    """The number of sources, or None for one or more."""

    @property
    def values(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def description(self) -> str:
        """What it does, in a word or two, for messages."""
        return type(self).__name__

    @property
    def fires(self) -> str | None:
        """The value that holds the spikes of its own neurons, if it has any."""
        return None

    def infer(self, inputs: Sequence[TensorType], steps: int) -> TensorType:
        """The result's shape and range. A fault is a `GraphError` that follows the op's name."""
        raise NotImplementedError

    def edges(self, inputs: Sequence[TensorType], steps: int) -> dict[str, TensorType]:
        return {self.name: self.infer(inputs, steps)}

    def costs(self, inputs: Sequence[TensorType], steps: int) -> Iterable[Cost]:
        return ()

    def emit(self, onnx: "Writer", xs: Sequence[str], inputs: Sequence[TensorType]) -> str:
        """The float equation in ONNX operators, on tensors of [steps * batch, C, H, W]."""
        raise GraphError(f"{self.name} is quantized, and has no float form.")


def require(condition: object, fault: str) -> None:
    if not condition:
        raise GraphError(fault)

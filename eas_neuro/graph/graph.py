"""A network, float or integer: its ops in running order, and the values that leave it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from eas_neuro.errors import GraphError
from eas_neuro.graph.cost import Cost
from eas_neuro.graph.node import Node, require
from eas_neuro.graph.sampler import Sampler
from eas_neuro.graph.structure import Input
from eas_neuro.graph.tensor_type import TensorType
from eas_neuro.limits import MAX_GRAPH_VALUES, MAX_STEPS


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network as a list of ops in running order.

    Building a graph verifies it, so no backend meets a wrong shape or a sum that can overflow.
    `edges` then has the type of each value, by its name.

    Args:
        nodes: The ops, each after those that it reads.
        outputs: The names of the values that leave the graph.
        steps: The time steps that the network runs for each window.

    Raises:
        GraphError: An op is malformed, or one window needs too much memory.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    steps: int
    edges: dict[str, TensorType] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS:
            raise GraphError(f"A network runs from 1 to {MAX_STEPS} steps, not {self.steps}.")
        for node in self.nodes:
            self.edges.update(infer(node, self.edges, self.steps))
        if not self.outputs or not set(self.outputs) <= self.edges.keys():
            raise GraphError("A graph's outputs must be among its values.")
        self._check_size()

    def __getitem__(self, value: str) -> Node:
        """Find the op that computes a value."""
        return self._producers[value]

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} ops over {self.steps} steps>"

    @property
    def input(self) -> Input:
        return next(node for node in self.nodes if isinstance(node, Input))

    @property
    def sampler(self) -> Sampler | None:
        return next((node for node in self.nodes if isinstance(node, Sampler)), None)

    @property
    def spiking_layers(self) -> list[Node]:
        """The ops whose result is their own neurons' spikes, which a sampler's is not."""
        return [node for node in self.nodes if node.fires == node.name]

    def reads(self, node: Node) -> list[TensorType]:
        """Give the type of each of an op's sources."""
        return [self.edges[source] for source in node.sources]

    def costs(self) -> list[Cost]:
        """List the work of all ops, as the rows of an energy profile."""
        return [cost for node in self.nodes for cost in node.costs(self.reads(node), self.steps)]

    def between(self, given: Iterable[str], wanted: Iterable[str]) -> list[Node]:
        """The ops, in running order, that compute the `wanted` values from the `given` ones."""
        seen, waiting, needed = set(given), list(wanted), set[Node]()
        while waiting:
            if (name := waiting.pop()) not in seen and name in self._producers:
                seen.add(name)
                needed.add(self[name])
                waiting += self[name].sources
        return sorted(needed, key=self._positions.__getitem__)

    @cached_property
    def readers(self) -> Counter[str]:
        """How often each value is read, by ops or as an output."""
        return Counter([*self.outputs, *(name for node in self.nodes for name in node.sources)])

    @cached_property
    def after_spikes(self) -> set[str]:
        """The spikes of layers or of the input, and all that is computed from them."""
        values: set[str] = set()
        for node in self.nodes:
            if self.edges[node.name].spikes or not values.isdisjoint(node.sources):
                values.add(node.name)
        return values

    def _check_size(self) -> None:
        """Refuse too large a graph. All integer values are held at once, and float ones singly."""
        sizes = [(edge.format == "float", math.prod(edge.shape)) for edge in self.edges.values()]
        values = max(sum(size for real, size in sizes if not real), *(size for _, size in sizes))
        if values > MAX_GRAPH_VALUES:
            raise GraphError(
                f"One window needs {values:,} values, and the limit is {MAX_GRAPH_VALUES:,}. "
                "Use a smaller input_size or fewer steps."
            )

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def _producers(self) -> dict[str, Node]:
        return {value: node for node in self.nodes for value in node.values}


def infer(node: Node, edges: dict[str, TensorType], steps: int) -> dict[str, TensorType]:
    """Check an op against the known `edges`, and give the types of the values that it adds."""
    try:
        require(edges.keys().isdisjoint(node.values), "is defined twice")
        require(
            all(name in edges for name in node.sources), "reads a value that comes later or never"
        )
        count = len(node.sources)
        require(
            count if node.arity is None else count == node.arity, "has a wrong number of sources"
        )
        added = node.edges([edges[source] for source in node.sources], steps)
        require(min(added[node.name].shape) >= 1, "is empty")
        require(added[node.name].steps <= MAX_STEPS, f"has more than {MAX_STEPS} steps")
    except GraphError as error:
        raise GraphError(f"{node.name} {error}.") from None
    return added


def ancestors(
    nodes: Iterable[Node], wanted: Iterable[str], given: Iterable[str] = ()
) -> list[Node]:
    """Select the ops that are needed to compute the `wanted` values from the `given` ones."""
    known = set(given)
    missing, needed = set(wanted) - known, []
    for node in reversed(list(nodes)):
        if not missing.isdisjoint(node.values):
            needed.append(node)
            missing |= set(node.sources) - known
    return needed[::-1]

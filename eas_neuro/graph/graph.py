"""The integer network: nodes in running order, and the values that leave it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from eas_neuro.graph.edges import Edge, infer_edges
from eas_neuro.graph.nodes import Encoder, Input, Node, Sampler, SpikingConv
from eas_neuro.graph.ranges import check_ranges


@dataclass(frozen=True, eq=False)
class Graph:
    """Building one verifies it, so no backend meets a wrong shape or a sum that can overflow."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    steps: int
    edges: dict[str, Edge] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "edges", infer_edges(self.nodes, self.outputs, self.steps))
        for node in self.nodes:
            check_ranges(node, self.edges, self.steps)

    def __getitem__(self, value: str) -> Node:
        """The node that computes a value."""
        return self._producers[value]

    @property
    def input(self) -> Input:
        return next(node for node in self.nodes if isinstance(node, Input))

    @property
    def sampler(self) -> Sampler | None:
        return next((node for node in self.nodes if isinstance(node, Sampler)), None)

    @property
    def spiking_layers(self) -> list[Encoder | SpikingConv]:
        return [node for node in self.nodes if isinstance(node, Encoder | SpikingConv)]

    def between(self, given: Iterable[str], wanted: Iterable[str]) -> list[Node]:
        """The nodes, in running order, that compute the `wanted` values from the `given` ones."""
        known, missing = set(given), list(wanted)
        needed: set[Node] = set()
        while missing:
            if (value := missing.pop()) not in known:
                known.add(value)
                needed.add(self[value])
                missing += self[value].sources
        return [node for node in self.nodes if node in needed]

    @cached_property
    def _producers(self) -> dict[str, Node]:
        second_values = {n.spikes_name: n for n in self.nodes if isinstance(n, Sampler)}
        return {node.name: node for node in self.nodes} | second_values

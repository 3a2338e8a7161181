"""From the graph to populations and connections, scheduled so that every skip arrives on time.

Each connection takes a time step, so a population is one step deeper than its deepest source, and
its other sources must lag. A Conv has no delays. A lagging source therefore goes through a relay,
which all readers at that depth share, or straight through a DelaySparse that holds the weights.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import neurons
from eas_neuro.targets.loihi2.fields import check_fields
from eas_neuro.targets.loihi2.parts import (
    DELAY_MAX,
    ChipGraph,
    Connection,
    Convolution,
    Population,
    Role,
    Synapses,
)
from eas_neuro.targets.loihi2.places import placement

# A DelaySparse shares no weights between pixels. Past this many synapses for each source neuron,
# it takes more cores than the relay that it would save.
DIRECT_SYNAPSES = 32


@dataclass(frozen=True)
class _Read:
    """A layer's weights for one of the populations that its input is made of."""

    layer: op.Layer
    weights: NDArray

    @property
    def stride(self) -> int:
        return self.layer.synapses[0].stride[0]

    @property
    def bits(self) -> int:
        return self.layer.synapses[0].bits


def lower(graph: op.Graph) -> ChipGraph:
    """The chip's share of a graph. It is empty if nothing after the first spiking layer spikes."""
    lowering = _Lowering(graph)
    chip = ChipGraph(
        lowering.populations, tuple(lowering.connections), graph.steps, lowering.period
    )
    check_fields(chip)
    return chip


class _Lowering:
    def __init__(self, graph: op.Graph) -> None:
        self.graph = graph
        # The chip resets at powers of two, and a window needs at least one dead step.
        self.period = 1 << graph.steps.bit_length()
        self.populations: dict[str, Population] = {}
        self.connections: list[Connection] = []
        self.reads: dict[tuple[str, int], list[_Read]] = defaultdict(list)
        for node in graph.nodes:
            match node:
                case op.Layer() if node.synapses:
                    self.layer(node)
                case op.Pool():
                    self.spread(node, "pool", node.geometry.padding[0])
                case op.Upsample():
                    self.spread(node, "upsample", 0)
        for (source, depth), reads in sorted(self.reads.items(), key=lambda item: item[0][1]):
            self.deliver(self.populations[source], depth, reads)
        if any(connection.source == neurons.CLOCK for connection in self.connections):
            self.add(neurons.clock(self.period))

    def layer(self, node: op.Layer) -> None:
        if len(node.synapses) > 1 or not isinstance(node.neurons, op.SoftLIF):
            raise op.GraphError(f"{node.name} is not one connection into soft-reset neurons.")
        parts = self.parts(node.sources[0])
        depth = 1 + max(source.depth for source, _ in parts)
        self.add(neurons.layer(node, self.shape(node.name), depth))
        for source, first in parts:
            weights = node.synapses[0].weights[..., first : first + source.shape[2]]
            self.reads[source.name, depth - 1].append(_Read(node, weights))
        current = node.bounds(self.graph.reads(node))
        self.connections += neurons.support(node, current, depth, self.graph.steps, self.period)

    def spread(self, node: op.Node, role: Role, reach: int) -> None:
        (source, _), *others = self.parts(node.sources[0])
        if others:
            raise op.GraphError(f"{node.name} reads a sum or a concatenation.")
        target = Population(node.name, role, node.name, self.shape(node.name), source.depth + 1)
        self.repeat(source, target, reach)

    def parts(self, value: str, first: int = 0) -> list[tuple[Population, int]]:
        """The populations whose spikes add up to a value, each with its first channel in it."""
        node = self.graph[value]
        if placement(self.graph, node)[0] == "host" and value not in self.populations:
            self.add(Population(value, "input", value, self.shape(value), depth=0))
        if not isinstance(node, op.Add | op.Concat):
            return [(self.populations[value], first)]
        parts = []
        for source in node.sources:
            parts += self.parts(source, first)
            if isinstance(node, op.Concat):
                first += self.graph.edges[source].channels
        return parts

    def deliver(self, source: Population, depth: int, reads: list[_Read]) -> None:
        """Bring a population's spikes to the layers that need them as if fired at `depth`."""
        lag = depth - source.depth
        pointwise = all(read.weights.shape[1] == read.stride == 1 for read in reads)
        fan_out = sum(len(read.weights) for read in reads)
        if 0 < lag <= DELAY_MAX and pointwise and fan_out <= DIRECT_SYNAPSES:
            self.connections += [
                Synapses(source.name, r.layer.name, "weights", r.weights[:, 0, 0], 0, lag, r.bits)
                for r in reads
            ]
            return
        sender = self.relayed(source, depth).name
        self.connections += [
            Convolution(sender, r.layer.name, r.weights, r.stride, r.bits) for r in reads
        ]

    def relayed(self, source: Population, depth: int) -> Population:
        """The population that fires the source's spikes at `depth`. Ask for depths in order."""
        copies = (p for p in self.populations.values() if p.value == source.value)
        last = max(copies, key=lambda copy: copy.depth)
        while last.depth < depth:
            hop = min(depth, last.depth + DELAY_MAX + 1)
            name = f"{source.name}+{hop - source.depth}"
            last = self.repeat(last, Population(name, "relay", source.value, source.shape, hop))
        return last

    def repeat(self, source: Population, target: Population, reach: int = 0) -> Population:
        """Add a population that fires wherever a linked neuron of the source has."""
        assert target.role in ("pool", "upsample", "relay")
        ones, delay = np.ones(source.shape[2], np.int32), target.depth - source.depth - 1
        self.connections.append(
            Synapses(source.name, target.name, target.role, ones, 0, delay, bits=1, reach=reach)
        )
        return self.add(target)

    def add(self, population: Population) -> Population:
        if population.name in self.populations:
            raise op.GraphError(f"The chip graph needs the name {population.name} for itself.")
        self.populations[population.name] = population
        return population

    def shape(self, value: str) -> tuple[int, int, int]:
        edge = self.graph.edges[value]
        return edge.width, edge.height, edge.channels

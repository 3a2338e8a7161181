"""From the graph to populations and connections, scheduled so that every skip arrives on time.

Each connection takes a time step, so a population is one step deeper than its deepest source, and
its other sources must lag. The host sends a lagging input later. A Conv has no delays, so any other
source goes through a relay, which all readers at that depth share, or straight through a
DelaySparse that holds the weights.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import INPUT_SHIFT
from eas_neuro.graph.geometry import merge_groups
from eas_neuro.targets.loihi2 import neurons
from eas_neuro.targets.loihi2.devices import phases
from eas_neuro.targets.loihi2.formats import DELAY_MAX, conv_groups
from eas_neuro.targets.loihi2.parts import (
    POINTWISE,
    ChipGraph,
    ConvLink,
    Link,
    Population,
    Purpose,
    Readout,
    Role,
    Shape,
    SparseLink,
)
from eas_neuro.targets.loihi2.restating import restated
from eas_neuro.targets.loihi2.schedule import schedule

# A DelaySparse shares no weights between pixels. Past this many synapses for each source neuron,
# it takes more cores than the relay that it would save.
DIRECT_SYNAPSES = 32


class _Part(NamedTuple):
    """A population whose spikes add to some of a value's channels."""

    population: Population
    first: int

    def columns(self, weights: NDArray) -> NDArray:
        """Select this population's share of the weights that read the whole value."""
        own = weights[..., self.first : self.first + self.population.channels]
        return own if self.population.levels == 1 else np.tile(own, self.population.levels)


def lower(graph: op.Graph, watch: Iterable[str] = ()) -> ChipGraph:
    """Turn the chip's share of an integer graph into populations and connections.

    Args:
        graph: The integer graph.
        watch: Values that get a readout, besides the graph's outputs.

    Returns:
        The chip graph, which is empty if no layer reads spikes. `faults` says whether the chip can
        hold its constants.
    """
    lowering = _Lowering(restated(graph))
    readouts = lowering.readouts([*graph.outputs, *watch])
    connections, period = tuple(lowering.connections), lowering.schedule.period
    return ChipGraph(lowering.populations, connections, readouts, graph.steps, period)


class _Lowering:
    def __init__(self, graph: op.Graph) -> None:
        self.graph, self.phases = graph, phases(graph)
        nodes = [node for node in graph.nodes if self.phases[node.name] == "chip"]
        self.schedule = schedule(graph, [node for node in nodes if isinstance(node, op.Layer)])
        self.populations: dict[str, Population] = {}
        self.connections: list[Link] = []
        self.relays: dict[str, list[Population]] = defaultdict(list)
        self.reads: dict[tuple[Population, int], list[ConvLink]] = defaultdict(list)
        for node in nodes:
            match node:
                case op.Layer():
                    self.layer(node)
                case op.Pool():
                    self.pool(node)
                case op.Upsample():
                    self.total(node.name, "upsample", node.sources[0], repeat=node.factor)
        for (source, depth), reads in sorted(self.reads.items(), key=lambda item: item[0][1]):
            self.deliver(source, depth, reads)
        if any(connection.source == neurons.CLOCK for connection in self.connections):
            self.add(neurons.clock(self.schedule.period))

    def layer(self, node: op.Layer) -> None:
        pairs = zip(node.sources, node.synapses, strict=True)
        reads = [(part, synapses) for value, synapses in pairs for part in self.parts(value)]
        depth = 1 + max(part.population.depth for part, _ in reads)
        target = self.add(neurons.layer(node, self.shape(node.name), depth, self.schedule))
        for part, synapses in reads:
            source = part.population
            # Groups are kept where one population holds all of the channels, each of them once.
            if (
                source.levels == 1
                and source.channels == synapses.weights.shape[3] * synapses.groups
            ):
                groups = conv_groups(synapses.groups)
                weights = merge_groups(synapses.weights, synapses.groups, groups)
            else:
                groups, weights = 1, part.columns(synapses.ungrouped_weights)
            fields: dict[str, Any] = {
                name: getattr(synapses, name) for name in ("geometry", "bits", "exponent")
            }
            if synapses.one_to_one and len(node.synapses) > 1:
                self.link(source, target, "weights", weights[:, 0, 0], **fields)
                continue
            dense = synapses.is_matrix(self.graph.edges[str(source.value)])
            read = ConvLink("", node.name, weights, dense=dense, groups=groups, **fields)
            self.reads[source, depth - 1].append(read)
        self.connections += neurons.support(node, target, self.schedule)

    def pool(self, node: op.Pool) -> None:
        (value,) = node.sources
        if node.mode != "max" or self.graph.edges[value].peak == 1:
            self.total(node.name, "pool", value, geometry=node.geometry)
            return
        # The greatest sum is over a level wherever any of them is.
        source = self.populations.get(value) or self.total(value, "pool", value)
        shape, depth = self.shape(node.name, source.levels), source.depth + 1
        target = self.add(Population(node.name, "pool", node.name, shape, depth, 1, source.levels))
        self.link(source, target, "pool", np.ones(shape[2]), bits=1, geometry=node.geometry)

    def total(self, name: str, role: Role, value: str, **links: Any) -> Population:
        """Add a population that sums the linked pixels of a value, for pooling or upsampling."""
        assert role in ("pool", "upsample")
        parts, edge = self.parts(value), self.graph.edges[name]
        target = Population(
            name,
            role,
            name,
            self.shape(name, edge.peak),
            1 + max(part.population.depth for part in parts),
            levels=edge.peak,
            bias_mant=-np.arange(edge.peak).repeat(edge.channels),
            bias_exp=np.array([INPUT_SHIFT]),
        )
        every_level = np.tile(np.eye(edge.channels, dtype=np.int8), (edge.peak, 1))
        for part in parts:
            self.link(part.population, target, role, part.columns(every_level), bits=1, **links)
        return self.add(target)

    def parts(self, value: str, first: int = 0) -> list[_Part]:
        node, edge = self.graph[value], self.graph.edges[value]
        if self.phases[value] == "before":
            return [
                _Part(Population(value, "input", value, self.shape(value), 0, edge.peak), first)
            ]
        if not isinstance(node, op.Add | op.Concat):
            return [_Part(self.populations[value], first)]
        parts = []
        for source in node.sources:
            parts += self.parts(source, first)
            if isinstance(node, op.Concat):
                first += self.graph.edges[source].channels
        return parts

    def deliver(self, source: Population, depth: int, reads: list[ConvLink]) -> None:
        """Bring a population's spikes to the layers that need them as if fired at `depth`."""
        lags = source.role != "input" and 0 < depth - source.depth <= DELAY_MAX
        pointwise = all(read.geometry == POINTWISE and read.groups == 1 for read in reads)
        direct = lags and pointwise and sum(len(r.weights) for r in reads) <= DIRECT_SYNAPSES
        for read in reads:
            if direct:
                target, weights = self.populations[read.target], read.weights[:, 0, 0]
                self.link(
                    source, target, "weights", weights, bits=read.bits, exponent=read.exponent
                )
            else:
                self.connections.append(replace(read, source=self.fired_at(source, depth).name))

    def link(
        self,
        source: Population,
        target: Population,
        purpose: Purpose,
        weights: NDArray,
        **fields: Any,
    ) -> None:
        """Add sparse synapses, with the delay that brings the source's spikes on time."""
        longest = 0 if source.role == "input" else DELAY_MAX
        source = self.fired_at(source, max(source.depth, target.depth - 1 - longest))
        square = weights.shape == (len(weights),) * 2
        if square and np.count_nonzero(weights) == np.count_nonzero(weights.diagonal()):
            weights = weights.diagonal()
        delay, weights = target.depth - 1 - source.depth, weights.astype(np.int16)
        self.connections.append(
            SparseLink(source.name, target.name, purpose, weights, delay=delay, **fields)
        )

    def fired_at(self, source: Population, depth: int) -> Population:
        """Find or add the population that fires the source's spikes at `depth`."""
        if source.role == "input":
            name = f"{source.name}+{depth}" if depth else source.name
            return self.populations.get(name) or self.add(replace(source, name=name, depth=depth))
        earlier = (p for p in (source, *self.relays[source.name]) if p.depth <= depth)
        last = max(earlier, key=lambda copy: copy.depth)
        while last.depth < depth:
            hop = min(depth, last.depth + DELAY_MAX + 1)
            name = f"{source.name}+{hop - source.depth}"
            relay = Population(name, "relay", source.value, source.shape, hop, 1, source.levels)
            self.link(last, relay, "relay", np.ones(source.shape[2]), bits=1)
            self.relays[source.name].append(last := self.add(relay))
        return last

    def readouts(self, values: list[str]) -> tuple[Readout, ...]:
        """Add these values' readouts. Spikes that are only counted are read once per window."""
        asked: dict[str, set[str]] = defaultdict(set)
        for value in dict.fromkeys(values):
            self.trace(value, asked)
        readouts = []
        for name, wanted in asked.items():
            population = layer = self.populations[name]
            if layer.role == "layer":
                population = self.add(neurons.counter(layer, self.schedule))
                self.link(layer, population, "readout", np.ones(layer.shape[2]), bits=1)
            value = name if name in wanted or len(wanted) > 1 else min(wanted)
            readouts.append(Readout(value, population, every_step=value == name))
        return tuple(readouts)

    def trace(self, value: str, asked: dict[str, set[str]]) -> None:
        """Note what the host must read from each layer to compute a value."""

        def is_layer(name: str) -> bool:
            return self.phases[name] == "chip" and isinstance(self.graph[name], op.Layer)

        node = self.graph[value]
        if is_layer(value):
            asked[value].add(value)
        elif isinstance(node, op.TimeSum) and is_layer(node.sources[0]):
            asked[node.sources[0]].add(value)
        elif self.phases[value] != "before":
            for source in node.sources:
                self.trace(source, asked)

    def add(self, population: Population) -> Population:
        if population.name in self.populations:
            raise op.GraphError(f"The chip graph needs the name {population.name} for itself.")
        self.populations[population.name] = population
        return population

    def shape(self, value: str, levels: int = 1) -> Shape:
        edge = self.graph.edges[value]
        return edge.width, edge.height, levels * edge.channels

"""Counting a window's spikes, and the synapses that they reach.

Rows of a value differ only in which taps of its readers they reach: at the borders, and by parity
under a stride. So do columns. One pass sums the value by kind of row, kind of column and channel,
and each reader's counts are then a small dot product.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.graph import FanOut
from eas_neuro.jit import compiled


@dataclass
class Traffic:
    """What one reader received in one window."""

    # Each input's value times the synapses that it reaches.
    additions: float = 0
    # Pairs of an input and a weight that are both non-zero.
    effective: float = 0
    # Whether any input was a sum of several spikes.
    graded: bool = False


@dataclass(frozen=True)
class Activity:
    """One window's spike counts, by value, and the traffic that each reader received."""

    spikes: dict[str, float]
    traffic: dict[FanOut, Traffic]


class Meter:
    """Measures the traffic into each of `readers`, and the spikes in the values named `counted`.

    A reader is a layer that adds a weight for each spike. `watch` names the values that
    `measure` needs from a backend.
    """

    def __init__(self, graph: op.Graph, readers: Iterable[FanOut], counted: Iterable[str]) -> None:
        self._counted = {name: (name, graph.edges[name].steps) for name in counted}
        served: dict[tuple[str, int], list[tuple[FanOut, int]]] = defaultdict(list)
        served.update({key: [] for key in self._counted.values()})
        for reader in readers:
            first_channel = 0
            for part in _parts(graph, reader.value):
                served[part, reader.steps].append((reader, first_channel))
                first_channel += graph.edges[part].channels
        self._probes = {key: _Probe(graph.edges[key[0]], uses) for key, uses in served.items()}
        self.watch = tuple(dict.fromkeys(name for name, _ in served))

    def measure(self, values: Mapping[str, NDArray]) -> Activity:
        """Count one window, given the values named in `watch`."""
        traffic: dict[FanOut, Traffic] = defaultdict(Traffic)
        totals = {
            (name, steps): probe.measure(values[name][:steps], traffic)
            for (name, steps), probe in self._probes.items()
        }
        return Activity({name: totals[key] for name, key in self._counted.items()}, traffic)


def _parts(graph: op.Graph, value: str) -> Iterator[str]:
    """The values that a concatenation is made of, so that no backend has to build it."""
    if isinstance(graph[value], op.Concat):
        for source in graph[value].sources:
            yield from _parts(graph, source)
    else:
        yield value


def _targets(reader: FanOut) -> NDArray:
    """For each tap and input channel, all the synapses and the non-zero ones, as two planes."""
    shape = reader.shape
    per_group = shape.out_channels // shape.groups
    targets = np.full((2, *shape.geometry.kernel, shape.in_channels), per_group)
    if reader.weights is not None:
        groups = np.split(reader.weights, shape.groups)
        targets[1] = np.concatenate([np.count_nonzero(each, 0) for each in groups], -1)
    return targets


class _Probe:
    """Measures one value for all its readers.

    Each of `uses` is a reader, and the first of the reader's input channels that this value fills.
    Plane 0 of its tables is for values, and plane 1 for whether they are non-zero.
    """

    def __init__(self, edge: op.TensorType, uses: list[tuple[FanOut, int]]) -> None:
        self.readers = [reader for reader, _ in uses]
        rows, self.row_kinds = self._kinds(0, edge.height)
        columns, self.column_kinds = self._kinds(1, edge.width)
        # For plain spikes, the two planes would be the same.
        planes = 2 if edge.peak > 1 else 1
        self.by_row = np.empty((planes, len(rows), edge.width * edge.channels), np.uint32)
        self.by_kind = np.empty((planes, len(rows), len(columns), edge.channels))
        # The last table is all ones, and so gives the value's own totals.
        tables = np.ones((len(uses) + 1, 2, *self.by_kind.shape[1:]))
        for table, (reader, first) in zip(tables, uses, strict=False):
            geometry = reader.shape.geometry
            targets = _targets(reader)[..., first : first + edge.channels]
            down, across = (
                geometry.taps(0, edge.height)[rows],
                geometry.taps(1, edge.width)[columns],
            )
            table[:] = reader.repeats * np.einsum(
                "ri,cj,nijk->nrck", down * 1, across * 1, targets, optimize=True
            )
        self.tables = tables.reshape(len(tables), 2, -1)
        self.reached = np.empty((len(tables), 2))

    def _kinds(self, axis: int, side: int) -> tuple[NDArray, NDArray]:
        """One position of each kind, and the kind of each position."""
        taps = np.hstack(
            [np.ones((side, 1), bool), *(r.shape.geometry.taps(axis, side) for r in self.readers)]
        )
        patterns = taps.view(f"V{taps.shape[1]}").ravel()
        return np.unique(patterns, return_index=True, return_inverse=True)[1:]

    def measure(self, x: NDArray, traffic: Mapping[FanOut, Traffic]) -> float:
        """Add to each reader's traffic, and give the value's sum."""
        lines = x.reshape(-1, self.by_row.shape[2])
        scratch = self.by_row, self.by_kind, self.reached
        _tally(lines, self.row_kinds, self.column_kinds, self.tables, *scratch)
        *by_reader, (total, non_zero) = self.reached.tolist()
        for reader, (additions, effective) in zip(self.readers, by_reader, strict=True):
            received = traffic[reader]
            received.additions += additions
            received.effective += effective
            received.graded |= total > non_zero
        return total


@partial(compiled, fastmath=True)
def _tally(
    lines: NDArray,
    row_kinds: NDArray,
    column_kinds: NDArray,
    tables: NDArray,
    by_row: NDArray,
    by_kind: NDArray,
    reached: NDArray,
) -> None:
    """Sum a value by kind of position, and multiply by each reader's table, into `reached`.

    The sums are whole numbers below 2**53, so their order cannot change them.
    """
    planes, kinds_of_row, _, channels = by_kind.shape
    # Adding whole rows keeps the vectors full, however few the channels.
    by_row.fill(0)
    for index in range(len(lines)):
        line, kind = lines[index], row_kinds[index % len(row_kinds)]
        sums, active = by_row[0, kind], by_row[-1, kind]
        for at in range(len(line)):
            sums[at] += line[at]
        if planes == 2:
            for at in range(len(line)):
                active[at] += line[at] != 0

    by_kind.fill(0)
    for plane in range(planes):
        for kind in range(kinds_of_row):
            for column in range(len(column_kinds)):
                pixel = by_row[plane, kind][column * channels :]
                totals = by_kind[plane, kind, column_kinds[column]]
                for channel in range(channels):
                    totals[channel] += pixel[channel]

    for plane in range(2):
        totals = by_kind[plane % planes].ravel()
        for reader in range(len(tables)):
            table, product = tables[reader, plane], 0.0
            for at in range(len(totals)):
                product += table[at] * totals[at]
            reached[reader, plane] = product

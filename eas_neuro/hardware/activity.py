"""Counting a window's spikes, and the synapses that they reach.

Rows of a value differ only in which taps of its readers they reach: at the borders, and by parity
under a stride. So do columns. One pass sums the value by kind of row, kind of column and channel,
and each reader's counts are then a small dot product.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.hardware.workload import Reader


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
    spikes: dict[str, float]
    traffic: dict[Reader, Traffic]


class Meter:
    """Measures the `readers`, and counts the spikes in the values named in `counted`."""

    def __init__(self, graph: op.Graph, readers: Iterable[Reader], counted: Iterable[str]) -> None:
        self._counted = {name: (name, graph.edges[name].steps) for name in counted}
        served: dict[tuple[str, int], list[tuple[Reader, int]]] = defaultdict(list)
        served.update({key: [] for key in self._counted.values()})
        for reader in readers:
            first_channel = 0
            for part in _parts(graph, reader.value):
                served[part, reader.steps].append((reader, first_channel))
                first_channel += graph.edges[part].channels
        self._probes = {key: _Probe(graph.edges[key[0]], uses) for key, uses in served.items()}
        self.watch = tuple(dict.fromkeys(name for name, _ in served))

    def measure(self, values: Mapping[str, NDArray]) -> Activity:
        traffic: dict[Reader, Traffic] = defaultdict(Traffic)
        totals = {
            (name, steps): probe.measure(values[name][:steps], traffic)
            for (name, steps), probe in self._probes.items()
        }
        return Activity({name: totals[key] for name, key in self._counted.items()}, traffic)


def _parts(graph: op.Graph, value: str) -> Iterator[str]:
    """A concatenation is read from its sources, so that no backend has to build it."""
    if isinstance(graph[value], op.Concat):
        for source in graph[value].sources:
            yield from _parts(graph, source)
    else:
        yield value


class _Probe:
    """One value, and the readers that take its channels from a given place among theirs."""

    def __init__(self, edge: op.Edge, uses: list[tuple[Reader, int]]) -> None:
        self.readers = [reader for reader, _ in uses]
        self.sums_spikes = edge.peak > 1
        rows, self.row_kinds = self._kinds(edge.height)
        columns, self.column_kinds = self._kinds(edge.width)
        self.fan_out = np.zeros((len(uses), 2, len(rows), len(columns), edge.channels))
        for fan_out, (reader, first) in zip(self.fan_out, uses, strict=True):
            shape = reader.convolution
            targets = np.full((2, shape.kernel, shape.kernel, edge.channels), shape.out_channels)
            if reader.weights is not None:
                targets[1] = np.count_nonzero(reader.weights[..., first:][..., : edge.channels], 0)
            down, across = shape.taps(edge.height)[rows], shape.taps(edge.width)[columns]
            fan_out[:] = np.einsum("ri,cj,nijk->nrck", down, across, targets)

    def _kinds(self, side: int) -> tuple[NDArray, NDArray]:
        """One position of each kind, and the kind of each position."""
        taps = np.hstack([np.zeros((side, 1)), *(r.convolution.taps(side) for r in self.readers)])
        _, examples, kinds = np.unique(taps, axis=0, return_index=True, return_inverse=True)
        return examples, kinds.ravel()

    def measure(self, x: NDArray, traffic: Mapping[Reader, Traffic]) -> float:
        """Add to each reader's traffic, and give the value's sum."""
        lines = np.ascontiguousarray(x, np.uint8).reshape(
            len(x), x.shape[1], x.shape[2] * x.shape[3]
        )
        total, non_zero, reached = _tally(
            lines, self.row_kinds, self.column_kinds, self.fan_out, self.sums_spikes
        )
        for reader, (additions, effective) in zip(self.readers, reached.tolist(), strict=True):
            received = traffic[reader]
            received.additions += additions
            received.effective += effective
            received.graded |= total > non_zero
        return total


@njit(nogil=True, cache=True, fastmath=True)
def _tally(
    lines: NDArray, row_kinds: NDArray, column_kinds: NDArray, fan_out: NDArray, sums_spikes: bool
) -> tuple[float, float, NDArray]:
    """Plane 0 sums values, and plane 1 counts non-zero ones. For plain spikes they agree."""
    readers, _, row_count, column_count, channels = fan_out.shape
    planes = 2 if sums_spikes else 1
    # Adding whole rows keeps the vectors full, however few the channels.
    by_row = np.zeros((planes, row_count, lines.shape[2]), np.uint32)
    for step in range(lines.shape[0]):
        for row, kind in enumerate(row_kinds):
            line, sums, active = lines[step, row], by_row[0, kind], by_row[-1, kind]
            for at in range(len(line)):
                sums[at] += line[at]
            if sums_spikes:
                for at in range(len(line)):
                    active[at] += line[at] != 0

    by_kind = np.zeros((planes, row_count, column_count, channels))
    for plane, row in np.ndindex(planes, row_count):
        for column, kind in enumerate(column_kinds):
            pixel, totals = by_row[plane, row, column * channels :], by_kind[plane, row, kind]
            for channel in range(channels):
                totals[channel] += pixel[channel]

    reached = np.empty((readers, 2))
    for reader, plane in np.ndindex(readers, 2):
        reached[reader, plane] = (fan_out[reader, plane] * by_kind[plane % planes]).sum()
    return by_kind[0].sum(), by_kind[-1].sum(), reached

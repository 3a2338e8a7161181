"""Planning how to verify every layer on a board, where reading a layer takes cores of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from eas_neuro.graph import Graph, Layer
from eas_neuro.targets.loihi2 import phases
from eas_neuro.targets.loihi2.fit import fit


class Load(NamedTuple):
    """A graph to put on the board, and the values to take from it."""

    graph: Graph
    values: list[str]


def plan_loads(graph: Graph, values: Sequence[str]) -> list[Load]:
    """Cut the graph short after each few layers, so that their readouts take the freed cores.

    The last load is the whole graph, and none needs more chips. Pools, and any layer whose readout
    finds no room, are in no load: a fault in one shows in what reads it.
    """
    chips, phase = fit(graph).chips, phases(graph)
    layers = [name for name in values if phase[name] == "chip" and isinstance(graph[name], Layer)]
    others = [name for name in values if phase[name] == "before" or name in graph.outputs]

    def as_far_as(wanted: list[str]) -> Load | None:
        part = Graph(tuple(graph.between((), wanted)), tuple(wanted), graph.steps)
        needs = fit(part)
        return Load(part, wanted) if needs.chips <= chips and not needs.problems else None

    loads: list[Load] = []
    for name in layers:
        if name in others:
            continue
        if loads and (longer := as_far_as([*loads[-1].values, name])):
            loads[-1] = longer
        elif alone := as_far_as([name]):
            loads.append(alone)
    return [*loads, Load(graph, others)]

"""Choosing a graph's values by name or by shell pattern."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from eas_neuro.errors import unknown
from eas_neuro.graph import Graph, Neuron


def select(
    graph: Graph, patterns: str | Iterable[str], among: Iterable[str] = ()
) -> tuple[str, ...]:
    """Find the values of a graph that match the user's names or shell patterns.

    A name may leave out its leading modules. A pattern prefers the spikes of neurons.
    """
    currents = {name for node in graph.nodes if isinstance(node, Neuron) for name in node.sources}
    values = [name for name in graph.edges if name not in currents]
    values = list(among) or values
    spikes = [node.fires for node in graph.nodes if node.fires]
    chosen: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        candidates = (
            [name for name in names if fnmatchcase(name, whole)]
            for whole in (pattern, f"*.{pattern}")
            for names in (spikes, values)
        )
        if not (found := [pattern] if pattern in values else next(filter(None, candidates), [])):
            raise unknown("layer", pattern, values)
        chosen += found
    return tuple(dict.fromkeys(chosen))

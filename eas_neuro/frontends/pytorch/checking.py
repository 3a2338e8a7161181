"""Checking a float graph against what its module computed.

Rounding can tip a potential that ties with its threshold, and one spike then changes all that
follows. So each layer is given the module's own spikes, and ties are told from faults.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.graph.interpreter import Interpreter

# A potential this near its threshold is a tie, and real numbers this near each other agree.
TOLERANCE = 1e-3
# A tie in the sampler spreads to the pixels around it, so this share of its readings may differ.
_SAMPLER_SHARE = 0.01

Values = Mapping[str, NDArray]


def check(
    graph: op.Graph, given: Values, currents: Values, spikes: Values, outputs: Sequence[NDArray]
) -> None:
    """`given` has the input, and what each sampler and spiking layer passed on, as [T, C, H, W].

    `currents` and `spikes` are by layer. `outputs` have their source's axes, for one window.
    """
    nodes = tuple(new for node in graph.nodes for new in _forced(graph, node, given))
    neurons = [node for node in graph.nodes if isinstance(node, op.Neuron)]
    wanted = [node.name for node in nodes if node.name not in graph.edges]
    wanted += [*graph.outputs, *(node.sources[0] for node in neurons)]
    values = Interpreter(op.Graph(nodes, graph.outputs, graph.steps), dict.fromkeys(wanted))(given)

    def computed(name: str) -> NDArray:
        return values[name].transpose(0, 3, 1, 2)

    if sampler := graph.sampler:
        found, slices = computed(f"{sampler.name}/own"), given[sampler.name]
        differ = _differing(found, slices)
        if differ.sum() > _SAMPLER_SHARE * np.count_nonzero(slices):
            raise _mismatch(f"the slices of {sampler.name}", differ)
    for node in neurons:
        if (differ := _differing(computed(node.sources[0]), currents[node.name])).any():
            raise _mismatch(f"the currents into {node.name}", differ)
        if node.fires:
            eager, late = (computed(f"{node.name}/{side}") for side in (-1, 1))
            untied = np.logical_and.accumulate(eager == late)
            if (differ := untied & (eager != spikes[node.name])).any():
                raise _mismatch(f"the spikes of {node.name}", differ)
    for name, expected in zip(graph.outputs, outputs, strict=True):
        if (differ := _differing(graph.edges[name].to_source(values[name][None]), expected)).any():
            raise _mismatch(f"the output {name}", differ)


def _forced(graph: op.Graph, node: op.Node, given: Values) -> Iterator[op.Node]:
    """An op whose result is given becomes an input. Beside it, it runs under other names."""
    if isinstance(node, op.Input) or node.name not in given:
        yield node
        return
    yield op.Input(node.name, node.stage, (), graph.edges[node.name])
    if not isinstance(node, op.LIF):
        yield replace(node, name=f"{node.name}/own")
        return
    for side in (-1, 1):
        threshold = node.threshold * (1 + side * TOLERANCE)
        yield replace(node, name=f"{node.name}/{side}", threshold=threshold)


def _differing(found: NDArray, expected: NDArray) -> NDArray:
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(sizes[:: len(sizes) // 10_000 + 1]) if len(sizes) else 0
    return ~np.isclose(found, expected, TOLERANCE, TOLERANCE * typical + 1e-6)


def _mismatch(what: str, differ: NDArray) -> op.GraphError:
    return op.GraphError(
        f"The converted network does not compute what the module does: {differ.sum():,} of "
        f"{differ.size:,} entries differ in {what}. The module does something there that a "
        "recorded pass does not show, such as compiled code, chance, or a changed equation."
    )

"""Checks a float graph against what its module computed.

Rounding can tip a potential that ties with its threshold, and one spike then changes all that
follows. So each layer is given the module's own spikes, and ties are told from faults.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.graph.interpreter import Interpreter, PiecewiseInterpreter

# A potential this near its threshold is a tie, and real numbers this near each other agree.
TOLERANCE = 1e-3
# A tie in the sampler spreads to the pixels around it, so this share of its readings may differ.
_SAMPLER_SHARE = 0.01

Values = Mapping[str, NDArray]


def check(
    graph: op.Graph, given: Values, currents: Values, spikes: Values, outputs: Sequence[NDArray]
) -> None:
    """Run the graph on one window, and compare every layer and every output with the module's.

    Args:
        graph: The float graph.
        given: The input, and what each sampler and spiking layer passed on, as [T, C, H, W].
        currents: What each layer of neurons read.
        spikes: What each spiking layer fired.
        outputs: What the module returned for that window.

    Raises:
        GraphError: They differ. The message names the first place.
    """
    nodes = tuple(new for node in graph.nodes for new in _forced(graph, node, given))
    given = {**given, **{f"{name}/fired": x for name, x in spikes.items()}}
    neurons = [node for node in graph.nodes if isinstance(node, op.Neuron)]
    wanted = [x.name for x in nodes if x.name not in graph.edges and not isinstance(x, op.Input)]
    wanted += [*graph.outputs, *(node.sources[0] for node in neurons)]
    values = PiecewiseInterpreter(op.Graph(nodes, graph.outputs, graph.steps), wanted)(given)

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
            if (differ := _beyond_ties(eager, late, spikes[node.name])).any():
                raise _mismatch(f"the spikes of {node.name}", differ)
    if len(outputs) != len(graph.outputs):
        raise _mismatch("the list of outputs", np.ones(len(outputs), bool))
    for name, expected in zip(graph.outputs, outputs, strict=True):
        found = graph.edges[name].to_source(values[name][None])
        if found.size != expected.size:
            raise _mismatch(f"the shape of the output {name}", np.ones(expected.shape, bool))
        if (differ := _differing(found.ravel(), expected.ravel())).any():
            raise _mismatch(f"the output {name}", differ)


def wrong_spikes(layer: op.LIF, currents: NDArray, spikes: NDArray) -> NDArray:
    """Mark the spikes of [steps, neurons] that the layer would not give for these currents."""
    steps, count = currents.shape
    start = op.Input("currents", "", (), op.TensorType(steps, 1, 1, count))
    sides = tuple(_either_side(replace(layer, name="spikes", sources=(start.name,))))
    graph = op.Graph((start, *sides), tuple(x.name for x in sides), steps)
    eager, late = Interpreter(graph)({start.name: currents[..., None, None]}).values()
    return _beyond_ties(eager[:, 0, 0], late[:, 0, 0], spikes)


def as_steps(x: Any, edge: op.TensorType) -> NDArray:
    """Copy a tensor of one window of a value, as float32 [steps, C, H, W]."""
    return np.array(x.numpy(), np.float32, order="C").reshape(
        -1, edge.channels, edge.height, edge.width
    )


def _beyond_ties(eager: NDArray, late: NDArray, spikes: NDArray) -> NDArray:
    """Mark the wrong spikes of each neuron, up to the step at which it first ties."""
    return np.logical_and.accumulate(eager == late) & (eager != spikes)


def _forced(graph: op.Graph, node: op.Node, given: Values) -> Iterator[op.Node]:
    """Turn an op whose result is given into an input. Beside it, it runs under other names."""
    if isinstance(node, op.Potential):  # It resets where the layer fired, whatever that passed on.
        node = replace(node, sources=(node.sources[0], f"{node.sources[1]}/fired"))
    if isinstance(node, op.Input) or node.name not in given:
        yield node
        return
    yield op.Input(node.name, node.stage, (), graph.edges[node.name])
    if not isinstance(node, op.LIF):
        yield replace(node, name=f"{node.name}/own")
        return
    yield op.Input(f"{node.name}/fired", node.stage, (), graph.edges[node.name])
    yield from _either_side(node)


def _either_side(node: op.LIF) -> Iterator[op.LIF]:
    """Yield the layer with a slightly lower threshold, and then with a slightly higher one."""
    for side in (-1, 1):
        threshold = node.threshold * (1 + side * TOLERANCE)
        yield replace(node, name=f"{node.name}/{side}", threshold=threshold)


def _differing(found: NDArray, expected: NDArray) -> NDArray:
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(sizes[:: len(sizes) // 10_000 + 1]) if len(sizes) else 0
    return ~np.isclose(found, expected, TOLERANCE, TOLERANCE * typical + 1e-6, equal_nan=True)


def _mismatch(what: str, differ: NDArray) -> op.GraphError:
    return op.GraphError(
        f"The converted network does not compute what the module does: {differ.sum():,} of "
        f"{differ.size:,} entries differ in {what}. The module does something there that the "
        "conversion does not see, such as a hook, compiled code, chance, or a changed equation."
    )

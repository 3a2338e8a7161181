"""The pass that keeps constant channels from setting a layer's scale.

Batch norm gives a channel of zero variance a huge gain, and training can leave a huge bias on a
channel that always or never fires. Neither changes a spike, but either would leave the layer's
other weights only a few of their 256 levels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import build_up
from eas_neuro.compiler.connecting import connections, reads_spikes
from eas_neuro.compiler.linear import regrouped

# An input's weights are outliers at this many times those of every input that varies.
_OUTLIER = 8
# The mean counts of the random windows on which an input must stay constant.
_PROBE_RATES = (0.01, 0.05, 0.3, 1.5) * 3
# A bias this many times a weight is as much of a burden on the scale.
_BIAS_ROOM = 4
_SAFELY_ABOVE = 1.25


def settle_constant_channels(graph: op.Graph) -> op.Graph:
    """Shrink the outsized weights and biases of a prepared graph's constant channels."""
    layers = [node for node in graph.nodes if reads_spikes(graph, node)]
    sources = {source for node in layers for source, _ in connections(graph, node)}
    constants = cache(lambda: _probe(graph, sources))
    changed: dict[str, op.Node] = {}
    for node in layers:
        assert isinstance(node, op.Neuron)
        names, original = zip(*connections(graph, node), strict=True)
        inputs = [graph.edges[name] for name in names]
        convs = list(_clip_constant_inputs(original, names, inputs, constants))
        if isinstance(node, op.LIF):
            convs, changed[node.name] = _replace_constant_outputs(node, convs, inputs, graph.steps)
        for name, old, new in zip(node.sources, original, convs, strict=True):
            if new is not old:
                changed[name] = replace(graph[name], connection=new)  # type: ignore[call-arg]
    nodes = tuple(changed.get(node.name, node) for node in graph.nodes)
    return graph if nodes == graph.nodes else op.Graph(nodes, graph.outputs, graph.steps)


def _clip_constant_inputs(
    convs: Sequence[op.FloatConv],
    names: Sequence[str],
    inputs: Sequence[op.TensorType],
    constants: Callable[[], dict[str, NDArray]],
) -> Iterator[op.FloatConv]:
    """Clip the outlying weights on constant inputs, and give the bias what they lose."""
    sizes = [_input_sizes(conv) * x.unit for conv, x in zip(convs, inputs, strict=True)]
    # Probing runs the network, so it waits for a gap that leaves a tenth of the inputs below it.
    ordered = np.sort((every := np.concatenate(sizes))[every > 0])
    ordered = ordered[len(ordered) // 10 :]
    if not (ordered[1:] > _OUTLIER / 2 * ordered[:-1]).any():
        yield from convs
        return
    levels = [constants()[name] for name in names]
    limit = every[np.isnan(np.concatenate(levels))].max(initial=0)
    for conv, x, size, level in zip(convs, inputs, sizes, levels, strict=True):
        # At a padded edge, only a constant of zero is the same for every pixel.
        steady = level == 0 if any(conv.padding) else ~np.isnan(level)
        if not (limit and (steady & (size > _OUTLIER * limit)).any()):
            yield conv
            continue
        # The bias takes over all of an input that is always on, which saves rounding its weights.
        weights, most = conv.ungrouped_weights, limit / x.unit * (level == 0)
        clipped = np.where(steady & (size > limit), weights.clip(-most, most), weights)
        bias = conv.bias + (weights - clipped).sum((1, 2), np.float64) @ np.nan_to_num(level)
        yield regrouped(replace(conv, weights=clipped, bias=bias, groups=1), conv.groups)


def _input_sizes(conv: op.FloatConv) -> NDArray:
    """The largest weight on each input channel."""
    largest = np.abs(conv.weights).max((1, 2))
    return largest.reshape(conv.groups, -1, largest.shape[1]).max(1).ravel()


def _probe(graph: op.Graph, values: set[str]) -> dict[str, NDArray]:
    """What each channel of these values always is on random windows, or NaN if it varies."""
    from eas_neuro.graph.interpreter import PiecewiseInterpreter  # ONNX is slow to import.

    network, rng = PiecewiseInterpreter(graph, values), np.random.default_rng(0)
    levels: dict[str, NDArray] = {}
    for rate in _PROBE_RATES:
        starts = (node for node in graph.nodes if isinstance(node, op.Input))
        windows = {node.name: rng.poisson(rate, node.shape).astype(np.float32) for node in starts}
        for name, x in network(windows).items():
            level = levels.get(name, x[0, 0, 0])
            levels[name] = np.where((x == level).all((0, 1, 2)), level, np.nan)
    return levels


def _replace_constant_outputs(
    node: op.LIF, convs: list[op.FloatConv], inputs: Sequence[op.TensorType], steps: int
) -> tuple[list[op.FloatConv], op.LIF]:
    """Give a small bias, and no weights, to outsized channels that provably ignore their input."""
    parts = [(conv.weights, x.peak * x.unit) for conv, x in zip(convs, inputs, strict=True)]
    bias = np.sum([conv.bias for conv in convs], 0, np.float64)
    direct = np.zeros_like(bias) if node.membrane_bias is None else node.membrane_bias
    most = bias + sum(w.clip(min=0).sum((1, 2, 3)) * peak for w, peak in parts)
    least = bias + sum(w.clip(max=0).sum((1, 2, 3)) * peak for w, peak in parts)
    highest = most.clip(min=0) * build_up(steps, node.decay, node.current_decay)
    never = highest + direct.clip(min=0) * build_up(steps, node.decay) < node.threshold
    # A delayed reset takes a threshold from the very step that must fire again.
    needed = node.threshold * (2 if node.reset == "delayed" else 1)
    always = (least >= 0) & (least + direct > needed)
    weights = (np.abs(w).max((1, 2, 3)) for w, _ in parts)
    size = np.max([*weights, np.abs(bias) / _BIAS_ROOM, np.abs(direct) / _BIAS_ROOM], 0)
    constant = never | always
    outsized = constant & (size > 2 * size[~constant].max(initial=0))
    if constant.all() or not outsized.any():
        return convs, node
    settled = [
        replace(
            conv,
            weights=conv.weights * ~outsized[:, None, None, None],
            bias=np.where(outsized, _SAFELY_ABOVE * needed * always * (index == 0), conv.bias),
        )
        for index, conv in enumerate(convs)
    ]
    if node.membrane_bias is not None:
        node = replace(node, membrane_bias=direct * ~outsized)
    return settled, node

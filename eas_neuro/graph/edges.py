"""The shape and range of every value, and the check that nodes fit together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eas_neuro.arithmetic import REAL_MAX
from eas_neuro.errors import UserError
from eas_neuro.graph import nodes as op
from eas_neuro.limits import MAX_GRAPH_VALUES, MAX_STEPS

SPIKE_SUM_MAX = 255


class GraphError(UserError):
    """A graph that no backend could run exactly."""


@dataclass(frozen=True)
class Edge:
    """Real numbers, or else whole numbers of spikes from 0 to `peak`."""

    steps: int
    height: int
    width: int
    channels: int
    real: bool
    peak: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.steps, self.height, self.width, self.channels

    @property
    def size(self) -> int:
        """Entries in one step. For a layer of neurons, their number."""
        return self.height * self.width * self.channels

    @property
    def dtype(self) -> type[np.integer]:
        return np.int16 if self.real else np.uint8


def require(condition: object, node: op.Node, fault: str) -> None:
    if not condition:
        raise GraphError(f"{node.name} {fault}.")


def infer_edges(nodes: Sequence[op.Node], outputs: Sequence[str], steps: int) -> dict[str, Edge]:
    if not 1 <= steps <= MAX_STEPS or sum(isinstance(node, op.Input) for node in nodes) != 1:
        raise GraphError(f"A graph needs one input, and from 1 to {MAX_STEPS} steps.")
    edges: dict[str, Edge] = {}
    for node in nodes:
        require(node.name not in edges, node, "is defined twice")
        require(set(node.sources) <= edges.keys(), node, "reads a value that comes later or never")
        edge = _output(node, [edges[source] for source in node.sources], steps)
        require(min(edge.shape) >= 1, node, "is empty")
        require(edge.real or edge.peak <= SPIKE_SUM_MAX, node, f"can pass {SPIKE_SUM_MAX} spikes")
        edges[node.name] = edge
        if isinstance(node, op.Sampler):
            bins = edges[node.sources[0]].steps
            edges[node.spikes_name] = replace(edge, steps=bins, real=False, peak=1)
    if not outputs or not set(outputs) <= edges.keys():
        raise GraphError("A graph's outputs must be among its values.")
    if (values := sum(math.prod(edge.shape) for edge in edges.values())) > MAX_GRAPH_VALUES:
        raise GraphError(
            f"One window needs {values:,} values, and the limit is {MAX_GRAPH_VALUES:,}. "
            "Use a smaller input_size or fewer steps."
        )
    return edges


def _output(node: op.Node, inputs: list[Edge], steps: int) -> Edge:
    if isinstance(node, op.Input):
        require(not inputs and node.bins <= MAX_STEPS, node, "has a source or too many bins")
        return Edge(node.bins, node.height, node.width, node.channels, True, REAL_MAX)
    joins = isinstance(node, op.Add | op.Concat)
    require(len(inputs) >= 2 if joins else len(inputs) == 1, node, "has a wrong number of sources")
    x = inputs[0]
    if isinstance(node, op.BinSum | op.Sampler | op.RealConv | op.Encoder):
        require(x.real, node, "must read real numbers")
    else:
        require(all(not e.real and e.steps == steps for e in inputs), node, "must read spikes")
    match node:
        case op.BinSum():
            return replace(x, steps=1)
        case op.Sampler():
            return _sampled(node, x)
        case op.RealConv():
            return _filtered(node, node.filter, x)
        case op.Encoder():
            require(x.steps in (1, steps), node, f"reads {x.steps} slices over {steps} steps")
            return replace(_filtered(node, node.filter, x), steps=steps, real=False, peak=1)
        case op.SpikingConv():
            return replace(_convolved(node, node.weights, node.stride, node.padding, x), peak=1)
        case op.Add():
            require(all(e.shape == x.shape for e in inputs), node, "adds different shapes")
            return replace(x, peak=sum(e.peak for e in inputs))
        case op.Concat():
            require(all(e.shape[:3] == x.shape[:3] for e in inputs), node, "joins different sizes")
            channels = sum(e.channels for e in inputs)
            return replace(x, channels=channels, peak=max(e.peak for e in inputs))
        case op.MaxPool():
            require(x.peak == 1 and node.size in range(1, 64, 2), node, "must pool plain spikes")
            return x
        case op.Upsample():
            return replace(x, height=2 * x.height, width=2 * x.width)
        case op.Count():
            return replace(x, steps=1, peak=x.peak * steps)
    raise GraphError(f"{node.name} is of an unknown kind.")


def _convolved(node: op.Node, weights: np.ndarray, stride: int, padding: int, x: Edge) -> Edge:
    require(weights.dtype == np.int8 and weights.ndim == 4, node, "needs 4-D int8 weights")
    channels, size, columns, reads = weights.shape
    require(size == columns and reads == x.channels, node, "has weights of the wrong shape")
    require(stride in (1, 2) and 0 <= padding < size, node, "has a wrong stride or padding")
    height, width = ((side + 2 * padding - size) // stride + 1 for side in (x.height, x.width))
    return replace(x, height=height, width=width, channels=channels)


def _filtered(node: op.Node, layer: op.Filter, x: Edge) -> Edge:
    return _convolved(node, layer.weights, layer.stride, layer.padding, x)


def _sampled(node: op.Sampler, x: Edge) -> Edge:
    def through(stack: tuple[op.Filter, ...], edge: Edge) -> int:
        for layer in stack:
            edge = _filtered(node, layer, edge)
            require(layer.stride == 1 and edge.shape[:3] == x.shape[:3], node, "changes the size")
        return edge.channels

    drive = through(node.input_stack, x)
    gated = node.leak is None
    require(node.input_stack and not (gated and drive % 2), node, "has a wrong input stack")
    y = replace(x, channels=drive // 2 if gated else drive)
    require(not node.spike_stack or through(node.spike_stack, y) == drive, node, "has odd stacks")
    require(node.slices <= (MAX_STEPS if node.adaptive else 1), node, "has too many slices")
    return replace(y, steps=node.slices)

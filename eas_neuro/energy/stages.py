"""The size of each stage, split by where its layers run."""

from dataclasses import dataclass

import numpy as np

from eas_neuro import graph as op
from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.energy.workload import Convolution, CountedLayer, counted_layers
from eas_neuro.targets.loihi2 import placement

ANN_REASON = "the ANN part: it computes in real numbers"


@dataclass(frozen=True)
class StagePart:
    """`rounding_error` is the mean over layers of |rounded - exact| / |exact|, for the weights."""

    stage: op.Stage
    place: str
    reasons: list[str]
    neurons: int
    synapses: int
    weights: int
    bits: list[int]
    rounding_error: float | None


def stage_parts(graph: op.Graph, ann: op.Ann) -> list[StagePart]:
    groups: dict[tuple[op.Stage, str], list[op.Node]] = {}
    for node in graph.nodes:
        if _rounded(node):
            groups.setdefault((node.stage, placement(node)[0]), []).append(node)
    parts = [_of_nodes(*key, nodes, graph) for key, nodes in groups.items()]
    floats = counted_layers(graph, ann.layers)[-len(ann.layers) :]
    for stage in op.STAGES:
        if layers := [layer for layer in floats if layer.stage == stage]:
            parts.append(
                StagePart(stage, "host", [ANN_REASON], 0, *_sizes(layers), [ann.bits], None)
            )
    return parts


def _of_nodes(stage: op.Stage, place: str, nodes: list[op.Node], graph: op.Graph) -> StagePart:
    names = {node.name for node in nodes}
    # The sampler's layers are named `sampler.…`.
    layers = [x for x in counted_layers(graph, ()) if names & {x.name, x.name.partition(".")[0]}]
    rounded = [layer for node in nodes for layer in _rounded(node)]
    return StagePart(
        stage,
        place,
        [f"{_short(node)}: {placement(node)[1]}" for node in nodes if place == "host"],
        sum(graph.edges[layer.fires].size for layer in layers if layer.fires),
        *_sizes(layers),
        sorted({getattr(layer, "bits", WEIGHT_BITS) for layer in rounded}),
        float(np.mean([layer.rounding_error for layer in rounded])),
    )


def _short(node: op.Node) -> str:
    return node.name.removeprefix("backbone.backbone.")


def _rounded(node: op.Node) -> tuple[op.Filter | op.SpikingConv, ...]:
    match node:
        case op.Sampler():
            return node.input_stack + node.spike_stack
        case op.RealConv() | op.Encoder():
            return (node.filter,)
        case op.SpikingConv():
            return (node,)
    return ()


def _sizes(layers: list[CountedLayer]) -> tuple[int, int]:
    shapes: list[Convolution] = [layer.convolution for layer in layers if layer.convolution]
    weights = sum(s.kernel**2 * s.in_channels * s.out_channels for s in shapes)
    return sum(shape.synapses for shape in shapes), weights

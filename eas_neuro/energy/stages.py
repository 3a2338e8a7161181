"""The size of each stage, split by where its layers run."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from eas_neuro import graph as op
from eas_neuro.targets.loihi2 import placement

HOST_HEAD_REASON = "the host head: it follows the last spike"


@dataclass(frozen=True)
class StagePart:
    """`rounding_error` is the mean over layers of the weights' relative quantization error."""

    stage: str
    place: str
    reasons: list[str]
    neurons: int
    synapses: int
    weights: int
    bits: list[int]
    rounding_error: float | None


def stage_parts(graph: op.Graph, host: op.Graph) -> list[StagePart]:
    groups: dict[tuple[str, str, op.Graph], list[op.Cost]] = defaultdict(list)
    for cost in graph.costs():
        groups[cost.stage, placement(graph, graph[cost.node])[0], graph].append(cost)
    for cost in host.costs():
        groups[cost.stage, "host", host].append(cost)
    return [
        _part(stage, place, part, costs, part is host)
        for (stage, place, part), costs in groups.items()
    ]


def short_name(layer: str) -> str:
    """Without the `backbone.` that the authors put before the backbone twice, and the FPN once."""
    return layer.removeprefix("backbone.").removeprefix("backbone.")


def _part(stage: str, place: str, graph: op.Graph, costs: list[op.Cost], head: bool) -> StagePart:
    nodes = [graph[name] for name in dict.fromkeys(cost.node for cost in costs)]
    shapes = [cost.shape for cost in costs if cost.shape]
    errors = [cost.quantization_error for cost in costs if cost.quantization_error is not None]
    if head:
        reasons = [HOST_HEAD_REASON]
        bits = {node.connection.bits for node in nodes if isinstance(node, op.Conv)}
    else:
        on_host = nodes if place == "host" else []
        reasons = [f"{short_name(node.name)}: {placement(graph, node)[1]}" for node in on_host]
        bits = {cost.weight_bits for cost in costs}
    return StagePart(
        stage,
        place,
        reasons,
        sum(graph.edges[cost.fires or cost.node].size for cost in costs if cost.updates),
        sum(shape.synapses for shape in shapes),
        sum(shape.weights for shape in shapes),
        sorted(bits),
        float(np.mean(errors)) if errors else None,
    )

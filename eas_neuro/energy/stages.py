"""The size of each stage, split by where its layers run."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from eas_neuro import graph as op
from eas_neuro.display import Table, short_name
from eas_neuro.targets.loihi2 import placement

HOST_HEAD_REASON = "the host head: it follows the last spike"


@dataclass(frozen=True)
class StagePart:
    """The size of the part of one stage that runs on one device, which `place` names.

    `reasons` says why its layers run on the host, if they do. `rounding_error` is the mean of
    their relative quantization errors.
    """

    stage: str
    place: str
    reasons: list[str]
    neurons: int
    synapses: int
    weights: int
    bits: list[int]
    rounding_error: float | None


def stage_parts(graph: op.Graph, host: op.Graph) -> list[StagePart]:
    """Divide a model's integer graph and host graph by stage and by device."""
    groups: dict[tuple[str, str, op.Graph], list[op.Cost]] = defaultdict(list)
    for cost in graph.costs():
        groups[cost.stage, placement(graph, graph[cost.node])[0], graph].append(cost)
    for cost in host.costs():
        groups[cost.stage, "host", host].append(cost)
    return [
        _part(stage, device, part, costs, part is host)
        for (stage, device, part), costs in groups.items()
    ]


def stage_tables(graph: op.Graph, host: op.Graph) -> list[Table]:
    """One table of the stages' sizes, and one of the reasons why layers run on the host."""
    parts = stage_parts(graph, host)
    headers = "Stage", "Device", "Neurons", "Synapses", "Weights", "Bits", "Quantization error"
    rows = [
        (
            part.stage,
            part.place,
            *(f"{count:,}" for count in (part.neurons, part.synapses, part.weights)),
            ", ".join(map(str, part.bits)),
            "-" if part.rounding_error is None else f"{part.rounding_error:.2%}",
        )
        for part in parts
    ]
    reasons = dict.fromkeys(reason for part in parts for reason in part.reasons)
    on_host = [reason.rsplit(": ", 1) for reason in reasons]
    return [Table(headers, rows, 2), Table(("On the host", "Why"), on_host, 2)]


def _part(stage: str, device: str, graph: op.Graph, costs: list[op.Cost], head: bool) -> StagePart:
    nodes = [graph[name] for name in dict.fromkeys(cost.node for cost in costs)]
    shapes = [cost.shape for cost in costs if cost.shape]
    errors = [cost.quantization_error for cost in costs if cost.quantization_error is not None]
    if head:
        reasons = [HOST_HEAD_REASON]
        bits = {node.connection.bits for node in nodes if isinstance(node, op.Conv)}
    else:
        on_host = nodes if device == "host" else []
        reasons = [f"{short_name(node.name)}: {placement(graph, node)[1]}" for node in on_host]
        bits = {cost.weight_bits for cost in costs}
    return StagePart(
        stage,
        device,
        reasons,
        sum(graph.edges[cost.fires or cost.node].size for cost in costs if cost.updates),
        sum(shape.synapses for shape in shapes),
        sum(shape.weights for shape in shapes),
        sorted(bits),
        float(np.mean(errors)) if errors else None,
    )

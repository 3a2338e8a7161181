"""The network as a column of modules, each on the host or on the chip."""

from dataclasses import dataclass, field

from eas_neuro import graph as op
from eas_neuro.display import short_name
from eas_neuro.targets.loihi2 import placement


@dataclass
class Module:
    """`shape` is that of its output. `sources` are the rows of the modules that it reads."""

    name: str
    device: str
    shape: tuple[int, ...]
    sources: set[int] = field(default_factory=set)


def modules(graph: op.Graph, host: op.Graph) -> list[Module]:
    """Ops without weights or neurons only pass on what they read."""
    column = [Module("input", "host", graph.input.edge.shape[1:])]
    rows = {graph.input.name: {0}}
    summed = any(node.name.startswith("head.sums.") for node in host.nodes)
    for part in (graph, host):
        weighted = {cost.node for cost in part.costs()}
        for node in (node for node in part.nodes if node.sources):
            read = set().union(*(rows[source] for source in node.sources))
            if node.name in weighted:
                device = placement(graph, node)[0] if part is graph else "host"
                name = _module_name(node, summed)
                if (column[-1].name, column[-1].device) != (name, device):
                    column.append(Module(name, device, ()))
                *sides, channels = part.edges[node.name].shape[1:]
                if name.startswith("predictors") and column[-1].shape:
                    channels += column[-1].shape[-1]  # They stand side by side.
                column[-1].shape = *sides, channels
                column[-1].sources |= read - {len(column) - 1}
                read = {len(column) - 1}
            rows |= dict.fromkeys(node.values, read)
    return column


def _module_name(node: op.Node, summed: bool) -> str:
    """YOLOX's layers are too many to draw, so they go by the authors' modules.

    A head whose stems are `summed` top-down runs them all before its towers.
    """
    parts = short_name(node.name).split(".")
    if summed and parts[:2] == ["head", "stems"]:
        return f"lateral {parts[2]}"
    if parts[0] == "head" and len(parts) > 2:
        return f"{'predictors' if parts[1].endswith('_preds') else 'head'} {parts[2]}"
    if not node.name.startswith("backbone."):
        return node.name
    return ".".join(parts[: 2 if parts[0].startswith("dark") else 1])

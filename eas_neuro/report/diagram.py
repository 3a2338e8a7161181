"""The network as a column of modules, each on the host or on the chip."""

from dataclasses import dataclass, field

from eas_neuro import graph as op
from eas_neuro.models.module_names import module_name
from eas_neuro.targets.loihi2 import placement


@dataclass
class Module:
    """One box of the diagram.

    `shape` is that of its output. `sources` are the rows of the modules that it reads.
    """

    name: str
    device: str
    shape: tuple[int, ...]
    sources: set[int] = field(default_factory=set)


def modules(graph: op.Graph, host: op.Graph) -> list[Module]:
    """List the diagram's boxes in running order. An op without weights or neurons gets none."""
    column = [Module("input", "host", graph.input.edge.shape[1:])]
    rows = {graph.input.name: {0}}
    for part in (graph, host):
        weighted = {cost.node for cost in part.costs()}
        for node in (node for node in part.nodes if node.sources):
            read = set().union(*(rows[source] for source in node.sources))
            if node.name in weighted:
                device = placement(graph, node)[0] if part is graph else "host"
                name = module_name(node.name, host)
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

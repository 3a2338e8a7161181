"""A graph as a fixed list of kernel launches."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate

import torch

from eas_neuro import graph as op
from eas_neuro.backends.cuda.kernels import elementwise
from eas_neuro.backends.cuda.launch import Launch
from eas_neuro.backends.cuda.memory import Constants, GpuView


@dataclass(frozen=True)
class Field(Constants):
    """The entries of a channel that one output of `gather` reads. A float result is divided."""

    steps: int = 1
    rows: int = 1
    columns: int = 1
    row_stride: int = 1
    column_stride: int = 1
    top: int = 0
    left: int = 0
    row_repeats: int = 1
    column_repeats: int = 1
    maximum: bool = False
    divisor: float = 1.0


class LaunchPlan:
    """The `launches` that compute the `wanted` values, and where each value is left.

    The sources of a `Concat` are written straight into its channels.
    """

    def __init__(self, graph: op.Graph, wanted: Collection[str], device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.nodes = graph.between((), wanted)
        self.launches: list[Launch] = []
        self.views: dict[str, GpuView] = {}
        for node in reversed(self.nodes):
            for name in node.values:
                self.views.setdefault(name, self._new_view(graph.edges[name]))
            if isinstance(node, op.Concat):
                for source, part in self._parts(node):
                    self.views.setdefault(source, part)

    def _new_view(self, edge: op.TensorType) -> GpuView:
        return GpuView.new(edge.format, *edge.shape)

    def _parts(self, node: op.Concat) -> list[tuple[str, GpuView]]:
        widths, y = [x.channels for x in self.graph.reads(node)], self.views[node.name]
        parts = map(y.channels, accumulate(widths, initial=0), widths)
        return list(zip(node.sources, parts, strict=True))

    def _structure(self, node: op.Node) -> None:
        xs, y = [self.views[source] for source in node.sources], self.views[node.name]
        match node:
            case op.Add():
                self._gather(xs[0], y, addend=xs[1] if xs[1:] else None)
                for x in xs[2:]:
                    self._gather(x, y, addend=y)
            case op.Concat():
                for source, part in self._parts(node):
                    if self.views[source] != part:
                        self._gather(self.views[source], part)
            case op.Pool(geometry=g):
                sliding = (1, *g.kernel, *g.stride, *g.padding, 1, 1)
                self._gather(xs[0], y, Field(*sliding, node.mode == "max", node.divisor))
            case op.Upsample(factor=(rows, columns)):
                self._gather(xs[0], y, Field(row_repeats=rows, column_repeats=columns))
            case op.TimeSum():
                steps = xs[0].layout.steps
                self._gather(xs[0], y, Field(steps, divisor=steps if node.mean else 1))
            case op.SpaceToDepth():
                launch = Launch.over(y, elementwise.space_to_depth, (xs[0], y), int(node.block))
                self.launches.append(launch)
            case _:
                raise op.GraphError(f"{node.name} is a {node.description}, which cuda cannot run.")

    def _gather(
        self, x: GpuView, y: GpuView, field: Field | None = None, addend: GpuView | None = None
    ) -> None:
        self.launches.append(Launch.over(y, elementwise.gather, (x, addend, y), field or Field()))

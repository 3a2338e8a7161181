"""The launches of a detector's host graph."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
import triton
from numpy.typing import ArrayLike

from eas_neuro import graph as op
from eas_neuro.backends.cuda.kernels import convolution, head
from eas_neuro.backends.cuda.kernels.convolution import GAIN, OFFSET
from eas_neuro.backends.cuda.launch import BLOCK, Launch, upload
from eas_neuro.backends.cuda.memory import GpuView
from eas_neuro.backends.cuda.plan import Field, LaunchPlan
from eas_neuro.backends.cuda.products import TiledConv

# Programs that look for the extremes of one window.
_MOST_SHARES = 128
_STRUCTURE = op.Add | op.Concat | op.Pool | op.Upsample | op.SpaceToDepth | op.TimeSum


class HeadPlan(LaunchPlan):
    """The launches of a host graph, from the integer graph's `given` values on, all in float32."""

    def __init__(self, graph: op.Graph, given: Mapping[str, GpuView], device: torch.device) -> None:
        super().__init__(graph, graph.outputs, device)
        self._quantized: dict[GpuView, tuple[GpuView, GpuView]] = {}
        for node in self.nodes:
            xs, y = [self.views[source] for source in node.sources], self.views[node.name]
            match node:
                case op.Dequantize():
                    self._gather(given[node.name], y, Field(divisor=1 / node.edge.unit))
                case op.Conv():
                    self._conv(node.connection, xs[0], y, node.activation)
                case op.Affine():
                    self._conv(op.FloatConv(np.diag(node.gain)[:, None, None], node.bias), xs[0], y)
                case op.DecodeBoxes():
                    starts = accumulate((x.layout.height * x.layout.width for x in xs), initial=0)
                    self.launches += (
                        Launch.over(x, head.decode_boxes, (x, y), start, int(stride))
                        for x, start, stride in zip(xs, starts, node.strides, strict=False)
                    )
                case _:
                    self._structure(node)

    @staticmethod
    def covers(graph: op.Graph) -> bool:
        """Say whether a graph is a detector's head, with a kernel for each op."""
        return [type(graph[name]) for name in graph.outputs] == [op.DecodeBoxes] and all(
            node.activation in ("none", "relu", "lrelu", "silu")
            if isinstance(node, op.Conv)
            else isinstance(node, _STRUCTURE | op.Dequantize | op.Affine | op.DecodeBoxes)
            for node in graph.nodes
        )

    def _new_view(self, edge: op.TensorType) -> GpuView:
        return GpuView.new("float", *edge.shape)

    def _conv(
        self,
        connection: op.FloatConv | op.Int8Conv,
        x: GpuView,
        y: GpuView,
        activation: str = "none",
    ) -> None:
        scales, affine = None, dict[int, ArrayLike]({OFFSET.value: connection.bias})
        if isinstance(connection, op.Int8Conv):
            (x, scales), affine[GAIN.value] = self._quantize(x), connection.scale
        conv = TiledConv(connection, x, y, device=self.device)
        table = upload(conv.table(affine, 2), np.float32, self.device)
        views, arguments = (conv.x, scales, conv.y), (*conv.arguments({}), table, activation)
        grid = conv.programs, y.layout.steps
        self.launches.append(Launch(convolution.float_conv, views, arguments, *grid, conv.warps))

    def _quantize(self, x: GpuView) -> tuple[GpuView, GpuView]:
        if x not in self._quantized:
            shares = min(triton.next_power_of_2(triton.cdiv(x.layout.size, BLOCK)), _MOST_SHARES)
            extremes = GpuView.new("float", 2, 1, 1, shares)
            self._quantized[x] = (
                GpuView.new("int8", *x.layout.shape),
                GpuView.new("float", 1, 1, 1, 2),
            )
            self.launches += (
                Launch(head.find_extremes, (x, extremes), (BLOCK,), shares),
                Launch.over(x, head.quantize, (x, extremes, *self._quantized[x])),
            )
        return self._quantized[x]

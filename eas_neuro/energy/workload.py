"""The work that a network's shape alone decides, layer by layer. Taps on padding are no work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import WEIGHT_BITS


@dataclass(frozen=True)
class Convolution:
    """The geometry of a convolution on an input of `height` x `width`."""

    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel: int
    stride: int
    padding: int

    @classmethod
    def of(cls, layer: op.Filter | op.SpikingConv, x: op.Edge) -> "Convolution":
        channels, kernel, _, reads = layer.weights.shape
        return cls(x.height, x.width, reads, channels, kernel, layer.stride, layer.padding)

    def taps(self, side: int) -> NDArray[np.bool_]:
        """For each position along one side and each tap, whether that pair reaches an output."""
        output, between = np.divmod(
            np.arange(side)[:, None] + self.padding - np.arange(self.kernel), self.stride
        )
        return (between == 0) & (output >= 0) & (output < self._outputs_along(side))

    @property
    def synapses(self) -> int:
        """The operations of one dense pass."""
        taps = int(self.taps(self.height).sum()) * int(self.taps(self.width).sum())
        return taps * self.in_channels * self.out_channels

    @property
    def outputs(self) -> int:
        pixels = self._outputs_along(self.height) * self._outputs_along(self.width)
        return pixels * self.out_channels

    def _outputs_along(self, side: int) -> int:
        return (side + 2 * self.padding - self.kernel) // self.stride + 1


@dataclass(frozen=True, eq=False)
class Reader:
    """A convolution that adds a weight for each spike in the first `steps` of a value."""

    value: str
    steps: int
    convolution: Convolution
    weights: NDArray | None = None


@dataclass(frozen=True)
class CountedLayer:
    """A layer multiplies, for `passes` dense passes a window, or else adds through its `reader`.

    If it has neurons, `fires` names the value that holds their spikes.
    """

    name: str
    stage: op.Stage
    convolution: Convolution | None = None
    passes: int = 0
    reader: Reader | None = None
    fires: str | None = None
    weight_bits: int = WEIGHT_BITS
    rounding_error: float | None = None


def counted_layers(graph: op.Graph, ann_layers: Iterable[op.AnnLayer]) -> list[CountedLayer]:
    """Every layer that has weights or neurons, in running order, the ANN part's included."""
    layers = [layer for node in graph.nodes for layer in _of_node(node, graph)]
    return layers + [_of_ann(layer) for layer in ann_layers]


def _of_node(node: op.Node, graph: op.Graph) -> Iterator[CountedLayer]:
    if not node.sources:
        return
    x = graph.edges[node.sources[0]]
    match node:
        case op.Sampler():
            yield from _of_sampler(node, x)
        case op.RealConv():
            yield _dense(node.name, node.stage, node.filter, x)
        case op.Encoder():
            yield replace(_dense(node.name, node.stage, node.filter, x), fires=node.name)
        case op.SpikingConv():
            reader = Reader(node.sources[0], x.steps, Convolution.of(node, x), node.weights)
            layer = _dense(node.name, node.stage, node, x)
            yield replace(layer, passes=0, reader=reader, fires=node.name, weight_bits=node.bits)


def _of_sampler(node: op.Sampler, bins: op.Edge) -> Iterator[CountedLayer]:
    for kind, stack in (("input", node.input_stack), ("feedback", node.spike_stack)):
        for index, each in enumerate(stack):
            layer = _dense(f"{node.name}.{kind}.{index}", node.stage, each, bins)
            if kind == "feedback" and index == 0:
                # The spikes of the final bin have no later bin to act on.
                reader = Reader(node.spikes_name, bins.steps - 1, Convolution.of(each, bins))
                layer = replace(layer, passes=0, reader=reader)
            yield layer
    yield CountedLayer(f"{node.name}.neurons", node.stage, fires=node.spikes_name)


def _dense(
    name: str, stage: op.Stage, layer: op.Filter | op.SpikingConv, x: op.Edge
) -> CountedLayer:
    shape = Convolution.of(layer, x)
    return CountedLayer(name, stage, shape, x.steps, rounding_error=layer.rounding_error)


def _of_ann(layer: op.AnnLayer) -> CountedLayer:
    sizes = layer.height, layer.width, layer.in_channels, layer.out_channels
    shape = Convolution(*sizes, layer.kernel, layer.stride, layer.kernel // 2)
    if layer.adds:
        return CountedLayer(layer.name, layer.stage, shape, reader=Reader(layer.adds, 1, shape))
    return CountedLayer(layer.name, layer.stage, shape, passes=1)

"""The launches of an integer graph."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import ArrayLike

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.backends.cuda.kernels import convolution, elementwise
from eas_neuro.backends.cuda.kernels.convolution import (
    BIAS,
    CURRENT_BIAS,
    GAIN,
    OFFSET,
    RESET,
    THRESHOLD,
)
from eas_neuro.backends.cuda.launch import Launch, upload
from eas_neuro.backends.cuda.memory import Constants, GpuView
from eas_neuro.backends.cuda.plan import LaunchPlan
from eas_neuro.backends.cuda.products import TiledConv


@dataclass(frozen=True)
class SamplerNeurons(Constants):
    leak: int | None
    threshold: int
    reset: int | None
    readout: str
    adaptive: bool
    rectify: bool


class IntegerPlan(LaunchPlan):
    """The launches of an integer graph, from its input's integers on.

    A layer that only an `Add` reads does the adding itself.
    """

    def __init__(self, graph: op.Graph, wanted: Collection[str], device: torch.device) -> None:
        super().__init__(graph, wanted, device)
        sums = self._fusable_sums(wanted)
        for node in self.nodes:
            if isinstance(node, op.QuantizedSampler):
                self._sampler(node)
            elif isinstance(node, op.Layer):
                self._layer(node, sums.get(node.name))
            elif not isinstance(node, op.Input) and node not in sums.values():
                self._structure(node)

    def _fusable_sums(self, wanted: Collection[str]) -> dict[str, op.Add]:
        order = {value: index for index, node in enumerate(self.nodes) for value in node.values}
        readers = Counter([*wanted, *(source for node in self.nodes for source in node.sources)])
        pairs = (node for node in self.nodes if isinstance(node, op.Add) and len(node.sources) == 2)
        last = {max(node.sources, key=order.__getitem__): node for node in pairs}
        return {
            name: node
            for name, node in last.items()
            if isinstance(self.graph[name], op.Layer) and readers[name] == 1
        }

    def _layer(self, node: op.Layer, added: op.Add | None) -> None:
        y, shortcut = self.views[node.name], None
        if added:
            del self.views[node.name]
            (other,) = set(added.sources) - {node.name}
            y, shortcut = self.views[added.name], self.views[other]
        *others, (connection, x) = zip(
            node.connections, map(self._operand, node.sources), strict=True
        )
        if (neurons := node.neurons) is None:
            self._connect(connection, x, y, node.activation)
            return
        earlier = None
        for other_connection, source in others:
            steps = max(source.layout.steps, earlier.layout.steps if earlier else 1)
            currents = GpuView.new("potential", steps, *y.layout.shape[1:])
            self._connect(other_connection, source, currents, earlier=earlier)
            earlier = currents
        constants, shift = _rescaling(connection, x)
        constants[BIAS.value] = neurons.bias
        constants[RESET.value] = getattr(neurons, "reset", 0)
        constants[THRESHOLD.value] = getattr(neurons, "threshold", 0)
        if (current_bias := getattr(neurons, "current_bias", None)) is not None:
            constants[CURRENT_BIAS.value] = current_bias
        conv = TiledConv(connection, x, y, earlier, shortcut, device=self.device)
        decays = int(neurons.decay), int(getattr(neurons, "current_decay", 0)) or None
        arguments = *conv.arguments(constants), shift, *decays, type(neurons).__name__
        views = conv.x, *conv.others, conv.y
        self.launches.append(
            Launch(convolution.neuron_layer, views, arguments, conv.programs, warps=conv.warps)
        )

    def _operand(self, source: str) -> GpuView:
        """Give a value as the tensor cores can read it: a count above 127 needs two planes."""
        x, edge = self.views[source], self.graph.edges[source]
        if edge.peak <= np.iinfo(np.int8).max:
            return x
        self._gather(x, planes := GpuView.new("fixed", *edge.shape))
        return planes

    def _connect(
        self,
        connection: op.Synapses | op.QuantizedConv,
        x: GpuView,
        y: GpuView,
        activation: rule.Activation = "none",
        earlier: GpuView | None = None,
    ) -> None:
        conv = TiledConv(connection, x, y, earlier, device=self.device)
        constants, shift = _rescaling(connection, x)
        table = None
        if activation not in ("none", "relu"):
            table = upload(rule.activation_table(activation), np.int16, self.device)
        views = conv.x, *conv.others, conv.y
        arguments = *conv.arguments(constants), shift, table, activation
        grid = conv.programs, y.layout.steps
        self.launches.append(Launch(convolution.integer_conv, views, arguments, *grid, conv.warps))

    def _sampler(self, node: op.QuantizedSampler) -> None:
        x, slices, spikes = (self.views[name] for name in (*node.sources, *node.values))
        bins, height, width, channels = spikes.layout.shape

        def outputs(stack: Sequence[op.QuantizedConv], steps: int) -> list[GpuView]:
            return [GpuView.new("fixed", steps, height, width, len(each.weights)) for each in stack]

        def through(stack: Sequence[op.QuantizedConv], x: GpuView, ys: list[GpuView]) -> None:
            for connection, source, y in zip(stack, [x, *ys], ys, strict=False):
                self._connect(connection, source, y, "none" if y is ys[-1] else "relu")

        drives, feedback = outputs(node.input_stack, bins), outputs(node.spike_stack, 1)
        through(node.input_stack, x, drives)
        state = GpuView.new("int16", 4, 1, 1, spikes.step(0).layout.size)
        gates = upload(rule.gate_table(), np.int16, self.device)
        neurons = SamplerNeurons(*(getattr(node, each.name) for each in fields(SamplerNeurons)))
        fired = GpuView.new(
            "spikes", 1, height, width, channels
        )  # Never written, so it stays zero.
        for step in range(bins):
            through(node.spike_stack, fired, feedback)
            drive, fired = drives[-1].step(bins - 1 - step), spikes.step(step)
            flushes = step == bins - 1 and (node.flush or not node.adaptive)
            views = drive, feedback[-1] if feedback else None, state, fired, slices
            arguments = gates, int(flushes), neurons, step == 0
            self.launches.append(Launch.over(fired, elementwise.sampler_step, views, *arguments))


def _rescaling(
    connection: op.Synapses | op.QuantizedConv, x: GpuView
) -> tuple[dict[int, ArrayLike], int]:
    """Give the connection's rows of the kernel's `constants`, and its shift."""
    if isinstance(connection, op.Synapses):
        return {}, int(connection.exponent)
    # Only a sampler's feedback reads spikes, and to it a spike is worth 1.0.
    gain = connection.gain * np.int32(rule.ONE if x.layout.format == "spikes" else 1)
    return {GAIN.value: gain, OFFSET.value: connection.bias}, int(connection.shift)

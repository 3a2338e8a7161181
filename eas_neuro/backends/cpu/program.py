"""A part of the graph, made ready to run."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro import graph as op
from eas_neuro.backends import Values


class Program:
    """Computes the `wanted` values from the `given` ones. With none given, it reads float bins."""

    def __init__(self, graph: op.Graph, given: Iterable[str], wanted: Iterable[str]) -> None:
        self.graph, self.wanted = graph, tuple(wanted)
        self.nodes = graph.between(given, self.wanted)

    def __call__(self, given: Mapping[str, NDArray]) -> Values:
        values = dict(given)
        for node in self.nodes:
            inputs = [values[name] for name in node.sources or (node.name,)]
            x = inputs[0]
            match node:
                case op.Input():
                    y = rule.to_fixed(x.transpose(0, 2, 3, 1))
                case op.BinSum():
                    y = _saturate(x.sum(0, keepdims=True))
                case op.FirstBin():
                    y = x[:1]
                case op.Sampler():
                    y, values[node.spikes_name] = _sample(x, node, self.graph.edges[node.name])
                case op.RealConv():
                    table = rule.activation_table(node.activation)
                    y = table[_filter(x, node.filter) - rule.REAL_MIN]
                case op.Encoder():
                    y = _filter(x, node.filter).repeat(self.graph.steps // len(x), 0)
                    y = _fire(y, node.neurons)
                case op.SpikingConv():
                    y = _fire(_correlate(x, node.weights, node.stride, node.padding), node.neurons)
                case op.Add():
                    y = np.sum(inputs, 0)
                case op.Concat():
                    y = np.concatenate(inputs, 3)
                case op.MaxPool():
                    y = _patches(x, node.size, node.size // 2).max((4, 5))
                case op.Upsample():
                    y = x.repeat(2, 1).repeat(2, 2)
                case op.Count():
                    y = x.sum(0, keepdims=True)
            values[node.name] = np.ascontiguousarray(y, self.graph.edges[node.name].dtype)
        return {name: values[name] for name in self.wanted}


def _saturate(x: NDArray) -> NDArray:
    return x.clip(rule.REAL_MIN, rule.REAL_MAX)


def _patches(x: NDArray, size: int, padding: int) -> NDArray:
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    return sliding_window_view(padded, (size, size), (1, 2))


def _correlate(x: NDArray, weights: NDArray, stride: int, padding: int) -> NDArray:
    exact = np.float32 if x.dtype == np.uint8 else np.float64
    patches = _patches(x.astype(exact), weights.shape[1], padding)[:, ::stride, ::stride]
    return np.tensordot(patches, weights.astype(exact), ((4, 5, 3), (1, 2, 3))).astype(np.int32)


def _filter(x: NDArray, layer: op.Filter) -> NDArray:
    y = _correlate(x, layer.weights, layer.stride, layer.padding)
    return _saturate((y * layer.gain + layer.bias) >> layer.shift)


def _stack(x: NDArray, stack: tuple[op.Filter, ...]) -> NDArray:
    for index, layer in enumerate(stack):
        x = _filter(x.clip(min=0) if index else x, layer)
    return x


def _fire(currents: NDArray, neurons: op.Neurons) -> NDArray:
    spikes = np.zeros(currents.shape, np.uint8)
    u = v = spike = np.zeros(currents.shape[1:])
    for step, x in enumerate(currents):
        u = np.trunc(u * (neurons.decay / 4096)) + 64 * (x + neurons.bias - neurons.reset * spike)
        v = np.trunc(v / 4096) + u - neurons.threshold
        spikes[step] = spike = v > 0
        v = np.minimum(v, 0)
    return spikes


def _sample(bins: NDArray, node: op.Sampler, edge: op.Edge) -> tuple[NDArray, NDArray]:
    potential = total = age = written = np.zeros(edge.shape[1:], np.int32)
    slices = np.zeros(edge.shape, np.int32)
    spikes = np.zeros((len(bins), *edge.shape[1:]), np.uint8)
    spike = potential > 0
    for step, x in enumerate(bins[::-1]):
        drive = _stack(x[None], node.input_stack)[0]
        if node.spike_stack:
            drive = _saturate(drive + _stack(256 * spike[None], node.spike_stack)[0])
        gate, current = node.leak, drive
        if gate is None:
            gate, current = np.split(drive, 2, 2)
            gate = rule.gate_table()[gate - rule.REAL_MIN]
        potential = _saturate(((gate * potential + 2048) >> 12) + current)
        spikes[step] = spike = potential > node.threshold
        total, age = _saturate(total + potential), age + 1
        after = potential - node.threshold if node.reset is None else node.reset
        potential = np.where(spike, after, potential)
        reading = {"sum": total, "avg": total // age, "last": potential}[node.readout]
        final = step == len(bins) - 1
        writes = spike | (final and node.flush) if node.adaptive else np.full_like(spike, final)
        for index in range(node.slices):
            np.copyto(slices[index], reading, where=writes & (written == index))
        written, total, age = written + writes, total * ~writes, age * ~writes
    return slices.clip(min=0) if node.rectify else slices, spikes

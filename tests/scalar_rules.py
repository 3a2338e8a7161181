"""The integer rules, one number at a time. It shares no arithmetic with the product."""

import math
from itertools import product

import numpy as np

from eas_neuro import graph as op


def saturate(x):
    return max(-32768, min(32767, x))


def towards_zero(x, divisor):
    return x // divisor if x >= 0 else -(-x // divisor)


def sigmoid(x):
    return 1 / (1 + math.exp(-x / 256))


ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: max(x, 0),
    "lrelu": lambda x: x if x > 0 else round(x * 0.1),
    "silu": lambda x: round(x * sigmoid(x)),
}


def each(function, x):
    return np.array([function(value) for value in x.ravel().tolist()]).reshape(x.shape)


def correlate(x, weights, stride, padding):
    size, (height, width, _) = weights.shape[1], x.shape
    sides = [(side + 2 * padding - size) // stride + 1 for side in (height, width)]
    y, pixels, kernels = np.zeros((*sides, len(weights)), int), x.tolist(), weights.tolist()
    for row, column, out in np.ndindex(y.shape):
        total = 0
        for down, across in product(range(size), repeat=2):
            r, c = row * stride + down - padding, column * stride + across - padding
            if 0 <= r < height and 0 <= c < width:
                total += sum(map(int.__mul__, pixels[r][c], kernels[out][down][across]))
        y[row, column, out] = total
    return y


def filtered(x, layer):
    y = correlate(x, layer.weights, layer.stride, layer.padding)
    for at in np.ndindex(y.shape):
        total = int(y[at]) * int(layer.gain[at[2]]) + int(layer.bias[at[2]])
        y[at] = saturate(total // 2**layer.shift)
    return y


def stacked(x, stack):
    for index, layer in enumerate(stack):
        x = filtered(each(ACTIVATIONS["relu"], x) if index else x, layer)
    return x


def fire(currents, neurons):
    spikes = np.zeros(np.shape(currents), int)
    for at in np.ndindex(spikes.shape[1:]):
        bias, reset, threshold = (
            int(a[at[2]]) for a in (neurons.bias, neurons.reset, neurons.threshold)
        )
        u = v = spike = 0
        for step, current in enumerate(currents):
            u = towards_zero(u * neurons.decay, 4096)
            u += 64 * (int(current[at]) + bias - reset * spike)
            v = towards_zero(v, 4096) + u - threshold
            spikes[step][at] = spike = int(v > 0)
            v = 0 if spike else v
    return spikes


def sample(bins, node):
    channels = len(node.input_stack[-1].weights) // (2 if node.leak is None else 1)
    shape = (*bins.shape[1:3], channels)
    potential, total, age, written, spike = (np.zeros(shape, int) for _ in range(5))
    slices, history = np.zeros((node.slices, *shape), int), []
    for step, x in enumerate(bins[::-1]):
        drive = stacked(x, node.input_stack)
        if node.spike_stack:
            drive = each(saturate, drive + stacked(256 * spike, node.spike_stack))
        final, spike = step == len(bins) - 1, np.zeros(shape, int)
        for at in np.ndindex(shape):
            gate, current = node.leak, drive[at]
            if gate is None:
                gate, current = round(4096 * sigmoid(drive[at])), drive[at[:2]][channels + at[2]]
            potential[at] = saturate((gate * potential[at] + 2048) // 4096 + current)
            spike[at] = potential[at] > node.threshold
            total[at], age[at] = saturate(total[at] + potential[at]), age[at] + 1
            if spike[at]:
                potential[at] = potential[at] - node.threshold if node.reset is None else node.reset
            reading = {"sum": total[at], "avg": total[at] // age[at], "last": potential[at]}
            writes = spike[at] or (final and node.flush) if node.adaptive else final
            if writes:
                if written[at] < node.slices:
                    slices[written[at]][at] = reading[node.readout]
                written[at], total[at], age[at] = written[at] + 1, 0, 0
        history.append(spike)
    return each(ACTIVATIONS["relu" if node.rectify else "none"], slices), np.array(history)


def pooled(x, size):
    y, reach = np.zeros_like(x), size // 2
    for step, row, column, channel in np.ndindex(x.shape):
        rows, columns = (slice(max(at - reach, 0), at + reach + 1) for at in (row, column))
        y[step, row, column, channel] = x[step, rows, columns, channel].max()
    return y


def evaluate(graph, bins):
    """Every value of the graph, for one window."""
    values = {}
    for node in graph.nodes:
        inputs = [values[name] for name in node.sources]
        x = inputs[0] if inputs else None
        match node:
            case op.Input():
                y = each(lambda count: saturate(round(count * 256)), bins.transpose(0, 2, 3, 1))
            case op.BinSum():
                y = each(saturate, sum(x))[None]
            case op.Sampler():
                y, values[node.spikes_name] = sample(x, node)
            case op.RealConv():
                y = [each(ACTIVATIONS[node.activation], filtered(s, node.filter)) for s in x]
            case op.Encoder():
                currents = [filtered(s, node.filter) for s in x]
                y = fire(currents * (graph.steps // len(x)), node.neurons)
            case op.SpikingConv():
                padding = node.weights.shape[1] // 2
                y = fire(
                    [correlate(s, node.weights, node.stride, padding) for s in x], node.neurons
                )
            case op.Add():
                y = sum(inputs)
            case op.Concat():
                y = np.concatenate(inputs, axis=3)
            case op.MaxPool():
                y = pooled(x, node.size)
            case op.Upsample():
                y = x.repeat(2, axis=1).repeat(2, axis=2)
            case op.Count():
                y = sum(x)[None]
        values[node.name] = np.array(y)
    return values

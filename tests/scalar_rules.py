"""The fixed-point semantics, one number at a time. It shares no arithmetic with the product."""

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


def under_kernel(x, kernel, stride, padding):
    """The output's sides, and for each of its pixels, each tap with the pixel that it reads."""
    sides = [(x.shape[i] + 2 * padding[i] - kernel[i]) // stride[i] + 1 for i in (0, 1)]
    pixels, reads = x.tolist(), {}
    for row, column in np.ndindex(*sides):
        reads[row, column] = []
        for down, across in product(*map(range, kernel)):
            r, c = row * stride[0] + down - padding[0], column * stride[1] + across - padding[1]
            if 0 <= r < x.shape[0] and 0 <= c < x.shape[1]:
                reads[row, column].append((down, across, pixels[r][c]))
    return sides, reads


def correlate(x, weights, stride, padding, groups=1):
    sides, reads = under_kernel(x, weights.shape[1:3], stride, padding)
    y, kernels = np.zeros((*sides, len(weights)), int), weights.tolist()
    for row, column, out in np.ndindex(y.shape):
        first = out // (len(weights) // groups) * weights.shape[3]
        y[row, column, out] = sum(
            sum(map(int.__mul__, pixel[first:], kernels[out][down][across]))
            for down, across, pixel in reads[row, column]
        )
    return y


def filtered(x, layer):
    y = correlate(x, layer.weights, layer.stride, layer.padding, layer.groups)
    for at in np.ndindex(y.shape):
        total = int(y[at]) * int(layer.gain[at[2]]) + int(layer.bias[at[2]])
        y[at] = saturate(total // 2**layer.shift)
    return y


def stacked(x, stack):
    for index, layer in enumerate(stack):
        x = filtered(each(ACTIVATIONS["relu"], x) if index else x, layer)
    return x


def connected(x, connection):
    if isinstance(connection, op.QuantizedConv):
        return filtered(x, connection)
    y = correlate(x, connection.weights, connection.stride, connection.padding, connection.groups)
    return y * 2**connection.exponent


def soft_reset(currents, neurons, channel):
    bias, reset, threshold = (
        int(a[channel]) for a in (neurons.bias, neurons.reset, neurons.threshold)
    )
    u = v = spike = 0
    for current in currents:
        u = towards_zero(u * neurons.decay, 4096) + 64 * (current + bias - reset * spike)
        v = towards_zero(v, 4096) + u - threshold
        spike = int(v > 0)
        yield spike, u
        v = 0 if spike else v


def hard_reset(currents, neurons, channel):
    u = v = 0
    current_bias = 0 if neurons.current_bias is None else int(neurons.current_bias[channel])
    for current in currents:
        u = towards_zero(u * neurons.current_decay, 4096) + 64 * (current + current_bias)
        while neurons.current_decay and not -(2**23) < u <= 2**23:
            u += -(2**24) if u > 0 else 2**24
        v = towards_zero(v * neurons.decay, 4096) + u + 64 * int(neurons.bias[channel])
        v = max(-8388607, min(8388607, v))
        if isinstance(neurons, op.Accumulator):
            yield v, v
            continue
        spike = int(v > 64 * neurons.threshold)
        yield spike, v
        v = 0 if spike else v


def integrate(currents, neurons):
    """The neurons' output at each step, and their membrane potential before any reset."""
    currents = np.asarray(currents)
    rule = soft_reset if isinstance(neurons, op.SoftLIF) else hard_reset
    both = np.zeros((*currents.shape, 2), int)
    for at in np.ndindex(currents.shape[1:]):
        both[(slice(None), *at)] = list(rule(currents[(slice(None), *at)].tolist(), neurons, at[2]))
    return both[..., 0], both[..., 1]


def fire(currents, neurons):
    return integrate(currents, neurons)[0]


def layer_currents(node, inputs, steps):
    parts = [[connected(s, c) for s in x] for c, x in zip(node.connections, inputs, strict=True)]
    return sum(np.array(part * (steps // len(part))) for part in parts)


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


def pooled(x, node):
    geometry, combine = node.geometry, max if node.mode == "max" else sum
    sides, reads = under_kernel(x, geometry.kernel, geometry.stride, geometry.padding)
    y = np.zeros((*sides, x.shape[2]), int)
    for row, column, channel in np.ndindex(y.shape):
        y[row, column, channel] = combine(pixel[channel] for *_, pixel in reads[row, column])
    return y


def stacked_blocks(x, block):
    steps, height, width, channels = x.shape
    order = list(np.ndindex(steps, block, block, channels))
    y = np.zeros((1, height // block, width // block, len(order)), int)
    for _, row, column, channel in np.ndindex(y.shape):
        step, down, across, source = order[channel]
        y[0, row, column, channel] = x[step, row * block + down, column * block + across, source]
    return y


def evaluate(graph, bins):
    """Every value of the graph, for one window."""
    values = {}
    for node in graph.nodes:
        inputs = [values[name] for name in node.sources]
        x = inputs[0] if inputs else None
        match node:
            case op.Input(edge=op.TensorType(format="spikes", peak=peak)):
                y = each(lambda n, top=peak: max(0, min(top, round(n))), bins.transpose(0, 2, 3, 1))
            case op.Input():
                y = each(lambda count: saturate(round(count * 256)), bins.transpose(0, 2, 3, 1))
            case op.TimeSum():
                y = each(saturate, sum(x))[None]
            case op.QuantizedSampler():
                y, values[node.spikes_name] = sample(x, node)
            case op.Layer(neurons=None):
                y = each(ACTIVATIONS[node.activation], layer_currents(node, inputs, len(x)))
            case op.Layer():
                y = fire(layer_currents(node, inputs, graph.steps), node.neurons)
            case op.Add():
                y = sum(inputs)
            case op.Concat():
                y = np.concatenate(inputs, axis=3)
            case op.Pool():
                y = [pooled(s, node) for s in x]
            case op.Upsample():
                y = x.repeat(node.factor[0], axis=1).repeat(node.factor[1], axis=2)
            case op.SpaceToDepth():
                y = stacked_blocks(x, node.block)
        values[node.name] = np.array(y)
    return values

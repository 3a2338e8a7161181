"""The proof that no input can overflow a sum, and that every constant fits its field."""

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.graph import nodes as op
from eas_neuro.graph.edges import Edge, require


def current_reach(weights: NDArray, peak: int) -> NDArray:
    """For each output channel, the greatest |weights * x| for x from 0 to `peak`."""
    rows = weights.reshape(len(weights), -1)
    positive = np.maximum(rows, 0).sum(1, dtype=np.float64)
    return np.maximum(positive, positive - rows.sum(1, dtype=np.float64)) * peak


def filter_fits(layer: op.Filter) -> bool:
    rows = np.abs(layer.weights.reshape(len(layer.weights), -1) * layer.gain[:, None].astype(float))
    reach = rows.sum(1) * -rule.REAL_MIN + np.abs(layer.bias.astype(float))
    return rows.max() <= rule.REAL_MAX and reach.max() <= rule.ACCUMULATOR_MAX


def check_ranges(node: op.Node, edges: dict[str, Edge], steps: int) -> None:
    match node:
        case op.Sampler():
            for layer in node.input_stack + node.spike_stack:
                _check_filter(node, layer)
            require(0 <= (node.leak or 0) <= rule.DECAY_ONE, node, "has a leak outside 0 to 1")
            fits = 0 <= node.threshold <= rule.REAL_MAX and abs(node.reset or 0) <= rule.REAL_MAX
            require(fits, node, "has a threshold or reset out of range")
        case op.RealConv():
            _check_filter(node, node.filter)
        case op.Encoder():
            _check_filter(node, node.filter)
            current = np.full(len(node.filter.weights), -rule.REAL_MIN)
            _check_neurons(node, node.neurons, current, steps, rule.ACCUMULATOR_MAX // 2)
        case op.SpikingConv():
            require(node.weights.shape[1] % 2, node, "has a kernel of even size")
            require(
                rule.MIN_WEIGHT_BITS <= node.bits <= rule.WEIGHT_BITS,
                node,
                f"has {node.bits}-bit weights",
            )
            unused = (1 << rule.WEIGHT_BITS - node.bits) - 1
            require(not (node.weights & unused).any(), node, f"has weights over {node.bits} bits")
            current = current_reach(node.weights, edges[node.sources[0]].peak)
            _check_neurons(node, node.neurons, current, steps, rule.MEMBRANE_MAX)
            _check_chip_fields(node)


def _check_channels(node: op.Node, channels: int, *arrays: NDArray) -> None:
    whole = all(array.dtype == np.int32 and array.shape == (channels,) for array in arrays)
    require(whole, node, "needs one int32 constant for each channel")


def _check_filter(node: op.Node, layer: op.Filter) -> None:
    _check_channels(node, len(layer.weights), layer.gain, layer.bias)
    require(0 <= layer.shift < 31 and filter_fits(layer), node, "has a sum that can overflow")


def _check_neurons(
    node: op.Node, neurons: op.Neurons, current: NDArray, steps: int, limit: int
) -> None:
    _check_channels(node, len(current), neurons.bias, neurons.reset, neurons.threshold)
    require(0 <= neurons.decay < rule.DECAY_ONE, node, "has a decay outside 0 to 1")
    require(neurons.reset.min() >= 0, node, "has a negative reset")
    in_range = neurons.threshold.min() >= 0 and neurons.threshold.max() <= rule.THRESHOLD_MAX
    require(in_range, node, f"has a threshold outside 0 to {rule.THRESHOLD_MAX:,}")
    drive = current + np.abs(neurons.bias.astype(float))
    reach = rule.membrane_reach(drive, neurons.reset, neurons.decay, steps).max()
    require(reach <= limit, node, f"has a membrane that can reach {reach:,.0f}, over {limit:,}")


def _check_chip_fields(node: op.SpikingConv) -> None:
    bias, reset, threshold = node.neurons.bias, node.neurons.reset, node.neurons.threshold
    for name, values, exponent in (
        ("bias", bias, rule.exponent_for(np.abs(bias).max(), rule.SIGNED_MANTISSA_MAX)),
        ("reset", reset, rule.exponent_for(reset.max(), rule.UNSIGNED_MANTISSA_MAX)),
        ("threshold", threshold, rule.exponent_for(threshold, rule.THRESHOLD_MANTISSA_MAX)),
    ):
        fits = np.max(exponent) <= rule.EXPONENT_MAX and not (values % (1 << exponent)).any()
        require(fits, node, f"has a {name} that the chip's mantissa and exponent cannot hold")

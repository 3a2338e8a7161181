"""Each kernel alone, at the shapes and magnitudes where vectors and narrow sums could go wrong."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scalar_rules
from random_graphs import random_filter, random_neurons, random_sampler

from eas_neuro import graph as op
from eas_neuro.backends.cpu.events import list_events
from eas_neuro.backends.cpu.filters import FilterLayer
from eas_neuro.backends.cpu.neurons import NeuronLayer
from eas_neuro.backends.cpu.sampler import SamplerLayer
from eas_neuro.backends.cpu.spiking import SynapseLayer


def run_spiking(x, weights, stride, neurons):
    padding = (weights.shape[1] // 2,) * 2
    synapses = op.Synapses(weights.astype(np.int8), stride=(stride, stride), padding=padding)
    return NeuronLayer(neurons, len(x))(SynapseLayer(synapses)(list_events(x.astype(np.uint8))))


@pytest.mark.parametrize("activity", [0, 0.15, 1])
@pytest.mark.parametrize(
    ("reads", "channels", "size", "stride"),
    [(1, 29, 5, 1), (17, 65, 3, 2), (48, 130, 1, 2), (40, 256, 1, 1), (70, 16, 3, 1)],
)
def test_spiking_layers_of_any_width_at_any_activity(reads, channels, size, stride, activity):
    rng = np.random.default_rng(reads)
    x = rng.binomial(2, activity, (3, 3, 5, reads))
    weights = rng.integers(-128, 128, (channels, size, size, reads))
    neurons = random_neurons(rng, channels, 35 * size * reads**0.5)
    currents = [
        scalar_rules.correlate(step, weights, (stride,) * 2, (size // 2,) * 2) for step in x
    ]
    expected = scalar_rules.fire(currents, neurons)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(run_spiking(x, weights, stride, neurons), expected)


@pytest.mark.parametrize("channels", [64, 128])
@pytest.mark.parametrize(
    ("reads", "size", "peak"), [(255, 1, 1), (256, 1, 1), (257, 1, 1), (100, 3, 1), (3, 3, 255)]
)
def test_sums_past_int16_are_exact(reads, size, peak, channels):
    rng = np.random.default_rng(0)
    extremes = rng.choice([-128, 127], channels)
    weights = np.broadcast_to(extremes[:, None, None, None], (channels, size, size, reads))
    x = np.full((1, size, size, reads), peak)
    bias = (-extremes * x.sum()).astype(np.int32)
    nothing = np.zeros(channels, np.int32)
    for excess in (0, 1):
        spikes = run_spiking(x, weights, 1, op.SoftLIF(0, bias + excess, nothing, nothing))
        assert (spikes[0, size // 2, size // 2] == excess).all()


def test_neurons_decay_exactly_where_the_product_passes_32_bits():
    rng = np.random.default_rng(0)
    currents = rng.integers(-32768, 32768, (6, 2, 2, 200)).astype(np.int16)
    currents[1::2] = -(currents[::2] * (4001 / 4096)).astype(np.int16)
    nothing = np.zeros(200, np.int32)
    neurons = op.SoftLIF(4001, nothing, nothing, rng.integers(0, 64, 200).astype(np.int32))
    expected = scalar_rules.fire(currents, neurons)
    assert 0.1 < expected[1].mean() < 0.9
    np.testing.assert_array_equal(NeuronLayer(neurons, 6)(currents), expected)


@pytest.mark.parametrize(
    ("reads", "channels", "size", "stride", "padding", "activation"),
    [
        (1, 1, 7, 1, 3, "none"),
        (2, 4, 5, 1, 2, "relu"),
        (3, 5, 3, 2, 0, "lrelu"),
        (2, 24, 6, 2, 2, "silu"),
        (19, 33, 1, 2, 0, "none"),
        (2, 16, 2, 1, 1, "relu"),
    ],
)
def test_filters_on_flat_input_with_extreme_spots(
    reads, channels, size, stride, padding, activation
):
    rng = np.random.default_rng(size)
    layer = random_filter(rng, reads, channels, size, stride, padding, strength=20)
    x = np.tile(rng.integers(-300, 300, reads), (2, 13, 70, 1)).astype(np.int16)
    spots = rng.random(x.shape) < 0.006 / reads
    x[spots] = rng.choice([-32768, 32767], spots.sum())
    filtered = np.array([scalar_rules.filtered(step, layer) for step in x])
    assert {-32768, 32767} <= set(filtered.flat)
    expected = scalar_rules.each(scalar_rules.ACTIVATIONS[activation], filtered)
    np.testing.assert_array_equal(FilterLayer(layer, activation)(x), expected)


def test_a_skipped_tile_misses_no_single_change():
    layer = FilterLayer(random_filter(np.random.default_rng(0), 2, 4, 5, strength=4))
    lone = np.zeros((1, 5, 5, 2), np.int16)
    lone[0, 2, 2, 1] = 999
    trace, rest = layer(lone), layer(0 * lone)[0, 0, 0]
    assert (trace != rest).any(3).all()
    for row, column in product(range(8), range(36)):
        x = np.pad(lone, ((0, 0), (row, 7 - row), (column, 35 - column), (0, 0)))
        expected = np.tile(rest, (*x.shape[:3], 1))
        expected[:, row : row + 5, column : column + 5] = trace
        np.testing.assert_array_equal(layer(x), expected)


@pytest.mark.parametrize("readout", ["sum", "avg", "last"])
@pytest.mark.parametrize("reset", [0, None, -30])
@pytest.mark.parametrize(("adaptive", "flush"), [(True, False), (True, True), (False, False)])
def test_sampler_readouts_at_a_size_that_fills_no_vector(readout, reset, adaptive, flush):
    rng = np.random.default_rng(3)
    options = {"readout": readout, "reset": reset, "adaptive": adaptive, "flush": flush}
    node = replace(random_sampler(rng, 2, 2), slices=2 if adaptive else 1, **options)
    bins = rng.choice([0, 256, 700, 32767], (5, 3, 7, 2), p=[0.5, 0.3, 0.19, 0.01])
    expected = scalar_rules.sample(bins, node)
    assert 0 < expected[1].mean() < 1
    layer = SamplerLayer(node, op.Edge(node.slices, 3, 7, 2).fixed())
    for value, wanted in zip(layer(bins.astype(np.int16)), expected, strict=True):
        np.testing.assert_array_equal(value, wanted)

"""Each kernel alone, at the shapes and magnitudes where vectors and narrow sums could go wrong."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scalar_rules
from random_graphs import (
    random_filter,
    random_hard_neurons,
    random_neurons,
    random_sampler,
    random_synapses,
)

from eas_neuro import graph as op
from eas_neuro.backends.cpu import Program, layers, patches, potential_name


@pytest.fixture(autouse=True)
def small_maps_are_searched_too(monkeypatch):
    monkeypatch.setattr(patches, "_FEWEST_SEARCHED", 0)


@pytest.fixture(params=["events", "dense"])
def either_kernel(request, monkeypatch):
    monkeypatch.setattr(layers, "_EVENT_WEIGHTS", 0 if request.param == "events" else np.inf)


def compiled(node, xs, wanted=None, steps=None):
    """An op as a function of its sources: spikes if they are uint8, and otherwise Q8.8."""
    edges = [op.TensorType(*x.shape) for x in xs]
    inputs = [
        op.Input(name, "", (), e.counting(max(int(x.max()), 1)) if x.itemsize == 1 else e.fixed())
        for name, x, e in zip(node.sources, xs, edges, strict=True)
    ]
    graph = op.Graph((*inputs, node), node.values, steps or max(map(len, xs)))
    program = Program(graph, node.sources, wanted or node.values)
    return lambda *xs: list(program(dict(zip(node.sources, xs, strict=True))).values())


def layer(connections, neurons=None, activation="none"):
    sources = tuple(f"x{index}" for index in range(len(connections)))
    return op.Layer("y", "", sources, tuple(connections), neurons, activation)


def assert_follows_the_rules(node, *xs, steps=None):
    steps = steps or max(map(len, xs))
    currents = scalar_rules.layer_currents(node, [x.astype(int) for x in xs], steps)
    expected = scalar_rules.integrate(currents, node.neurons)
    assert 0 < expected[0].mean() < 1
    np.testing.assert_array_equal(
        compiled(node, xs, ["y", potential_name("y")], steps)(*xs), expected
    )
    return expected


@pytest.mark.parametrize("activity", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("reads", "channels", "size", "stride"),
    [(1, 29, 5, 1), (17, 65, 3, 2), (48, 130, 1, 2), (40, 256, 1, 1), (70, 4, 3, 1)],
)
def test_synapses_of_any_width_at_any_activity(
    reads, channels, size, stride, activity, either_kernel
):
    rng = np.random.default_rng(reads)
    x = rng.binomial(1, activity, (4, 3, 4, reads)).astype(np.uint8)
    synapses = random_synapses(rng, reads, channels, size, stride)
    neurons = random_neurons(rng, channels, 35 * size * reads**0.5)
    assert_follows_the_rules(layer([synapses], neurons), x)


@pytest.mark.parametrize("steps", [1, 17, 64])
@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding"),
    [((1, 1), (7, 5), 1, None), ((2, 1), (2, 3), 3, (2, 3)), ((1, 8), (3, 7), (1, 3), None)],
)
def test_kernels_wider_than_their_map(steps, size, kernel, stride, padding, either_kernel):
    rng = np.random.default_rng(steps)
    x = rng.binomial(1, 0.6, (steps, *size, 5)).astype(np.uint8)
    synapses = random_synapses(rng, 5, 17, kernel, stride, padding)
    assert_follows_the_rules(layer([synapses], random_neurons(rng, 17, 100)), x)


def test_connections_add_up_at_their_exponents_and_a_single_step_is_held(either_kernel):
    rng = np.random.default_rng(0)
    xs = [rng.integers(0, top, (n, 3, 5, 6), np.uint8) for top, n in ((2, 3), (256, 3), (2, 1))]
    connections = [random_synapses(rng, 6, 20, 3, exponent=shift) for shift in (2, 0, 7)]
    assert_follows_the_rules(layer(connections, random_hard_neurons(rng, 20, 30_000)), *xs)


@pytest.mark.parametrize("channels", [64, 128])
@pytest.mark.parametrize(
    ("reads", "size", "peak"), [(255, 1, 1), (256, 1, 1), (257, 1, 1), (100, 3, 1), (3, 3, 255)]
)
def test_sums_past_int16_are_exact(reads, size, peak, channels, either_kernel):
    extremes = np.random.default_rng(0).choice([-128, 127], channels).astype(np.int8)
    weights = np.broadcast_to(extremes[:, None, None, None], (channels, size, size, reads))
    x = np.full((1, size, size, reads), peak, np.uint8)
    bias = np.arange(channels, dtype=np.int32) - extremes.astype(np.int32) * int(x.sum())
    (v,) = compiled(layer([op.Synapses(weights)], op.Accumulator(0, bias)), [x])(x)
    np.testing.assert_array_equal(v.ravel(), 64 * np.arange(channels))


def test_a_patch_too_large_to_number_its_events_is_exact():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (1, 32, 32, 65), np.uint8)
    synapses = random_synapses(rng, 65, 2, 32, 1, 0, dense=True)
    (v,) = compiled(layer([synapses], op.Accumulator(0, np.zeros(2, np.int32))), [x])(x)
    expected = (synapses.weights * x.astype(int)).sum((1, 2, 3))
    np.testing.assert_array_equal(v.ravel(), 64 * expected)


@pytest.mark.parametrize("reset", ["soft", "hard"])
def test_neurons_decay_exactly_where_the_product_passes_32_bits(reset):
    rng = np.random.default_rng(0)
    x = rng.integers(-32768, 32768, (6, 10, 10, 8)).astype(np.int16)
    x[1::2] = -(x[::2] * (4001 / 4096)).astype(np.int16)
    nothing, ones = np.zeros(8, np.int32), np.ones(8, np.int32)
    same = op.QuantizedConv(np.eye(8, dtype=np.int8)[:, None, None], ones, nothing, 0)
    soft = op.SoftLIF(4001, nothing, nothing, rng.integers(0, 64, 8).astype(np.int32))
    neurons = soft if reset == "soft" else op.HardLIF(4001, nothing, 1)
    _, potentials = assert_follows_the_rules(layer([same], neurons), x)
    assert (abs(potentials[0]) * 4001 > 2**31).mean() > 0.5


def test_a_hard_reset_saturates():
    x = np.full((3, 1, 1, 9), 255, np.uint8)
    weights = np.array([127, -128], np.int8).repeat(9).reshape(2, 1, 1, 9)
    node = layer([op.Synapses(weights)], op.HardLIF(4096, np.zeros(2, np.int32), 100))
    _, potentials = assert_follows_the_rules(node, x)
    assert (abs(potentials) == 2**23 - 1).all()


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
def test_convolutions_on_flat_input_with_extreme_spots(
    reads, channels, size, stride, padding, activation
):
    rng = np.random.default_rng(size)
    conv = random_filter(rng, reads, channels, size, stride, padding, strength=20)
    x = np.tile(rng.integers(-300, 300, reads), (2, 13, 70, 1)).astype(np.int16)
    spots = rng.random(x.shape) < 0.006 / reads
    x[spots] = rng.choice([-32768, 32767], spots.sum())
    filtered = np.array([scalar_rules.filtered(step, conv) for step in x])
    assert {-32768, 32767} <= set(filtered.flat)
    expected = scalar_rules.each(scalar_rules.ACTIVATIONS[activation], filtered)
    np.testing.assert_array_equal(compiled(layer([conv], None, activation), [x])(x)[0], expected)


@pytest.mark.parametrize(("reads", "channels"), [(2, 4), (12, 16)])
def test_a_copied_pixel_misses_no_single_change(reads, channels):
    conv = random_filter(np.random.default_rng(0), reads, channels, 5, strength=20)
    lone = np.zeros((2, 5, 5, reads), np.int16)
    lone[1, 2, 2, -1] = 999
    trace = np.array([scalar_rules.filtered(step, conv) for step in lone])
    assert (trace[1] != trace[0]).any(2).all()
    run = compiled(layer([conv]), [np.zeros((2, 8, 80, reads), np.int16)])
    for row, column in product(range(4), range(76)):
        x = np.pad(lone, ((0, 0), (row, 3 - row), (column, 75 - column), (0, 0)))
        expected = np.tile(trace[0, 0, 0], (*x.shape[:3], 1))
        expected[:, row : row + 5, column : column + 5] = trace
        np.testing.assert_array_equal(run(x)[0], expected)


@pytest.mark.parametrize("readout", ["sum", "avg", "last"])
@pytest.mark.parametrize("reset", [0, None, -30])
@pytest.mark.parametrize(("adaptive", "flush"), [(True, False), (True, True), (False, False)])
def test_sampler_readouts_at_a_size_that_fills_no_vector(readout, reset, adaptive, flush):
    rng = np.random.default_rng(3)
    options = {"readout": readout, "reset": reset, "adaptive": adaptive, "flush": flush}
    node = replace(random_sampler(rng, 2, 2), slices=2 if adaptive else 1, **options)
    bins = rng.choice([0, 256, 700, 32767], (5, 3, 7, 2), p=[0.5, 0.3, 0.19, 0.01]).astype(np.int16)
    expected = scalar_rules.sample(bins, node)
    assert 0 < expected[1].mean() < 1
    run = compiled(node, [bins])
    run(bins[::-1])  # It must leave nothing behind.
    for value, wanted in zip(run(bins), expected, strict=True):
        np.testing.assert_array_equal(value, wanted)


@pytest.mark.parametrize(
    ("channels", "sizes", "gated"),
    [(2, (5, 3), True), (1, (3, 1, 3), True), (3, (3,), True), (4, (1, 3), False)],
)
def test_a_sampler_skips_only_the_blocks_that_are_at_rest(channels, sizes, gated):
    """Lone events lie at the ends of blocks and of the map, and a wide plain lies between."""
    rng = np.random.default_rng(channels)
    wide = 2 * channels if gated else channels

    def stack():
        reads = [channels] + [wide] * (len(sizes) - 1)
        pairs = zip(reads, sizes, strict=True)
        return tuple(random_filter(rng, count, wide, size, strength=4) for count, size in pairs)

    stacks = {"input_stack": stack(), "spike_stack": stack(), "leak": None if gated else 3000}
    node = replace(random_sampler(rng, channels, 2), **stacks, threshold=200)
    bins = np.zeros((3, 9, 67, channels), np.int16)
    for step, row, column in ((2, 4, 14), (2, 0, 66), (1, 8, 17), (1, 3, 63), (0, 5, 0)):
        bins[step, row, column, -1 if step else 0] = 5000
    expected = scalar_rules.sample(bins, node)
    assert 0 < expected[1].mean() < 0.5
    run = compiled(node, [bins])
    run(np.full_like(bins, 900))
    np.testing.assert_equal(run(bins), list(expected))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (4, 2), (5, 3)])
def test_overlapping_patches_share_events_along_a_row_too_long_to_number(size, stride, monkeypatch):
    rng = np.random.default_rng(size)
    x = rng.binomial(1, 0.3, (2, size, 450, 64)).astype(np.uint8)
    x[:, :, 40:60] = 0  # Copied pixels leave a gap between two picked ones.
    synapses = random_synapses(rng, 64, 40, size, stride, 0)
    node, results = layer([synapses], op.Accumulator(4096, np.zeros(40, np.int32))), []
    monkeypatch.setattr(layers, "span_for", lambda plan, y, sums: len(y.pixels))
    for fewest_weights in (0, np.inf):
        monkeypatch.setattr(layers, "_EVENT_WEIGHTS", fewest_weights)
        results += compiled(node, [x])(x)
    assert results[0].any()
    np.testing.assert_array_equal(*results)


def test_a_paused_search_changes_no_value():
    rng = np.random.default_rng(0)
    node = layer([random_filter(rng, 2, 16, 3)])
    noise = rng.integers(-999, 999, (1, 4, 30, 2)).astype(np.int16)
    flat = np.pad(noise[:, :, :3], ((0, 0), (0, 0), (0, 27), (0, 0)))
    run, (expected,) = compiled(node, [noise]), compiled(node, [flat])(flat)
    run(noise)
    for _ in range(patches._PAUSE_WINDOWS + 2):
        np.testing.assert_array_equal(run(flat)[0], expected)


def test_a_sum_of_bins_saturates_once():
    x = np.random.default_rng(0).integers(-32768, 32768, (5, 3, 41, 2)).astype(np.int16)
    (y,) = compiled(op.TimeSum("y", "", ("x",)), [x])(x)
    assert {-32768, 32767} < set(y.flat)
    np.testing.assert_array_equal(y[0], x.sum(0).clip(-32768, 32767))

from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph
from small_networks import compiled
from tiny_graphs import chain_graph, residual_graph, saturated_graph, with_node

from eas_neuro.models import configure
from eas_neuro.targets import loihi2 as chip
from eas_neuro.targets.loihi2.range_checks import input_bounds


def test_only_what_reads_real_numbers_or_counts_stays_on_the_host():
    graph = random_graph(0)
    on_host = [node.name for node in graph.nodes if chip.placement(graph, node)[0] == "host"]
    assert on_host == ["bins", "sampler", "stem", "encoder", "output.count", "lateral.count"]


@pytest.mark.parametrize(("steps", "period"), [(1, 2), (2, 4), (3, 4), (4, 8), (7, 8), (8, 16)])
def test_a_soft_resets_window_is_the_next_power_of_two_above_its_steps(steps, period):
    assert chip.lower(residual_graph(steps)).period == period


@pytest.mark.parametrize("depth", [0.33, 0.67, 2])
def test_every_spike_arrives_on_time_within_the_delay_limit(depth):
    settings = configure(depth=depth, input_size=(64, 64), use_spike="full_spike_v2")
    lowered = chip.lower(compiled(settings).graph)
    depths = {name: population.depth for name, population in lowered.populations.items()}
    links = [c for c in lowered.connections if c.source not in ("clock", c.target)]
    delays = [getattr(link, "delay", 0) for link in links]
    assert [depths[link.target] - depths[link.source] - 1 for link in links] == delays
    assert max(delays) == 62 if depth == 2 else 20 < max(delays) < 62
    copies = [(p.value, p.depth) for p in lowered.on_chip if p.role != "readout"]
    assert len(set(copies)) == len(copies), "a relay is not shared"


def test_narrow_skips_need_no_relay():
    def relays(channels):
        lowered = chip.lower(residual_graph(channels=channels))
        return [p.name for p in lowered.on_chip if p.role == "relay"]

    assert (relays(32), relays(33)) == ([], ["first+1"])


def test_a_network_that_does_not_spike_leaves_the_chip_empty():
    lowered = chip.lower(compiled(configure(use_spike=False, input_size=(64, 64))).graph)
    assert (lowered.on_chip, lowered.neurons, lowered.latency) == ([], 0, 0)


@pytest.mark.parametrize(("steps", "period"), [(1, 1), (2, 2), (3, 4), (16, 16), (60, 64)])
def test_a_chain_of_hard_resets_is_plain_neurons_and_a_readout(steps, period):
    lowered = chip.lower(chain_graph(steps))
    assert lowered.period == period and not chip.overflows(lowered)
    assert [p.role for p in lowered.on_chip] == ["layer", "layer", "readout", "readout"]
    assert [c.purpose for c in lowered.connections] == ["weights", "weights", "readout", "readout"]
    assert (lowered.values_in, lowered.values_out) == (period * 4 * 6 * 16, 2 * 4 * 6 * 4)


def test_a_watched_layer_shares_its_readout_which_is_then_read_at_every_step():
    lowered = chip.lower(chain_graph(4), ["layer0", "held"])
    readouts = [(r.value, r.every_step) for r in lowered.readouts]
    assert readouts == [("layer0", True), ("layer1.count", False)]


@pytest.mark.parametrize("seed", range(4))
def test_the_input_bound_covers_weights_bias_reset_and_blanking_together(seed):
    graph = random_graph(seed, steps=3)
    lowered = chip.lower(graph)
    for name in ("main", "branch", "second_branch"):
        layer, neurons = graph[name], graph[name].neurons
        up, down = layer.bounds(graph.reads(layer))
        (blank,) = (c for c in lowered.into(name) if c.purpose == "blank")
        blanking = -blank.weights.min(1) << blank.exponent
        high, low = input_bounds(lowered, lowered.populations[name])
        np.testing.assert_array_equal(high, up + neurons.bias.clip(min=0))
        lowest = np.maximum(down - neurons.bias.clip(max=0), blanking) + neurons.reset
        np.testing.assert_array_equal(low, lowest)


def test_the_soft_reset_counts_towards_the_16_bits():
    graph = saturated_graph(30, 121, decay=1000)
    assert chip.overflows(chip.lower(graph)) == [
        "first's input can add up to -32,925, which is over 16 bits."
    ]
    gentler = replace(graph["first"].neurons, reset=np.full(30, 98, np.int32))
    assert not chip.overflows(chip.lower(with_node(graph, "first", neurons=gentler)))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("bias", 129, "a bias that the chip's mantissa and exponent cannot hold"),
        ("reset", 257, "a reset that the chip's mantissa and exponent cannot hold"),
        ("threshold", 4097, "a threshold that the chip's mantissa and exponent cannot hold"),
        ("reset", 32640, "a membrane potential of up to"),
    ],
)
def test_a_layer_that_the_chip_cannot_hold_exactly_is_named(field, value, message):
    graph = residual_graph()
    neurons = replace(graph["last"].neurons, **{field: np.full(4, value, np.int32)})
    graph = with_node(graph, "last", neurons=neurons)
    (fault,) = chip.faults(graph, chip.lower(graph))
    assert fault.startswith(f"last has {message}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delay": 63}, "a delay of 63, and Loihi 2 holds 0 to 62"),
        ({"exponent": 8}, "a reset exponent of 8"),
        ({"weights": np.array([-256, -1])}, "a reset mantissa of -256"),
        ({"weights": np.array([-1, 128])}, "a reset mantissa of 128"),
        ({"du": 4096}, "a decay of 4,096"),
        ({"vth": 1 << 17}, "a threshold of 131,072"),
        ({"bias_mant": np.array([-4097])}, "a bias mantissa of -4,097"),
    ],
)
def test_a_constant_too_wide_for_its_field_is_named(change, message):
    lowered = chip.lower(residual_graph())
    layer, (reset, *others) = lowered.populations["first"], lowered.connections
    if hasattr(reset, *change):
        lowered = replace(lowered, connections=(replace(reset, **change), *others))
    else:
        lowered = replace(
            lowered, populations=lowered.populations | {"first": replace(layer, **change)}
        )
    assert chip.faults(residual_graph(), lowered)[0].startswith(f"first needs {message}")

from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph
from small_networks import compiled
from tiny_graphs import residual_graph

from eas_neuro import graph as op
from eas_neuro.settings import Settings
from eas_neuro.targets import loihi2 as chip
from eas_neuro.targets.loihi2.fields import check_fields


def test_only_what_reads_real_numbers_or_counts_stays_on_the_host():
    graph = random_graph(0)
    on_host = [node.name for node in graph.nodes if chip.placement(graph, node)[0] == "host"]
    assert on_host == ["bins", "sampler", "stem", "encoder", "output.count", "lateral.count"]


@pytest.mark.parametrize(("steps", "period"), [(1, 2), (2, 4), (3, 4), (4, 8), (7, 8), (8, 16)])
def test_a_window_is_the_next_power_of_two_above_its_steps(steps, period):
    assert chip.lower(residual_graph(steps)).period == period


@pytest.mark.parametrize("depth", [0.33, 0.67, 2])
def test_every_spike_arrives_on_time_within_the_delay_limit(depth):
    settings = Settings(depth=depth, input_size=(64, 64), use_spike="full_spike_v2")
    lowered = chip.lower(compiled(settings).graph)
    depths = {name: population.depth for name, population in lowered.populations.items()}
    links = [c for c in lowered.connections if c.source not in ("clock", c.target)]
    delays = [getattr(link, "delay", 0) for link in links]
    assert [depths[link.target] - depths[link.source] - 1 for link in links] == delays
    assert max(delays) == 62 if depth == 2 else 20 < max(delays) < 62
    copies = [(p.value, p.depth) for p in lowered.on_chip]
    assert len(set(copies)) == len(copies), "a relay is not shared"


def test_narrow_skips_need_no_relay():
    def relays(channels):
        lowered = chip.lower(residual_graph(channels=channels))
        return [p.name for p in lowered.on_chip if p.role == "relay"]

    assert (relays(32), relays(33)) == ([], ["first+1"])


def test_a_network_that_does_not_spike_leaves_the_chip_empty():
    lowered = chip.lower(compiled(Settings(use_spike=False, input_size=(64, 64))).graph)
    assert (lowered.on_chip, lowered.neurons, lowered.latency) == ([], 0, 0)


def test_an_upsampled_sum_is_refused_by_name():
    nodes = (*residual_graph().nodes[:6], op.Upsample("up", "fpn", ("sum",)))
    with pytest.raises(op.GraphError, match="up reads a sum"):
        chip.lower(op.Graph(nodes, ("up",), 3))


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
        lowered = replace(lowered, populations={"first": replace(layer, **change)})
    with pytest.raises(op.GraphError, match=f"first needs {message}"):
        check_fields(lowered)

import numpy as np
import pytest
from small_networks import compiled, lively_network, poisson_bins

from eas_neuro.graph import Conv, Int8Conv
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.models.checkpoint import from_module, load_checkpoint
from eas_neuro.runtime.floating import as_graph_values


def parts(checkpoint, bins, bits):
    """The host graph, the float network's inputs to it, and the float network's rows."""
    graph, host = compiled(checkpoint.config, checkpoint.weights, ann_bits=bits)
    trace = checkpoint.network.trace(bins)
    values = as_graph_values(graph, bins, trace, graph.outputs)
    assert all(value.any() for value in values.values())
    return host, values, trace["output"]


def rows_of(host, values):
    return Interpreter(host)(values)["rows"][0, 0]


def eight_bit_weights(host):
    convs = (node.connection for node in host.nodes if isinstance(node, Conv))
    return [conv.weights for conv in convs if isinstance(conv, Int8Conv)]


def small(bits, **changes):
    network = lively_network(**changes)
    return parts(from_module(network), poisson_bins(network.config.settings, 0), bits)


@pytest.fixture(scope="module")
def head():
    return small(8)


@pytest.mark.parametrize("use_spike", [False, True, "full_spike", "full_spike_v2"])
def test_the_float_part_gives_the_networks_rows(use_spike):
    host, values, expected = small(32, use_spike=use_spike, embedding="count")
    found = rows_of(host, values)
    for rows in (found, expected):
        # Sizes are exponentials, which an untrained network takes to 1e26.
        rows[:, 2:4] = np.log1p(rows[:, 2:4])
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-3)


def test_eight_bits_move_confident_boxes_by_under_a_pixel(reference_run):
    checkpoint = load_checkpoint(reference_run / "best_ckpt.pth")
    with np.load(reference_run / "golden.npz") as golden:
        host, values, expected = parts(checkpoint, golden["0/bins"], 8)
    assert bool(eight_bit_weights(host)) == (reference_run.name != "spiking_head")
    error, confident = np.abs(rows_of(host, values) - expected), expected[:, 4] > 0.5
    assert confident.any()
    assert error[confident, :4].max() < 1 and error[confident, 4:].max() < 0.1


def test_slices_never_meet_eight_bits():
    assert not eight_bit_weights(small(8, use_spike=False)[0])


def test_no_pair_of_eight_bit_products_can_saturate_int16(head):
    peaks = [np.abs(weights.astype(int)).max() for weights in eight_bit_weights(head[0])]
    assert len(peaks) == 15 and 2 * 255 * max(peaks) <= 32767


@pytest.mark.parametrize("count", [0, 3])
def test_eight_bits_hold_when_nothing_or_everything_fires(head, count):
    host, values, _ = head
    values = {name: np.full_like(value, count) for name, value in values.items()}
    scores, expected = (rows_of(part, values)[:, 4:] for part in (host, small(32)[0]))
    assert expected.std() > 0.02
    assert np.abs(scores - expected).mean() < 0.01

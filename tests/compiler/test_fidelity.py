"""The integer graph against the float network that it came from."""

import json

import numpy as np
import pytest
from small_networks import compiled, lively, lively_network, poisson_bins

from eas_neuro import export
from eas_neuro.api.verification import float_disagreement
from eas_neuro.arithmetic import ONE, REAL_MAX
from eas_neuro.backends.cpu import Program
from eas_neuro.events import open_split
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.models import configure
from eas_neuro.models.checkpoint import from_module, load_checkpoint
from eas_neuro.runtime.floating import as_graph_values

UNSEEN = [
    {"depth": 0.67, "width": 0.1875, "T": 4, "Ts": 4, "Tm": 6, "embedding_ksize": 3},
    {"depth": 1.0, "T": 2, "Tm": 3, "use_spike": True, "embedding_depth": 1, "embedding_ksize": 7},
    {"use_spike": "full_spike_v2", "T": 5, "Ts": 5, "write_zero": False, "readout": "avg"},
    {"embedding": "rsnn", "T": 1, "norm": True, "act": "lrelu", "reset": None},
    {"embedding": "snn", "T": 8, "thresh": 0.5, "act": "relu", "width": 0.109375},
    {"embedding": "count", "aggregation": "voxel_cube"},
    {"use_spike": False, "abs": True},
]


def each_node_alone(graph, network, bins):
    """Yield each node's name, its float output, and its integer output from float inputs."""
    trace = network.trace(bins)
    exact = as_graph_values(graph, bins, trace, graph.edges)
    for node in graph.nodes[1:]:
        if node.stage != "sampler":
            given = {name: exact[name] for name in node.sources}
            yield node, exact[node.name], Program(graph, given, [node.name])(given)[node.name]


def wrong_share(graph, network, windows):
    layers = float_disagreement(graph, network, windows).values()
    assert all(layer.spikes for layer in layers)
    return sum(layer.wrong for layer in layers) / sum(layer.spikes for layer in layers)


def test_under_one_percent_of_reference_spikes_are_wrong(reference_run, digits):
    checkpoint, split = (
        load_checkpoint(reference_run / "best_ckpt.pth"),
        open_split(digits / "test"),
    )
    graph = compiled(checkpoint.config, checkpoint.weights).graph
    windows = [split.frame(index, checkpoint.config.settings).bins() for index in range(0, 300, 40)]
    assert 0 < wrong_share(graph, checkpoint.network, windows) < 0.01


def test_calibration_lowers_the_error_on_other_data(shared, digits):
    checkpoint = load_checkpoint(shared / "reference/spiking_fpn/best_ckpt.pth")
    test = open_split(digits / "test")
    windows = [test.frame(index, checkpoint.config.settings).bins() for index in (0, 100, 200)]
    plain = export(checkpoint.path, bits=4)
    calibrated = export(checkpoint.path, bits=4, calibrate=open_split(digits / "train"))
    errors = [wrong_share(b.graph, checkpoint.network, windows) for b in (plain, calibrated)]
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    "changes", UNSEEN, ids=lambda changes: "-".join(map(str, changes.values()))
)
def test_unseen_networks_keep_their_meaning(changes):
    network = lively_network(**changes)
    checkpoint = from_module(network)
    bundle, bins = checkpoint.float_network().compile(), poisson_bins(network.config.settings, 1)
    graph, trace = bundle.graph, network.trace(bins)

    last = [node.name for node in graph.nodes if node.stage == "sampler"][-1]
    slices = Program(graph, (), [last])({"bins": bins})[last] / ONE
    assert trace["embedding"].any()
    assert np.isclose(slices, trace["embedding"], rtol=0.02, atol=0.1).mean() > 0.97

    for node, exact, rounded in each_node_alone(graph, network, bins):
        if not graph.edges[node.name].spikes:
            assert np.abs(exact - rounded).mean() < 0.02 * np.abs(exact).mean()
        elif node not in graph.spiking_layers:
            assert exact.any() and np.array_equal(exact, rounded), node.name
    if graph.spiking_layers:
        assert wrong_share(graph, network, [bins]) < 0.01

    def score_error(host):
        rows = Interpreter(host)(as_graph_values(graph, bins, trace, graph.outputs))["rows"][0, 0]
        return np.abs(rows[:, 4:] - trace["output"][:, 4:]).mean()

    # Spike counts reach the host head exactly, and slices in 1/256ths.
    limit = 1e-4 if graph.spiking_layers else 0.01
    assert score_error(compiled(network.config, checkpoint.weights, ann_bits=32).host) < limit
    # Deep untrained layers magnify any error, so 8 bits are held to what 2% of noise does in float.
    rng = np.random.default_rng(0)
    noisy = {
        key: value * rng.normal(1, 0.02, value.shape) if value.ndim == 4 else value
        for key, value in checkpoint.weights.items()
    }
    assert score_error(bundle.host) < score_error(compiled(network.config, noisy, ann_bits=32).host)


@pytest.mark.parametrize("case", range(14))
def test_integer_samplers_follow_the_authors(shared, case):
    store = np.load(shared / "reference/samplers.npz")
    values = json.loads(str(store[f"{case}/settings"]))
    settings = configure(**values, width=1 / 64, input_size=(32, 32))
    prefix = f"{case}/weights/"
    weights = {key.removeprefix(prefix): store[key] for key in store if key.startswith(prefix)}
    ours = from_module(lively(settings)).weights
    graph = compiled(settings, ours | weights).graph
    # The reference has 24 rows. Those near the zeros that pad it to 32 cannot be compared.
    bins = np.pad(store["bins"], ((0, 0), (0, 0), (0, 8), (0, 0)))
    slices = Program(graph, (), ["sampler"])({"bins": bins})["sampler"][:, :16] / ONE
    expected = store[f"{case}/output"].transpose(0, 2, 3, 1)[:, :16]
    active = (expected != 0) | (slices != 0)
    assert active.sum() > 30
    # Each flipped spike changes the readings of the 9x9 pixels that it feeds back to.
    assert np.isclose(slices, expected, rtol=0.02, atol=0.06)[active].mean() > 0.85


def test_a_flash_saturates():
    network = lively_network(embedding="count")
    graph = from_module(network).float_network().compile().graph
    program, bins = (
        Program(graph, (), ["sampler", *graph.outputs]),
        poisson_bins(network.config.settings, 0),
    )
    bright, blinding = (program({"bins": np.full_like(bins, count)}) for count in (200, 1e9))
    assert (blinding["sampler"] == REAL_MAX).all()
    assert blinding[graph.outputs[0]].any()
    assert all(np.array_equal(bright[name], blinding[name]) for name in graph.outputs)


def test_a_graph_without_weights_has_the_shapes_of_a_real_one():
    checkpoint = from_module(lively_network(norm=True))
    real = compiled(checkpoint.config, checkpoint.weights).graph
    assert compiled(checkpoint.config).graph.edges == real.edges

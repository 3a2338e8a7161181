"""NIR files, as the real libraries write them and as the specification allows."""

import logging
import shlex

import nir
import numpy as np
import pytest
import torch
from torch import nn

from eas_neuro import Session, UserError, export
from eas_neuro.frontends.nir import import_nir
from eas_neuro.graph.interpreter import Interpreter

STEPS, SHAPE = 8, (4, 8, 8)
COUNTS = np.random.default_rng(0).poisson(0.4, (STEPS, 30, 2, 8, 8)).astype(np.float32)
WEIGHT = np.random.default_rng(1).normal(0.02, 0.12, (5, 40)).astype(np.float32)
SPIKES = np.random.default_rng(2).integers(0, 2, (STEPS, 60, 40)).astype(np.float32)
ONES = np.ones(5)


@pytest.fixture
def write(tmp_path):
    def written(*nodes, **named):
        """One graph, or a chain from an input of 40 through a dense layer of 5."""
        graph = nodes[0] if nodes else None
        if not isinstance(graph, nir.NIRGraph):
            chain = {"x": nir.Input([40]), "fc": nir.Linear(WEIGHT), **named, "y": nir.Output([5])}
            graph = nir.NIRGraph(chain, list(zip(chain, list(chain)[1:])), type_check=False)  # noqa: B905
        nir.write(tmp_path / "my net.nir", graph)
        return tmp_path / "my net.nir"

    return written


def assert_gives(path, x, expected, **settings):
    """Exactly in float, and nearly at 8 bits."""
    settings = {"T": STEPS, **settings}
    assert 0.05 < expected.mean() < 0.95
    graph = import_nir(path, settings).graph
    (name,), interpreter = graph.outputs, Interpreter(graph)
    windows = x.swapaxes(0, 1).reshape(-1, *graph.input.shape)
    found = np.stack([interpreter({graph.input.name: window})[name] for window in windows])
    np.testing.assert_array_equal(graph.edges[name].to_source(found), expected)
    with Session(export(path, settings=settings)) as session:
        assert (session(x) != expected).mean() < 0.03


def lif(decay, gain, threshold=1.0, soft=False):
    v, spikes = 0, []
    for x in SPIKES:
        v = decay * v + gain * (x @ WEIGHT.T)
        spikes.append(v > threshold)
        v = np.where(spikes[-1], v - threshold if soft else 0, v)
    return np.array(spikes)


def convolution():
    torch.manual_seed(0)
    conv = nn.Conv2d(2, 4, 3, padding=1).requires_grad_(False)
    conv.weight *= 6
    return conv


@pytest.mark.parametrize("beta", [0.8, 1.0])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_snntorchs_file_shows_its_time_step(write, caplog, beta):
    snn = pytest.importorskip("snntorch")
    from snntorch.export_nir import export_to_nir

    def leaky(shape):
        betas, thresholds = torch.full(shape, beta), torch.full(shape, 0.7)
        return snn.Leaky(betas, thresholds, reset_mechanism="zero", init_hidden=True)

    layers = convolution(), leaky(SHAPE), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(64, 10)
    network = nn.Sequential(*layers, leaky((10,))).requires_grad_(False)
    network[4].weight *= 4
    expected = np.array([network(x).numpy() for x in torch.tensor(COUNTS)])
    path = write(export_to_nir(network, torch.tensor(COUNTS[0, :1]), ignore_dims=[0]))
    with caplog.at_level(logging.INFO):
        assert_gives(path, COUNTS, expected)
    assert "dt=0.0001" in caplog.text and "reset=soft" in caplog.text


@pytest.mark.parametrize(
    ("settings", "warns"),
    [({}, True), ({"dt": "sinabs"}, True), ({"reset": "hard"}, False), ({"dt": 1e-4}, False)],
)
def test_a_library_that_subtracts_by_default_gets_a_warning(write, caplog, settings, warns):
    path = write(neurons=nir.LIF(ONES * 4e-4, ONES * 4, ONES * 0, ONES))
    with caplog.at_level(logging.WARNING):
        export(path, settings={"T": STEPS, **settings})
    assert ("reset=soft" in caplog.text) == warns


def test_norses_file_needs_its_library_named(write):
    norse = pytest.importorskip("norse.torch")
    constants = {"tau_mem_inv": 400.0, "v_th": 0.8, "v_leak": 0.0, "v_reset": 0.0}
    neurons = norse.LIFBoxParameters(**{k: torch.full(SHAPE, v) for k, v in constants.items()})
    network, state, expected = (
        norse.SequentialState(convolution(), norse.LIFBoxCell(neurons)),
        None,
        [],
    )
    for x in torch.tensor(COUNTS):
        spikes, state = network(x, state)
        expected.append(spikes.detach().numpy())
    graph = norse.to_nir(network, torch.tensor(COUNTS[0, 0]))
    graph.infer_types()
    with pytest.raises(UserError, match=r"snntorch, norse, sinabs.*--set T=8 --set dt=SECONDS"):
        export(write(graph), settings={"T": STEPS})
    assert_gives(write(graph), COUNTS, np.array(expected), dt="norse")


@pytest.mark.parametrize(
    ("neurons", "settings", "expected"),
    [
        (nir.IF(ONES, ONES), {}, lif(1, 1)),
        (nir.IF(ONES, ONES), {"reset": "soft"}, lif(1, 1, soft=True)),
        (nir.IF(ONES * 500, ONES), {"dt": 1e-3}, lif(1, 0.5)),
        (nir.IF(ONES, np.arange(1, 6) / 2), {}, lif(1, 1, np.arange(1, 6) / 2)),
        (nir.LIF(ONES * 4e-3, ONES * 3, ONES * 0, ONES), {"dt": "0.001"}, lif(0.75, 0.75)),
        (
            nir.LIF(*map(torch.tensor, (2.0, 1.0, 0.0, 0.3)), torch.tensor(0.0)),
            {"dt": "sinabs"},
            lif(np.exp(-0.5), 1 - np.exp(-0.5), 0.3),
        ),
    ],
)
def test_neurons_follow_their_equations(write, neurons, settings, expected):
    assert_gives(write(neurons=neurons), SPIKES, expected, **settings)


def test_a_time_constant_that_only_looks_like_snntorchs_is_not_trusted(write):
    with pytest.raises(UserError, match="does not state the time step"):
        export(write(neurons=nir.LIF(ONES * 1e-4, ONES, ONES * 0, ONES)), settings={"T": STEPS})


def test_a_nested_graph_lends_its_name_and_an_integrator_gives_its_potential(write):
    inner = nir.NIRGraph.from_list(nir.Scale(ONES * 2), nir.IF(ONES, ONES))
    path = write(block=inner, out=nir.LI(ONES * 2, ONES * 4, ONES * 0))
    with Session(export(path, settings={"T": STEPS, "dt": 1}), watch="block.if") as session:
        y = session(SPIKES)
    spikes = session.spikes["block.if"]
    assert (spikes != lif(1, 2)).sum() <= 0.02 * spikes.sum()
    decays = np.tril(0.5 ** np.subtract.outer(range(STEPS), range(STEPS)))
    np.testing.assert_allclose(y, 2 * np.tensordot(decays, spikes, 1), atol=0.01)


def test_counts_get_headroom_that_costs_no_precision(write):
    path = write(neurons=nir.IF(ONES, ONES))
    plain, binary, real = (
        export(path, settings={"T": STEPS, **more})
        for more in ({}, {"max_count": 1}, {"max_count": "none"})
    )
    assert plain.settings.max_count >= 16 and binary.settings.max_count == 1
    weights = (bundle.graph["neurons"].connections[0].weights for bundle in (plain, binary))
    np.testing.assert_array_equal(*weights)
    with Session(real) as session:
        assert (session(SPIKES / 2) != lif(1, 0.5)).mean() < 0.01


def test_the_command_to_paste_gives_the_missing_steps(write, cli):
    refusal = cli("export", write(neurons=nir.IF(ONES, ONES)))
    _, *arguments = shlex.split(refusal.err.split("Run: ")[1].replace("T=N", "T=4"))
    assert (refusal.code, cli(*arguments).code) == (2, 0)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (nir.Delay(ONES), r"odd \(Delay\) cannot be converted.*Conv2d"),
        (nir.CubaLIF(ONES, ONES, ONES, ONES, ONES), r"odd \(CubaLIF\) cannot be converted"),
        (nir.IF(ONES, ONES, ONES / 2), r"odd \(IF\).*v_reset is not 0"),
        (nir.IF(np.ones(4), np.ones(4)), r"odd \(IF\).* \[4\] neurons, and its input is \[5, "),
        (nir.IF(ONES, -ONES), "v_threshold is not positive"),
        (nir.IF(ONES, ONES * np.nan), "NaN"),
        (nir.LIF(ONES, ONES, ONES, ONES), "v_leak is not 0"),
        (nir.LIF(np.arange(2.0, 7), ONES, ONES * 0, ONES), "tau differs"),
        (nir.LIF(ONES / 2, ONES, ONES * 0, ONES), "under one step"),
        (nir.Conv2d((1, 1), np.ones((5, 1, 1, 1)), 1, 0, 1, 5, ONES), "groups is 5"),
        (nir.Linear(np.ones((5, 7))), "odd has weights of shape"),
        (nir.Scale(ONES), "no neurons"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(write, node, message):
    with pytest.raises(UserError, match=message):
        export(write(odd=node), settings={"T": STEPS, "dt": 1})


def test_a_file_given_as_a_model_is_sent_to_export(write, cli):
    result = cli("fit", "-m", write(neurons=nir.IF(ONES, ONES)))
    assert result.code == 2 and "eas-neuro export" in " ".join(result.err.split())

"""NIR files that each library writes, against what that library computes."""

import nir
import numpy as np
import pytest
import torch
from nir_files import assert_gives, in_float
from torch import nn

from eas_neuro import UserError, export

STEPS, SHAPE = 8, (4, 8, 8)
COUNTS = np.random.default_rng(0).poisson(0.4, (STEPS, 30, 2, 8, 8)).clip(max=4).astype(np.float32)
X = torch.tensor(COUNTS)
FLAT = X.flatten(2)


@pytest.fixture
def write(tmp_path):
    def written(graph):
        nir.write(tmp_path / "net.nir", graph)
        return tmp_path / "net.nir"

    torch.manual_seed(0)
    with torch.no_grad():
        yield written


def strong(layer, factor=4):
    layer.weight *= factor
    return layer


def convolution():
    return strong(nn.Conv2d(2, 4, 3, padding=1), 6)


def snntorch_file(write, neurons):
    snn = pytest.importorskip("snntorch")
    from snntorch.export_nir import export_to_nir

    pooled = nn.AvgPool2d(2), nn.Flatten(), strong(nn.Linear(64, 10))
    network = nn.Sequential(convolution(), neurons(snn, SHAPE), *pooled, neurons(snn, (10,)))
    expected = np.array([network(x).numpy() for x in X])
    return write(export_to_nir(network, X[0, :1], ignore_dims=[0])), expected


@pytest.mark.parametrize("beta", [0.8, 1.0, 1.1, -0.1])
@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"reset_mechanism": "zero"}, {"reset": "hard"}),
        ({"reset_mechanism": "zero", "reset_delay": False}, {"reset": "hard"}),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_snntorch(write, beta, options, settings):
    def leaky(snn, shape):
        constants = torch.full(shape, beta), torch.full(shape, 0.7)
        return snn.Leaky(*constants, init_hidden=True, **options)

    path, expected = snntorch_file(write, leaky)
    assert_gives(path, COUNTS, expected, library="snntorch", **settings)


def synaptic(**options):
    def neurons(snn, shape):
        constants = (torch.full(shape, value) for value in (0.5, 0.8, 1.5))
        return snn.Synaptic(*constants, init_hidden=True, **options)

    return neurons


def test_snntorchs_synaptic_neuron_converts_only_with_a_plain_hard_reset(write):
    path, expected = snntorch_file(write, synaptic())
    assert expected.any()
    np.testing.assert_array_equal(in_float(path, COUNTS, library="snntorch", max_count=4), expected)
    with pytest.raises(UserError, match=r"current-based \(CUBA\) and resets by subtraction"):
        export(path, settings={"T": STEPS, "library": "snntorch"})

    path, expected = snntorch_file(write, synaptic(reset_mechanism="zero", reset_delay=False))
    with pytest.raises(UserError, match=r"Synaptic.*--set dt=0\.0001 --set comparison=gt"):
        export(path, settings={"T": STEPS, "library": "snntorch", "reset": "hard"})
    assert_gives(path, COUNTS, expected, reset="hard", dt=1e-4, comparison="gt")


@pytest.mark.parametrize("cell", ["LIFBox", "LIF", "IAF", "LIFBox that subtracts"])
def test_norse(write, cell):
    norse = pytest.importorskip("norse.torch")
    values = {"tau_mem_inv": 400.0, "tau_syn_inv": 300.0, "v_th": 0.8, "v_leak": 0, "v_reset": 0}
    name, _, subtracts = cell.partition(" ")
    kind = getattr(norse, f"{name}Parameters")
    constants = {k: torch.full(SHAPE, float(x)) for k, x in values.items() if k in kind._fields}
    if subtracts:
        constants["reset_method"] = norse.functional.reset.reset_subtract
    neurons = getattr(norse, f"{name}Cell")(kind(**constants))
    network, state, expected = norse.SequentialState(convolution(), neurons), None, []
    for x in X:
        spikes, state = network(x, state)
        expected.append(spikes.numpy())
    (graph := norse.to_nir(network, X[0, 0])).infer_types()
    path, settings = write(graph), {"reset": "soft"} if subtracts else {}
    assert_gives(path, COUNTS, np.array(expected), library="norse", **settings)


def sinabs_file(write, *layers):
    from sinabs.nir import to_nir

    network = nn.Sequential(*layers)
    # Its layers take each sample's steps in a row.
    expected = network(X.transpose(0, 1).flatten(0, 1)).unflatten(0, (-1, STEPS)).transpose(0, 1)
    (graph := to_nir(network, X[:, 0])).infer_types()
    return write(graph), expected.numpy()


@pytest.mark.parametrize("case", ["IAF", "LIF", "LIF unscaled", "LIF reset"])
def test_sinabs(write, case):
    layers = pytest.importorskip("sinabs.layers")
    from sinabs.activation import MembraneReset, SingleSpike

    options, settings = {
        "LIF unscaled": ({"norm_input": False}, {"norm_input": False}),
        "LIF reset": ({"reset_fn": MembraneReset()}, {"reset": "hard"}),
    }.get(case, ({}, {}))
    options |= {"num_timesteps": STEPS, "spike_fn": SingleSpike}

    def neurons(shape):
        if case == "IAF":
            return layers.IAFSqueeze(**options)
        constants = {"tau_mem": torch.full(shape, 3.0), "spike_threshold": torch.full(shape, 0.3)}
        return layers.LIFSqueeze(**constants, **options)

    pooled = layers.SumPool2d(2), nn.Flatten(), strong(nn.Linear(64, 10), 2)
    path, expected = sinabs_file(write, convolution(), neurons(SHAPE), *pooled, neurons((10,)))
    assert_gives(path, COUNTS, expected, library="sinabs", spikes="single", **settings)


def test_sinabs_integrator_takes_its_input_unscaled(write):
    layers = pytest.importorskip("sinabs.layers")
    readout = layers.ExpLeakSqueeze(tau_mem=torch.full(SHAPE, 3.0), num_timesteps=STEPS)
    path, expected = sinabs_file(write, convolution(), readout)
    np.testing.assert_allclose(in_float(path, COUNTS, library="sinabs"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "dt"),
    [
        ("IFNode", {}, 1e-4),
        ("IFNode", {}, 1e-3),
        ("LIFNode", {"v_threshold": 0.4}, 1e-4),
        ("LIFNode", {"decay_input": False}, 1e-4),
        ("LIFNode", {"decay_input": False, "tau": 3.0}, 1e-3),
        ("ParametricLIFNode", {"init_tau": 3.0, "v_threshold": 0.3}, 1e-4),
        ("CUBALIFNode", {}, 1e-4),
    ],
)
def test_spikingjelly(write, kind, options, dt):
    exchange = pytest.importorskip("spikingjelly.activation_based.nir_exchange")
    from spikingjelly.activation_based import functional, neuron

    first, last = (getattr(neuron, kind)(**options) for _ in range(2))
    pooled = nn.AvgPool2d(2), nn.Flatten(), strong(nn.Linear(64, 10))
    network = nn.Sequential(convolution(), first, *pooled, last).eval()
    expected = np.array([network(x).numpy() for x in X])
    functional.reset_net(network)
    path = write(exchange.export_to_nir(network, X[0, :1], dt=dt))
    assert_gives(path, COUNTS, expected, library="spikingjelly")


@pytest.mark.parametrize("dt", [1e-3, 5e-3])
@pytest.mark.parametrize("kind", ["LIFNeuronTorch", "LIFTorch", "ExpSynTorch"])
def test_rockpool(write, kind, dt):
    modules = pytest.importorskip("rockpool.nn.modules")
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules.torch.nir import to_nir

    options = {} if kind == "ExpSynTorch" else {"max_spikes_per_dt": torch.tensor(1.0)}
    dense = modules.LinearTorch((128, 10), weight=torch.randn(128, 10) / 8)
    network = Sequential(dense, getattr(modules, kind)((10,), dt=dt, **options))
    expected = network(FLAT.transpose(0, 1))[0].transpose(0, 1).numpy()
    path, settings = write(to_nir(network)), {"library": "rockpool", "spikes": "single"}
    assert expected.any()
    np.testing.assert_allclose(in_float(path, FLAT, max_count=4, **settings), expected, atol=1e-4)
    if kind == "LIFTorch":
        with pytest.raises(UserError, match="resets by subtraction"):
            export(path, settings={"T": STEPS, **settings})

"""Live modules of snnTorch, sinabs and Norse give what the library itself gives."""

import sys
from functools import cache

import norse.torch as norse
import numpy as np
import pytest
import sinabs
import sinabs.layers as sl
import snntorch as snn
import torch
from jelly_networks import Net, spikes
from library_networks import in_float, own_spikes, random_network
from norse.torch.functional.reset import reset_subtract
from sinabs.activation import MaxSpike, MembraneReset, MembraneSubtract, SingleSpike
from snntorch import utils
from tiny_graphs import need_lava
from torch import nn

from eas_neuro import Session, UserError, export, read_bundle
from eas_neuro.frontends.pytorch import import_module

LIBRARIES = ("snntorch", "sinabs", "norse")
T, N = 8, 3
X = spikes(T, N, 20)
BATCH_FIRST = X.transpose(0, 1)
SINGLE = {"spike_fn": SingleSpike}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@cache
def case(library, seed):
    """The imported network, a batch, and the library's own spikes for it, by layer."""
    module, x = random_network(library, seed)
    network = import_module(module, x[:1] if library == "sinabs" else x[:, :1])
    fired = own_spikes(module, x)
    for y in fired.values():
        assert 0.01 < y.mean() < 0.9
    return network, x, fired


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_float_graph_gives_the_librarys_spikes(library, seed):
    network, x, fired = case(library, seed)
    for name, found in zip(fired, in_float(network.graph, x, list(fired)), strict=True):
        np.testing.assert_array_equal(found, fired[name], err_msg=name)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("library", LIBRARIES)
def test_chip_sim_equals_cpu_and_both_follow_the_library(library, seed):
    need_lava()
    network, x, fired = case(library, seed)
    bundle, found = network.compile(), []
    for backend in ("cpu", "chip-sim"):
        with Session(bundle, backend, watch="neurons.*") as session:
            assert session(x).shape == fired["neurons.2"].shape
            found.append(session.spikes)
    for name in fired:
        assert found[0][name].any()
        np.testing.assert_array_equal(found[0][name], found[1][name], err_msg=name)
    assert (found[0]["neurons.0"] != fired["neurons.0"].numpy()).mean() < 0.01


def dense(reads, gives, gain=3):
    layer = nn.Linear(reads, gives)
    layer.weight.data = (layer.weight.data + 0.2 / reads) * gain
    return layer


def chain(first, last, kind=nn.Sequential, gain=3):
    return kind(dense(20, 16, gain), first, dense(16, 5, gain), last)


def stacked(steps, axis=0):
    return tuple(torch.stack(output, axis) for output in zip(*steps, strict=True))


def hidden(first=None, last=None, **settings):
    first = first or snn.Leaky(0.9, init_hidden=True, **settings)
    return chain(first, last or snn.Leaky(0.8, init_hidden=True, output=True, **settings))


def each_step(module, x):
    """As a user runs a module that takes one step."""
    utils.reset(module)
    return stacked(map(module, x))


def with_state(module, x):
    state, steps = None, []
    for step in x:
        y, state = module(step, state)
        steps.append(y)
    return torch.stack(steps)


def tutorial(steps):
    """snnTorch's tutorials pass each membrane explicitly, and return spikes and membranes."""

    def forward(m, x):
        mem1, mem2, record = m.lif1.init_leaky(), m.lif2.init_leaky(), []
        for step in steps(x):
            spk1, mem1 = m.lif1(m.fc1(step), mem1)
            spk2, mem2 = m.lif2(m.fc2(spk1), mem=mem2)
            record.append((spk2, mem2))
        return stacked(record)

    lifs = {"lif1": snn.Leaky(0.9, learn_beta=True), "lif2": snn.Leaky(1.2, 0.7)}
    return Net(forward, fc1=dense(20, 16), fc2=dense(16, 5), **lifs)


def squeezed(**sizes):
    return chain(sl.IAFSqueeze(**sizes, **SINGLE), sl.ExpLeakSqueeze(tau_mem=3.0, **sizes))


def cells(first, last):
    return chain(first, last, norse.SequentialState, 12)


def norse_readout(m, x):
    return torch.log_softmax(torch.max(with_state(m.cells, x), 0)[0], dim=1)


def call(module, x):
    return module(x)


def output(module, x):
    return module(x)[0]


WRITTEN = {
    "explicit state": (lambda: tutorial(iter), X, call),
    "batch first in, time first out": (lambda: tutorial(lambda x: x.unbind(1)), BATCH_FIRST, call),
    "a static input": (lambda: tutorial(lambda x: [x] * T), X.mean(0), call),
    "init_hidden": (hidden, X, each_step),
    "utils.reset in a loop": (lambda: Net(lambda m, x: each_step(m.net, x), net=hidden()), X, call),
    "reset to zero": (lambda: hidden(reset_mechanism="zero"), X, each_step),
    "reset to zero at once": (
        lambda: hidden(reset_mechanism="zero", reset_delay=False),
        X,
        each_step,
    ),
    "no reset in the last layer": (
        lambda: hidden(last=snn.Leaky(0.8, init_hidden=True, output=True, reset_mechanism="none")),
        X,
        each_step,
    ),
    "Lapicque": (lambda: hidden(snn.Lapicque(0.5, threshold=0.5, init_hidden=True)), X, each_step),
    "Synaptic": (lambda: hidden(snn.Synaptic(0.5, 0.8, init_hidden=True)), X, each_step),
    "sinabs": (lambda: chain(sl.IAF(spike_fn=MaxSpike(1)), sl.ExpLeak(4.0)), BATCH_FIRST, call),
    "tau_syn": (
        lambda: chain(
            sl.LIF(3.0, 2.0, reset_fn=MembraneReset(), **SINGLE),
            sl.LIF(2.0, train_alphas=True, norm_input=False, **SINGLE),
            gain=9,
        ),
        BATCH_FIRST,
        call,
    ),
    "squeezed by batch size": (lambda: squeezed(batch_size=N), BATCH_FIRST.flatten(0, 1), call),
    "squeezed by steps": (lambda: squeezed(num_timesteps=T), BATCH_FIRST.flatten(0, 1), call),
    "FlattenTime": (
        lambda: nn.Sequential(sl.FlattenTime(), squeezed(batch_size=N), sl.UnflattenTime(N)),
        BATCH_FIRST,
        call,
    ),
    "two steps, as many as the pass has windows": (
        lambda: chain(sl.IAF(**SINGLE), sl.IAF(**SINGLE), gain=6),
        BATCH_FIRST[:, :2],
        call,
    ),
    "SequentialState of cells": (lambda: cells(norse.LIFCell(), norse.LICell()), X, with_state),
    "box cells": (
        lambda: cells(
            norse.LIFBoxCell(norse.LIFBoxParameters(reset_method=reset_subtract)), norse.IAFCell()
        ),
        X,
        with_state,
    ),
    "sequences and Lift": (
        lambda: norse.SequentialState(
            norse.Lift(dense(20, 16, 12)), norse.LIF(), norse.Lift(dense(16, 5)), norse.LI()
        ),
        X,
        output,
    ),
    "a lifted cell": (
        lambda: nn.Sequential(dense(20, 16, 12), norse.Lift(norse.LIFCell())),
        X,
        output,
    ),
    "the greatest voltage": (
        lambda: Net(
            norse_readout,
            cells=norse.SequentialState(
                dense(20, 16, 12), norse.LIFCell(), norse.LILinearCell(16, 5)
            ),
        ),
        X,
        call,
    ),
}


def as_tuple(y):
    return y if isinstance(y, tuple) else (y,)


@pytest.mark.parametrize("name", WRITTEN)
def test_what_users_write(name):
    make, x, run = WRITTEN[name]
    expected = as_tuple(run(module := make().eval(), x))
    # That run has left its state in the module.
    for found, y in zip(in_float(import_module(module, x).graph, x), expected, strict=True):
        assert y.std() > 0
        torch.testing.assert_close(torch.tensor(found), y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["batch first in, time first out", "init_hidden", "squeezed by steps", "the greatest voltage"],
)
def test_a_stored_bundle_takes_and_gives_the_modules_axes(name, tmp_path):
    make, x, run = WRITTEN[name]
    export(module := make().eval(), tmp_path / "own.eas.h5", example=x)
    with Session(read_bundle(tmp_path / "own.eas.h5")) as session:
        for found, y in zip(as_tuple(session(x)), as_tuple(run(module, x)), strict=True):
            assert found.shape == y.shape
            assert np.abs(found - y.numpy()).mean() < 0.15 * y.std()


def test_an_integrator_that_8_bits_would_ruin_runs_on_the_host(caplog):
    """Its potential builds up for so long that the chip leaves its weights hardly a level."""
    slow = norse.LICell(norse.LIParameters(torch.tensor(1.0), torch.tensor(1.0)))
    module = norse.SequentialState(
        dense(20, 3000, 12), norse.LIFCell(), nn.Linear(3000, 3, False), slow
    )
    x = spikes(32, 1, 20)
    module[2].weight.uniform_().pow_(3)
    with Session(export(module, example=x)) as session:
        np.testing.assert_allclose(session(x), with_state(module, x), rtol=0.05, atol=0.01)
    assert "Layer 3 runs on the host" in caplog.text


def test_axes_and_outputs_say_what_a_module_does_not_show():
    module = hidden()
    with pytest.raises(UserError, match='axes="NTC" if that is the batch'):
        export(module, example=BATCH_FIRST[:1])
    with pytest.raises(UserError, match="must hold all the steps"):
        export(module, example=X[0])
    with pytest.raises(UserError, match='axes may be "TNC" or "NTC"'):
        export(module, example=X, axes="NCT")
    with pytest.raises(UserError, match="numbers below 2"):
        export(module, example=X, outputs=[2])
    graph = import_module(module, BATCH_FIRST, axes="NTC", outputs=[0]).graph
    (found,) = in_float(graph, BATCH_FIRST)
    assert found.any()
    np.testing.assert_array_equal(found, each_step(module, X)[0].transpose(0, 1))


def test_a_hook_on_a_sinabs_layer_survives_the_copy():
    module = chain(sl.IAF(**SINGLE), sl.ExpLeak(4.0))
    module[1].register_forward_hook(lambda _, __, y: 3 * y)
    (found,) = in_float(import_module(module, BATCH_FIRST).graph, BATCH_FIRST)
    torch.testing.assert_close(torch.tensor(found), module(BATCH_FIRST))
    assert "samna" not in sys.modules


class Doubled(snn.Leaky):
    def _base_state_function(self, input_):
        return super()._base_state_function(2 * input_)


def leaking(m, x):
    mem, record = None, []
    for step in x:
        spk, mem = m.lif(step, None if mem is None else mem / 2)
        record.append(spk)
    return torch.stack(record)


REFUSED = {
    "reset_delay=False": lambda: hidden(reset_delay=False),
    r"1 \(RLeaky\).* recurren": lambda: hidden(
        snn.RLeaky(0.9, linear_features=16, init_hidden=True)
    ),
    r"1 \(Alpha\).* Leaky, Synaptic": lambda: hidden(snn.Alpha(0.9, 0.8, init_hidden=True)),
    r"1 cannot.* current-based": lambda: hidden(snn.Synaptic(0.5, 0.8, init_hidden=True)),
    "drops the input": lambda: hidden(
        snn.Synaptic(0.5, 0.8, init_hidden=True, reset_mechanism="zero")
    ),
    r"outputs=\[0\]": lambda: hidden(last=snn.Synaptic(0.5, 0.8, init_hidden=True, output=True)),
    "several values of beta": lambda: hidden(snn.Leaky(torch.rand(16), init_hidden=True)),
    "graded_spikes_factor=2": lambda: hidden(graded_spikes_factor=2.0),
    r"1 \(Leaky\).* without a reset": lambda: hidden(
        snn.Leaky(0.9, init_hidden=True, reset_mechanism="none")
    ),
    r"1 \(Doubled\).* does not give the spikes": lambda: hidden(Doubled(0.9, init_hidden=True)),
    "neither rest nor": lambda: Net(leaking, lif=snn.Leaky(0.9)),
    r"(?s)several spikes.*SingleSpike.*min_v_mem": lambda: chain(
        sl.IAF(min_v_mem=-1.0), nn.Identity()
    ),
    "subtract_value=0.5": lambda: chain(
        sl.IAF(reset_fn=MembraneSubtract(0.5), **SINGLE), nn.Identity()
    ),
    r"1 \(ALIF\).* IAF, LIF": lambda: chain(sl.ALIF(2.0, 2.0), nn.Identity()),
    r"1 \(LIFRecurrentCell\).* recurren": lambda: cells(
        norse.LIFRecurrentCell(16, 16), norse.LICell()
    ),
    r"1 \(LIFAdExCell\).* LIF, LIFBox": lambda: cells(norse.LIFAdExCell(), norse.LICell()),
    "v_reset=0.5": lambda: cells(norse.LIFCell(norse.LIFParameters(v_reset=0.5)), norse.LICell()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_neuron_and_its_setting(message):
    with pytest.raises(UserError, match=message):
        export(REFUSED[message](), example=X)


def test_a_network_that_sinabs_converted_from_relus_imports():
    ann = nn.Sequential(dense(20, 16), nn.ReLU(), dense(16, 5))
    module = sinabs.from_model(ann, batch_size=N, min_v_mem=None, add_spiking_output=True, **SINGLE)
    x = BATCH_FIRST.flatten(0, 1)
    (found,) = in_float(import_module(module, x).graph, x)
    assert found.any()
    np.testing.assert_array_equal(found, module(x))

"""How a module is called: its batches, its state, and what is left of it afterwards."""

import pickle
import random
import threading

import numpy as np
import pytest
import snntorch
import torch
from jelly_networks import Net
from profiled_networks import HandLIF, Looped, StepLIF, costs, mean, mlp, spikes
from spikingjelly.activation_based import layer, neuron
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from eas_neuro import UserError, profile


def norse_network():
    norse = pytest.importorskip("norse.torch")
    lif = norse.LIF(norse.LIFParameters(v_th=torch.tensor(0.05)))
    return norse.SequentialState(nn.Linear(20, 30), lif, nn.Linear(30, 10), norse.LI())


def sinabs_network():
    layers = pytest.importorskip("sinabs.layers", reason="an optional library")
    return mlp(lambda: layers.IAF(spike_threshold=torch.tensor(0.3)))


NETWORKS = {
    "hand-written": lambda: Looped(*mlp(StepLIF)),
    "SpikingJelly": lambda: mlp(lambda: neuron.ParametricLIFNode(v_threshold=0.3, step_mode="m")),
    "SpikingJelly by steps": lambda: Looped(*mlp(lambda: neuron.IFNode(0.3))),
    "snnTorch": lambda: Looped(*mlp(lambda: snntorch.Leaky(0.9, 0.3, init_hidden=True))),
    "snnTorch with currents": lambda: Looped(
        *mlp(lambda: snntorch.Synaptic(0.8, 0.9, 0.3, init_hidden=True))
    ),
    "Norse": norse_network,
    "sinabs": sinabs_network,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_batch_starts_at_rest_and_the_module_keeps_its_state(name):
    module, x = NETWORKS[name](), spikes(5, 5, 20, most=2)
    fired = []
    hook = module[2].register_forward_pre_hook(lambda _, inputs: fired.append(inputs[0].sum()))
    module(x)
    hook.remove()
    before = [dict(vars(part)) for part in module.modules()]
    buffers = [each.clone() for each in module.buffers()]

    result = profile(module, [x, x, x])
    hidden = float(sum(fired).detach()) / 5
    assert mean(result.total, "ac") == pytest.approx(30 * x.sum().item() / 5 + 10 * hidden)
    assert mean(result.layers[1], "spikes") == pytest.approx(hidden) and hidden > 0
    assert mean(result.total, "updates") == 5 * 40
    assert result.total.counts["spikes"].std == 0
    for part, state in zip(module.modules(), before, strict=True):
        assert vars(part).keys() == state.keys()
        assert all(vars(part)[key] is value for key, value in state.items())
    assert all(map(torch.equal, module.buffers(), buffers))


class Untidy(nn.Module):
    """Changes all that it can in each call, and has no way to reset."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout())
        self.log, self.calls = [], 0
        self.register_buffer("v", torch.zeros(6))

    def forward(self, x):
        self.calls += 1
        self.log.append(random.random() + np.random.rand() + torch.rand(()))
        self.net[0].weight.data.clamp_(-0.1, 0.1)
        self.v += 1
        y = self.net(x.add_(self.v))
        if len(x) == 5:
            raise ValueError("five")
        return y


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_left_changed(fails):
    module, x = Untidy().train(), torch.zeros(5 if fails else 4, 6)

    def state():
        tensors = [*module.state_dict().values(), x, torch.get_rng_state()]
        modes = [(part.training, sorted(vars(part))) for part in module.modules()]
        generators = random.getstate(), np.random.get_state()
        return pickle.dumps([[t.tolist() for t in tensors], modes, module.log, generators])

    before = state()
    if fails:
        with pytest.raises(UserError, match=r"Untidy fails on .*\[5, 6\].*\nValueError: five"):
            profile(module, x)
    else:
        assert costs(profile(module, [x, x]).total) == (36, 0)
    assert state() == before and module.calls == 0
    module(torch.randn(4, 6)).sum().backward()
    assert module.net[0].weight.grad is not None


def test_batches_in_their_usual_forms():
    module, x = nn.Linear(8, 3), spikes(6, 8)
    forms = [
        DataLoader(TensorDataset(x, torch.arange(6)), batch_size=4),
        (each for each in (x[:0], x[:1], x[1:])),
        x.numpy().astype(np.int16),
        x.double(),
        x.bool(),
        [{"input": x, "label": 1}],
    ]
    for batches in forms:
        assert costs(profile(module, batches).total) == pytest.approx((x.sum().item() / 2, 0))
    assert costs(profile(module.bfloat16(), x).total) == (x.sum().item() / 2, 0)


def test_a_module_with_two_inputs_gets_both_and_no_label():
    class Pair(nn.Linear):
        def forward(self, x, y, gain=1):
            return super().forward(gain * (x + y))

    x = spikes(2, 8)
    assert costs(profile(Pair(8, 3), [(x, x, torch.tensor(0.3))]).total) == (3 * x.sum(), 0)


def test_wrappers_are_looked_through():
    module, x = mlp(), spikes(4, 2, 20)
    expected = profile(module, x).total.counts
    for wrapped in (nn.DataParallel(module), nn.Sequential(nn.DataParallel(module))):
        assert profile(wrapped, x).total.counts == expected
    with torch.inference_mode():
        assert profile(module, x.clone()).total.counts == expected


def test_work_outside_the_module_is_not_counted():
    def run(self, x):
        other = threading.Thread(target=lambda: torch.ones(9, 9) @ torch.ones(9, 9))
        other.start()
        other.join()
        return self.fc(x)

    transformed = (torch.randn(2, 4) @ torch.randn(4, 4) for _ in range(2))
    assert costs(profile(Net(run, fc=nn.Linear(4, 3)), transformed).total) == (0, 12)


def convolutional(neurons):
    return nn.Sequential(nn.Conv2d(2, 4, 3), neurons(), nn.Flatten(), nn.Linear(36, 10), neurons())


@pytest.mark.parametrize(("network", "shape"), [(mlp, (20,)), (convolutional, (2, 5, 5))])
@pytest.mark.parametrize(
    "neurons",
    [StepLIF, lambda: neuron.IFNode(0.3), lambda: snntorch.Leaky(0.9, 0.3, init_hidden=True)],
)
def test_a_module_that_takes_one_step_is_called_for_each(network, shape, neurons):
    module, x = network(neurons), spikes(2, 7, 3, *shape)
    expected = profile(Looped(*module), list(x))
    assert mean(expected.layers[-1], "spikes") > 0
    first = profile(module, list(x.transpose(1, 2)), batch_axis=0)
    for found in profile(module, list(x)), first:
        assert (found.layers, found.estimates) == (expected.layers, expected.estimates)
        assert (found.windows, found.steps) == (6, 7)
    still = x[0, 0]
    repeated = profile(Looped(*module), still.expand(5, *still.shape))
    assert profile(module, still, T=5).layers == repeated.layers


def test_a_loaders_labels_show_that_its_samples_come_first():
    module, x = mlp(StepLIF), spikes(10, 6, 20)
    loader = DataLoader(TensorDataset(x, torch.arange(10)), 4)
    with pytest.raises(UserError, match=r"4 labels\. Give batch_axis=0"):
        profile(module, loader)
    found = profile(module, loader, batch_axis=0)
    assert (found.windows, found.steps) == (10, 6)


def test_norses_state_is_passed_from_step_to_step():
    norse, whole, x = pytest.importorskip("norse.torch"), norse_network(), spikes(9, 3, 20)
    cells = norse.SequentialState(whole[0], norse.LIFCell(whole[1].p), whole[2], norse.LICell())
    expected = profile(whole, x)
    assert mean(expected.total, "spikes") > 0
    assert profile(cells, x).total.counts == expected.total.counts


@pytest.mark.parametrize("neurons", [HandLIF, lambda: neuron.IFNode(0.3, step_mode="m")])
def test_the_neurons_show_which_axis_is_time(neurons):
    net, x = mlp(neurons), spikes(3, 8, 20)
    module = Net(lambda self, x: self.net(x.transpose(0, 1)), net=net)
    with pytest.raises(UserError, match=r"run 8 steps of 3 samples\. Give batch_axis=0"):
        profile(module, x)
    with pytest.raises(UserError, match=r"run 4 steps of 2 samples\. Give batch_axis=1"):
        profile(net, spikes(4, 2, 5, 20))
    with pytest.raises(UserError, match=r"run 3 steps of 8 samples\..* x\.transpose\(0, 1\)"):
        profile(net, x, batch_axis=0)


class TimeLast(HandLIF):
    def forward(self, x):
        return super().forward(x.movedim(-1, 0)).movedim(0, -1), x


def test_neurons_with_time_last_are_not_taken_to_run_one_step():
    module = Net(lambda m, x: m.lif(m.fc(x))[0], fc=nn.Conv1d(20, 8, 1), lif=TimeLast())
    found = profile(module, spikes(3, 20, 6), batch_axis=0, T=6)
    assert (mean(found.total, "updates"), found.steps) == (8 * 6, 6)


def test_samples_that_come_first_are_not_taken_for_steps():
    net = mlp()
    module = Net(lambda self, x: self.net(x.transpose(0, 1)).mean(0), net=net)
    x = spikes(6, 3, 20)
    with pytest.raises(UserError, match=r"6 steps of 3 samples.*batch_axis=0"):
        profile(module, x)
    result, expected = profile(module, x, batch_axis=0), profile(net, x.transpose(0, 1))
    assert (result.windows, result.steps) == (6, 3)
    assert result.total.counts == expected.total.counts
    assert result.ann_energy_mj == expected.ann_energy_mj


def test_one_sample_that_comes_first_is_not_taken_for_one_step():
    module = Net(lambda self, x: self.fc(x).mean(1), fc=nn.Linear(20, 7))
    with pytest.raises(UserError, match="batch_axis=0"):
        profile(module, spikes(1, 3, 20))


def test_state_left_by_an_earlier_call_is_cleared():
    recurrent = layer.LinearRecurrentContainer(neuron.IFNode(0.3), 20, 20)
    module, x = Looped(recurrent, nn.Linear(20, 3)), spikes(4, 2, 20)
    at_rest = profile(module, x).total
    module(x)
    assert recurrent.y.any() and profile(module, x).total.counts == at_rest.counts


def test_steps_that_nothing_shows_are_asked_for():
    def run(self, x):
        return self.lif(self.fc(x[:, None].expand(-1, 4, -1)).transpose(0, 1))

    module, x = Net(run, fc=nn.Linear(6, 5), lif=HandLIF()), 3 * torch.randn(2, 6)
    with pytest.raises(UserError, match="Give T"):
        profile(module, x)
    assert profile(module, x, T=4).total.ann_counts["mac"] == 30


@pytest.mark.parametrize(
    ("module", "batches", "options", "cause"),
    [
        (mlp, [], {}, "no sample"),
        (mlp, None, {}, "its own input"),
        (mlp, "drive_td.dat", {}, "export it first"),
        (mlp, ["text"], {}, "A batch is a str"),
        (mlp, TensorDataset(torch.ones(2, 20)), {}, "DataLoader"),
        (mlp, np.zeros((2, 2), [("t", int)]), {}, "Bin events first"),
        (mlp, torch.ones(20), {}, "Give batch_axis"),
        (mlp, torch.ones(4, 2, 20), {"batch_axis": 3}, "batch_axis is 3"),
        (mlp, torch.ones(4, 2, 20), {"T": 0}, "cannot be 0"),
        (mlp, torch.ones(4, 2, 20), {"T": 3}, "no layer runs 3 times"),
        (mlp, torch.ones(4, 2, 20), {"prices": "loihi"}, "Export the module"),
        (mlp, torch.ones(4, 2, 20), {"backend": "sim"}, "backend"),
        (lambda: mlp(neuron.IFNode), torch.ones(2, 20), {}, "no time axis"),
        (lambda: mlp(StepLIF), torch.ones(2, 20), {}, "no time axis"),
        (lambda: mlp(StepLIF), torch.ones(1, 6, 20), {}, "one entry on its first axis"),
        (lambda: mlp(StepLIF), torch.ones(4, 2, 20), {"T": 3}, "T is 3"),
        (lambda: nn.LazyLinear(3), torch.ones(2, 20), {}, "no weights yet"),
        (lambda: torch.jit.script(nn.Linear(20, 3)), torch.ones(2, 20), {}, "TorchScript"),
    ],
)
def test_faults_are_named(module, batches, options, cause):
    with pytest.raises(UserError, match=cause):
        profile(module(), batches, **options)

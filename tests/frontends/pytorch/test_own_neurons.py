"""Hand-written neurons: stating them, and the list of obstacles of a module that has them."""

import math
import re

import numpy as np
import pytest
import torch
from jelly_networks import Net, spikes
from library_networks import in_float
from torch import nn

import eas_neuro
from eas_neuro import LIF, Session, UserError, export
from eas_neuro.frontends.pytorch import import_module

T = 6
X = spikes(T, 3, 20)
RULE = {"decay": 0.25, "threshold": 0.5, "reset": "hard", "strict": True}


class WholeWindow(nn.Module):
    def __init__(self, decay=0.25):
        super().__init__()
        self.decay = decay

    def fire(self, v):
        return (v > 0.5).float()

    def forward(self, x):
        v, y = torch.zeros_like(x[0]), torch.zeros_like(x)
        for t in range(len(x)):
            v = self.decay * v + x[t]
            y[t] = self.fire(v)
            v = v * (y[t] == 0)
        return y


class BatchFirst(WholeWindow):
    def forward(self, x):
        return super().forward(x.transpose(0, 1)).transpose(0, 1)


class WholeNumbers(WholeWindow):
    def fire(self, v):
        return v.clamp(0, 4).round()


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.v = 0

    def forward(self, x):
        self.v = 0.25 * self.v + x
        spike = (self.v > 0.5).float()
        self.v = self.v * (1 - spike)
        return spike


class Explicit(nn.Module):
    def forward(self, x, v):
        v = 0.25 * v + x
        spike = (v > 0.5).float()
        return spike, v * (1 - spike)


class Leaking(nn.Module):
    def forward(self, x):
        return torch.stack([sum(x[s] * 0.5 ** (t - s + 1) for s in range(t + 1)) for t in range(T)])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def chain(first, last):
    module = nn.Sequential(nn.Linear(20, 16), first, nn.Linear(16, 5), last)
    for index in (0, 2):
        module[index].weight.data *= 3
    return module


def looped(m, x):
    return torch.stack([m.body(step) for step in x])


def explicit(m, x):
    v, steps = torch.zeros(1), []
    for step in x:
        y, v = m.lif(m.fc(step), v)
        steps.append(y)
    return sum(steps)


def swapped(m, x):
    return m.body(x.transpose(0, 1)).mean(0)


STATED = {
    "a whole window": (WholeWindow, lambda: chain(WholeWindow(), WholeWindow()), X),
    "one module in two places": (WholeWindow, lambda: chain(*[WholeWindow()] * 2), X),
    "batch first": (
        WholeWindow,
        lambda: Net(swapped, body=chain(WholeWindow(), WholeWindow())),
        X.transpose(0, 1),
    ),
    "neurons with the batch first": (
        BatchFirst,
        lambda: chain(BatchFirst(), BatchFirst()),
        X.transpose(0, 1),
    ),
    "its own state": (
        Remembering,
        lambda: Net(looped, body=chain(Remembering(), Remembering())),
        X,
    ),
    "explicit state": (Explicit, lambda: Net(explicit, fc=nn.Linear(20, 30), lif=Explicit()), X),
}


@pytest.mark.parametrize("name", STATED)
def test_a_stated_neuron_converts(name):
    kind, make, x = STATED[name]
    expected = (module := make())(x)
    assert expected.std() > 0
    network = import_module(module, x, neurons={kind: LIF(**RULE)})
    np.testing.assert_allclose(in_float(network.graph, x)[0], expected, atol=1e-6)
    with Session(network.compile()) as session:
        assert np.abs(session(x) - expected.numpy()).mean() < 0.05


class Floored(Remembering):
    def __init__(self, floor):
        super().__init__()
        self.floor = floor

    def forward(self, x):
        spike = super().forward(x)
        self.v = self.v.clamp(min=self.floor)
        return spike


@pytest.mark.parametrize("floor", [-1, -5])
def test_a_floor_that_the_example_never_reaches_is_refuted(floor):
    module = nn.Sequential(nn.Linear(20, 100), Floored(floor))
    module[0].weight.abs_()
    with pytest.raises(UserError, match="does not give the spikes"):
        export(module, example=X, neurons={Floored: LIF(**RULE)})


class Encoder(nn.Module):
    def forward(self, x):
        return (torch.rand_like(x) < x).float()


def test_a_random_encoder_is_not_taken_for_a_neuron():
    module = nn.Sequential(Encoder(), *chain(WholeWindow(), WholeWindow()))
    neurons, rates = {WholeWindow: LIF(**RULE)}, torch.rand(T, 3, 20)
    with pytest.raises(UserError, match=r"0 \(Encoder\).*draws random spikes"):
        export(module, example=rates, neurons=neurons)
    export(module[1:], example=module[0](rates), neurons=neurons)


def test_a_whole_module_may_take_one_step():
    module = chain(Remembering(), Remembering())
    graph = import_module(module, X, neurons={Remembering: LIF(**RULE)}).graph
    expected = torch.stack([module(step) for step in X])
    assert expected.any()
    np.testing.assert_array_equal(in_float(graph, X)[0], expected)


def test_a_function_reads_each_modules_own_settings_and_a_name_picks_one():
    module = chain(WholeWindow(0.8), Leaking())
    stated = {
        WholeWindow: lambda part: LIF(**RULE | {"decay": part.decay}),
        "3": LIF(0.5, math.inf, gain=0.5),
    }
    (found,) = in_float(import_module(module, X, neurons=stated).graph, X)
    np.testing.assert_allclose(found, module(X), atol=1e-5)


@pytest.mark.parametrize(
    "wrong",
    [{"decay": 0.35}, {"threshold": 0.55}, {"reset": "soft"}, {"reset": "delayed"}, {"gain": 0.9}],
)
def test_a_wrong_statement_is_refuted_even_where_the_example_is_silent(wrong):
    module = nn.Sequential(nn.Linear(20, 200), WholeWindow())
    module[0].weight.data /= 100
    module[0].bias.data[:], module[0].bias.data[0] = 0, 9
    export(module, example=X, neurons={WholeWindow: LIF(**RULE)})
    with pytest.raises(UserError, match=r"1 \(WholeWindow\).* does not give the spikes of LIF"):
        export(module, example=X, neurons={WholeWindow: LIF(**RULE | wrong)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {WholeWindow: LIF(**RULE | {"strict": False})}, "so it has strict=True"),
        (lambda: {Explicit: LIF(0.5)}, "'Explicit', which is neither"),
        (lambda: {WholeWindow: 0.5}, r"an eas_neuro\.LIF"),
        (lambda: [WholeWindow], "must be a dict"),
        (lambda: {WholeWindow: LIF(2.0)}, "decay must be one number from 0 to 1"),
        (lambda: {WholeWindow: LIF(0.5, reset="zero")}, '"hard", "soft" or "delayed"'),
        (lambda: None, r"hand-written neuron.* neurons={WholeWindow: eas_neuro\.LIF"),
    ],
)
def test_a_missing_or_malformed_statement_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        export(chain(WholeWindow(), nn.Identity()), example=X, neurons=make())


def test_state_that_is_read_from_outside_is_not_taken_for_a_constant():
    module = Net(lambda m, x: looped(m, x) + m.body[3].v, body=chain(Remembering(), Remembering()))
    with pytest.raises(UserError, match=r"body\.3 .* state that is read outside it"):
        export(module, example=X[:, :1], neurons={Remembering: LIF(**RULE)})


def test_neurons_written_into_a_forward_method_are_one_obstacle():
    module = Net(lambda m, x: WholeWindow().forward(m.fc(x)), fc=nn.Linear(20, 9))
    with pytest.raises(UserError, match=r"^Net cannot be converted: it compares with a threshold"):
        export(module, example=X)


def each_step(layer):
    def forward(m, x):
        first = m.layer(x[0])
        y = torch.zeros(len(x), *first.shape)
        for t in range(len(x)):
            y[t] = m.layer(x[t])
        return y

    return Net(forward, layer=layer)


def conv(kernel=3, reads=4, **options):
    layer = nn.Conv2d(reads, 4, kernel, **{"padding": kernel // 2} | options)
    layer.weight.data *= 4
    return each_step(layer)


def residual(neurons, *layers):
    """The shortcut carries currents, and pools them."""
    return Net(
        lambda m, x: m.pool(m.branch(x) + x),
        branch=nn.Sequential(neurons, *layers),
        pool=nn.MaxPool3d((1, 2, 2)),
    )


def detector():
    """The constructs of published spiking detectors, which take [N, T, C, H, W]."""
    body = nn.Sequential(
        conv(reads=2),
        WholeNumbers(),
        conv(),
        residual(WholeNumbers(), conv(groups=4)),
        residual(WholeWindow(), conv(1), conv()),
        WholeWindow(),
        conv(dilation=2, padding=2),
        WholeWindow(),
        conv(1),
    )

    def forward(m, x):
        y = m.body(x.transpose(0, 1)).permute(0, 1, 3, 4, 2).sum(0).sigmoid()
        y[..., 2:] = (2 * y[..., 2:]) ** 2
        return y.flatten(1, 2)

    return Net(forward, body=body), spikes(3, T, 2, 16, 16)


def listed(error):
    """Each kind of obstacle's layers, by the words that describe it."""
    kinds = re.findall(r"^\d\. (.*)\n +(.*)$", str(error), re.MULTILINE)
    return {fault: re.findall(r"body[.\w]*", layers) for fault, layers in kinds}


@pytest.mark.parametrize("stated", [False, True])
def test_a_refusal_lists_every_obstacle_and_its_advice_works(stated):
    module, x = detector()
    neurons = (
        dict.fromkeys(["body.4.branch.0", "body.5", "body.7"], LIF(**RULE)) if stated else None
    )
    with pytest.raises(UserError) as refusal:
        export(module, example=x, neurons=neurons)
    expected = {
        "several spikes in a step": ["body.1", "body.3.branch.0"],
        "dilation": ["body.6.layer"],
        "max pooling of currents": ["body.3.pool", "body.4.pool"],
    }
    if not stated:
        expected["hand-written neuron"] = ["body.4.branch.0", "body.5", "body.7"]
    found = listed(refusal.value)
    assert len(found) == len(expected)
    for words, layers in expected.items():
        assert [names for fault, names in found.items() if words in fault] == [layers]
    assert "`eas-neuro optimize DATA -o run`" in str(refusal.value)
    (advice,) = re.findall(r"eas_neuro\.profile\(.*\)", str(refusal.value))
    profile = eval(advice, {"eas_neuro": eas_neuro, "module": module, "batches": x})
    assert profile.total.counts["ac"].mean > 0


def test_the_compilers_refusals_are_all_listed_too():
    body = nn.Sequential(conv(reads=2), WholeWindow())
    for between in ([conv(1), conv()], [conv(), nn.ReLU(), conv()], [conv(1), conv()]):
        body.extend([*between, WholeWindow()])
    with pytest.raises(UserError) as refusal:
        export(
            Net(lambda m, x: m.body(x), body=body),
            example=spikes(T, 2, 2, 8, 8),
            neurons={WholeWindow: LIF(**RULE)},
        )
    assert list(listed(refusal.value).values()) == [["body.2.layer", "body.9.layer"], ["body.6"]]

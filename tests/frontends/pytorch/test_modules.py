"""What SpikingJelly's users write converts, and what cannot is refused by name."""

import copy
import re
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jelly_networks import Net, functional, layer, livened, multi_step, neuron, run, spikes
from tiny_graphs import assert_follows_the_rules
from torch import nn
from torch.nn.utils import parametrizations, prune

from eas_neuro import Session, UserError, export, read_bundle
from eas_neuro.backends import open_backend
from eas_neuro.compiler import compile_graph, prepare
from eas_neuro.frontends.pytorch import import_module
from eas_neuro.graph import Integrator
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.runtime.windows import batch_first

T, N = 4, 3
X = spikes(T, N, 2, 8, 8)
CHANNELS = torch.tensor([0.5, 1.0, 1.5, 2.0]).view(4, 1, 1)


def lif(**settings):
    return neuron.LIFNode(**{"v_threshold": 0.2, "step_mode": "m"} | settings)


def conv(reads=2, channels=4, kernel=3, **options):
    return layer.Conv2d(reads, channels, kernel, **{"padding": 1, "step_mode": "m"} | options)


def after_spikes(forward, **modules):
    """`forward` gets spikes of [T, N, 4, 8, 8]."""
    torch.manual_seed(0)
    return nn.Sequential(conv(), lif(), Net(forward, **modules))


def each_step(function):
    return after_spikes(lambda m, x: functional.seq_to_ann_forward(x, function))


def between_spikes(*modules):
    return after_spikes(lambda m, x: m.n(m.ops(x)), ops=multi_step(*modules), n=lif())


def before_neurons(forward, **modules):
    return after_spikes(forward, **modules).append(lif())


def over_time(module):
    """It is given [N, C, T, H, W], as PyTorch's 3-D layers take."""
    return Net(lambda m, x: m.inner(x.permute(1, 2, 0, 3, 4)).permute(2, 0, 1, 3, 4), inner=module)


def trained(norm):
    for x in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        x.data.uniform_(0.5, 1.5)
    return norm


def looped(forward):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(2, 4, 3), lif(step_mode="s"), nn.Flatten(), nn.Linear(144, 6))
    return Net(forward, body=body, out=lif(step_mode="s", v_threshold=0.05))


def running_total(m, x):
    total = 0.0
    for t in range(x.shape[0]):
        total += m.out(m.body(x[t]))
    return total / len(x)


def filled(m, x):
    y = torch.zeros(*x.shape[:2], 6, device=x.device)
    for t, frame in enumerate(x):
        y[t] = m.out(m.body(frame))
    return y


def accumulated(m, x):
    y = x.new_zeros(x.shape[1], 6)
    for frame in x.unbind():
        y += m.body(frame) / T
    return y


def in_place(m, x):
    y = m.conv(x)
    alias = y.flatten(0, 1)
    alias += x.flatten(0, 1)
    return m.n(y.mul_(0.5))


def with_statistics(m, x):
    m.rate = (x > 0).float().mean()
    return x


def shuffled(x):
    return x.unflatten(2, (2, 2)).transpose(2, 3).contiguous().view(x.shape)


class NonSpiking(neuron.LIFNode):
    def multi_step_forward(self, x_seq):
        for x in x_seq:
            self.v = self.v + (x - self.v) / self.tau
        return self.v


class Renamed(neuron.IFNode):
    def extra_repr(self):
        return "with the same equations"


class Adaptive(neuron.ParametricLIFNode):
    def neuronal_fire(self):
        return self.surrogate_function(self.v - 2 * self.v_threshold)


def rescaled(module):
    module.register_forward_hook(lambda _, __, y: 2 * y)
    return module


CONVERTED = {
    "reshaped": lambda: after_spikes(
        lambda m, x: m.conv(x.reshape(-1, 4, 8, 8)).unflatten(0, (T, -1)), conv=nn.Conv2d(4, 3, 2)
    ),
    "batch first inside": lambda: after_spikes(
        lambda m, x: m.fc(x.transpose(0, 1).flatten(2)).mean(dim=1), fc=nn.Linear(256, 3)
    ),
    "in place": lambda: after_spikes(in_place, conv=conv(4), n=lif()),
    "same padding": lambda: between_spikes(conv(4, 4, (2, 3), padding="same")),
    "zero padding": lambda: between_spikes(
        layer.SeqToANNContainer(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 4, 3, 2))
    ),
    "dropout": lambda: between_spikes(layer.Dropout(), layer.Dropout2d(), nn.Dropout(), conv(4)),
    "neurons on spikes": lambda: between_spikes(layer.AvgPool2d(2)),
    "flat neurons": lambda: between_spikes(layer.Flatten()),
    "plain batch norm": lambda: between_spikes(conv(4), layer.BatchNorm2d(4, affine=False)),
    "weight norm": lambda: between_spikes(parametrizations.weight_norm(conv(4))),
    "pruned": lambda: between_spikes(prune.l1_unstructured(conv(4), "weight", 0.5)),
    "hooked": lambda: between_spikes(rescaled(lif()), conv(4)),
    "subclass": lambda: between_spikes(Renamed(), conv(4)),
    "constants": lambda: after_spikes(lambda m, x: m.n(1 - CHANNELS * x / 2 + -x - 0.25), n=lif()),
    "sliced": lambda: after_spikes(
        lambda m, x: m.n(m.conv(shuffled(x).chunk(2, 2)[1])), conv=conv(2), n=lif()
    ),
    "upsampled currents": lambda: after_spikes(
        lambda m, x: m.n(m.fine(x) + m.coarse(x)),
        fine=conv(4),
        coarse=layer.SeqToANNContainer(nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.Upsample(8)),
        n=lif(),
    ),
    "repeated pixels": lambda: after_spikes(
        lambda m, x: x.repeat_interleave(2, -1).repeat_interleave(3, -2)
    ),
    "expanded constant": lambda: after_spikes(lambda m, x: x + CHANNELS.expand_as(x)),
    "matrix": lambda: after_spikes(lambda m, x: x.flatten(2) @ m.w, w=torch.rand(256, 3) / 9),
    "twice": lambda: after_spikes(lambda m, x: torch.cat((x, x, 2 * x), dim=2)),
    "adaptive": lambda: each_step(lambda x: F.adaptive_avg_pool2d(x, (None, 2))),
    "adaptive overlap": lambda: each_step(
        nn.Sequential(nn.MaxPool2d(2, 1), nn.AdaptiveMaxPool2d(2))
    ),
    "adaptive larger": lambda: each_step(nn.AdaptiveAvgPool2d(16)),
    "exact ceil_mode": lambda: each_step(nn.MaxPool2d(2, ceil_mode=True)),
    "global mean": lambda: after_spikes(lambda m, x: x.mean((0, 3, 4))),
    "global flat": lambda: after_spikes(lambda m, x: x.flatten(3).mean(-1)),
    "global max": lambda: after_spikes(lambda m, x: x.amax((-2, -1), keepdim=True)),
    "voting": lambda: after_spikes(
        lambda m, x: m.vote(x.flatten(2)).mean(0), vote=layer.VotingLayer(10, "m")
    ),
    "own voting": lambda: after_spikes(lambda m, x: x.flatten(2).view(T, -1, 8, 32).sum(-1)),
    "host head": lambda: after_spikes(
        lambda m, x: m.head(x.sum(0) / T),
        head=nn.Sequential(
            nn.Conv2d(4, 4, 3), nn.ReLU(True), nn.Flatten(), nn.Linear(144, 5), nn.Softmax(1)
        ),
    ),
    "written out SiLU": lambda: after_spikes(lambda m, x: x * torch.sigmoid(x)),
    "several": lambda: after_spikes(lambda m, x: {"a": [x, x.sum(0)], "b": x.flatten(2)[-1]}),
    "unused branch": lambda: after_spikes(with_statistics),
    "last potential": lambda: after_spikes(
        lambda m, x: (m.n(m.conv(x)), m.n.v)[1], conv=conv(4), n=lif(v_threshold=np.inf)
    ),
    "non-spiking class": lambda: after_spikes(
        lambda m, x: m.n(m.conv(x)), conv=conv(4), n=NonSpiking(step_mode="m")
    ),
    "running total": lambda: looped(running_total),
    "filled": lambda: looped(filled),
    "accumulated": lambda: looped(accumulated),
    "stacked": lambda: looped(lambda m, x: torch.stack([m.body(y) for y in x], 1).sum(1)),
    "MultiStepContainer": lambda: layer.MultiStepContainer(looped(None).body),
    "DataParallel": lambda: nn.DataParallel(after_spikes(lambda m, x: x)),
    "one step in a call": lambda: looped(None).body,
    "grouped": lambda: between_spikes(conv(4, 6, groups=2)),
    "depthwise": lambda: between_spikes(conv(4, 4, groups=4), conv(4, 5, 1, padding=0)),
    "batch norm over time": lambda: between_spikes(conv(4), over_time(trained(nn.BatchNorm3d(4)))),
    "batch norm over time, flat": lambda: before_neurons(
        lambda m, x: m.bn(x.flatten(2).permute(1, 2, 0)).permute(2, 0, 1),
        bn=trained(nn.BatchNorm1d(256)),
    ),
    "3-D layers": lambda: between_spikes(
        nn.MaxPool3d((1, 2, 2)),
        nn.Upsample(scale_factor=(1, 2, 1)),
        over_time(nn.Upsample((T, 8, 8))),
        over_time(nn.Sequential(nn.AvgPool3d((1, 2, 1)), nn.Conv3d(4, 3, (1, 3, 3), 1, (0, 1, 1)))),
    ),
    "batch first outside": lambda: after_spikes(lambda m, x: x.transpose(0, 1)),
    "potentials of neurons that fire": lambda: after_spikes(
        lambda m, x: (m.n(m.conv(x)), m.n.v, m.n.v_seq),
        conv=conv(4),
        n=lif(store_v_seq=True, v_reset=None),
    ),
    "pooled input": lambda: multi_step(layer.MaxPool2d(3, 2, 1), conv(), lif()),
}
REAL = {
    "averaged": lambda: multi_step(layer.AvgPool2d(2), conv(), lif()),
    "averaged currents": lambda: multi_step(conv(), layer.AvgPool2d(3, 1, 1), lif()),
    "greatest": lambda: multi_step(layer.MaxPool2d(2), conv(), lif()),
    "greatest currents": lambda: multi_step(conv(2, 40), layer.MaxPool2d(3, 2), lif()),
    "normalized": lambda: multi_step(layer.BatchNorm2d(2), conv(), lif()),
    "rectified": lambda: multi_step(conv(), nn.ReLU(), layer.AvgPool2d(3, 2, 1), conv(4), lif()),
    "flat": lambda: multi_step(
        layer.Flatten(), layer.SeqToANNContainer(nn.BatchNorm1d(128), nn.Linear(128, 9)), lif()
    ),
    "summed": lambda: Net(
        lambda m, x: m.n(m.a(x) + m.b(x) + x), a=conv(2, 2), b=conv(2, 2, 1, padding=0), n=lif()
    ),
    "joined": lambda: Net(
        lambda m, x: m.n(torch.cat([m.a(x), m.b(x)], 2)),
        a=conv(),
        b=conv(2, 3, 5, padding=2),
        n=lif(),
    ),
}
STATIC = {
    "repeated": lambda: Net(
        lambda m, x: m.body(x.unsqueeze(0).repeat(T, 1, 1, 1, 1)).mean(0),
        body=between_spikes(conv(4)),
    ),
    "encoded once": lambda: Net(
        lambda m, x: m.n(m.conv(x).expand(T, -1, -1, -1, -1)), conv=nn.Conv2d(2, 4, 3), n=lif()
    ),
    "looped": lambda: looped(lambda m, x: sum(m.out(m.body(x)) for _ in range(T))),
}


def leaves(y):
    items = y.values() if isinstance(y, dict) else y
    return [y] if isinstance(y, torch.Tensor) else [x for item in items for x in leaves(item)]


def assert_converts(module, x, stepwise=False):
    """On windows other than the example, in float before and after the passes, and in integers."""
    imported = import_module(module, x[:, :1] if x.ndim in (3, 5) else x[:1])
    whole = layer.MultiStepContainer(module) if stepwise else module
    expected, graph = leaves(run(whole.eval(), x)[0]), imported.graph
    windows = batch_first(np.asarray(x), graph.input.edge.source_axes)
    assert all(y.std() > 0 for y in expected)
    for each in (graph, prepare(graph)):
        interpreter = Interpreter(each)
        values = [interpreter({graph.input.name: window}) for window in windows]
        for name, y in zip(graph.outputs, expected, strict=True):
            found = each.edges[name].to_source(np.stack([value[name] for value in values]))
            torch.testing.assert_close(torch.tensor(found), y, rtol=1e-4, atol=1e-5)
    return compile_graph(graph)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", CONVERTED)
def test_what_users_write(name):
    compiled = assert_converts(CONVERTED[name](), X, stepwise=name == "one step in a call")
    assert compiled.graph.input.edge.peak == 1


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("whole", [False, True])
def test_what_comes_before_the_first_spike(name, whole):
    module, x = REAL[name](), X if whole else X + torch.rand(X.shape)
    assert_converts(module, x)
    with Session(export(module, example=x)) as session:
        assert (session(x) != run(module, x)[0].numpy()).mean() < 0.02
    graph, windows = session.model.graph, [x[:, 0].contiguous().numpy()]
    with open_backend("cpu", graph, list(graph.edges)) as backend:
        assert_follows_the_rules(graph, windows, list(backend.run(windows)))


@pytest.mark.parametrize("name", STATIC)
def test_a_static_input_is_convolved_once(name):
    graph = assert_converts(STATIC[name](), torch.rand(N, 2, 8, 8) * 2).graph
    assert (graph.steps, graph.input.edge.steps) == (T, 1)


def test_vectors_and_a_single_step():
    for steps in (1, T):
        module = multi_step(layer.Linear(20, 9), lif(v_threshold=0.05), Net(lambda m, x: x.mean(0)))
        assert_converts(module, spikes(steps, N, 20))


@pytest.mark.parametrize("family", ["spiking", "sew"])
def test_spikingjellys_own_resnets(family):
    from spikingjelly.activation_based.model import sew_resnet, spiking_resnet

    options = {"num_classes": 5, "spiking_neuron": neuron.IFNode}
    if family == "sew":
        module = sew_resnet.SEWResNet(sew_resnet.BasicBlock, [1] * 4, cnf="ADD", **options)
    else:
        module = spiking_resnet.SpikingResNet(spiking_resnet.BasicBlock, [1] * 4, **options)
    # The two widest stages would take seconds, and are like the second.
    module.layer3, module.layer4, module.fc = nn.Identity(), nn.Identity(), layer.Linear(128, 5)
    x = torch.rand(2, N, 3, 16, 16)
    graph = assert_converts(livened(multi_step(module), x), x).graph
    assert {"sn1", "layer2.0.sn2"} < {node.name for node in graph.spiking_layers}


def test_a_session_gives_exactly_what_a_module_of_whole_weights_gives(tmp_path):
    def forward(m, x):
        m.n(m.fc(y := m.features(x)))
        return y, m.n.v_seq, m.n.v

    module = Net(
        forward,
        features=nn.Sequential(conv(bias=False), neuron.IFNode(2.5), layer.Flatten()),
        fc=layer.Linear(256, 3),
        n=neuron.IFNode(np.inf, store_v_seq=True),
    )
    multi_step(module).features[0].weight.data.normal_().round_().clamp_(-2, 2)
    counts = torch.poisson(X)
    export(module, tmp_path / "own.eas.h5", example=counts[:, :1])
    bundle, (expected, fired) = read_bundle(tmp_path / "own.eas.h5"), run(module, counts)
    with Session(bundle, watch="features.*") as session:
        found = session(counts.numpy())
    assert 0.05 < fired["features.1"].mean() < 0.5
    np.testing.assert_array_equal(session.spikes["features.1"], fired["features.1"])
    np.testing.assert_array_equal(found[0], expected[0])
    for y, wanted in zip(found[1:], expected[1:], strict=True):
        torch.testing.assert_close(torch.tensor(y), wanted, rtol=0, atol=0.03)
    assert not any(isinstance(node, Integrator) for node in bundle.host.nodes)


def test_the_module_is_left_as_it_was_in_training_and_with_stale_state():
    module = between_spikes(conv(4), layer.BatchNorm2d(4), layer.Dropout()).train()
    module(X[:, :2])
    with torch.inference_mode():
        at_rest = export(module, example=X)
    functional.detach_net(module)
    before, chance, example = copy.deepcopy(module), torch.get_rng_state(), X.clone()
    export(module, example=example)
    assert torch.equal(chance, torch.get_rng_state()) and torch.equal(example, X)
    for part, old in zip(module.modules(), before.modules(), strict=True):
        assert part.training and vars(part).keys() == vars(old).keys()
        assert not (part._forward_hooks or part._forward_pre_hooks)
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert module[1].v.any() and torch.equal(module[1].v, before[1].v)
    functional.reset_net(module)
    assert export(module.eval(), example=X.numpy().astype(bool)).fingerprint == at_rest.fingerprint


@pytest.mark.parametrize(
    ("scale", "settings", "peak"),
    [
        (1, {}, 1),
        (2, {}, 15),
        (9, {}, 31),
        (200, {}, 255),
        (1, {"max_count": "6"}, 6),
        (1, {"max_count": None}, None),
        (1.5, {}, None),
        (-1, {}, None),
    ],
)
def test_the_example_gives_the_input_format(scale, settings, peak):
    bundle = export(after_spikes(lambda m, x: x), example=X * scale, settings=settings)
    assert bundle.settings.max_count == peak
    assert bundle.graph.input.edge.format == ("spikes" if peak else "fixed")


def test_the_bundle_holds_nothing_of_the_example():
    module = after_spikes(lambda m, x: x)
    assert len({export(module, example=x).fingerprint for x in (X, X.flip(3))}) == 1


def steered(m, x):
    return x if x.sum() > 0 else -x


def unseen_mean(x):
    with torch._C.DisableTorchFunction():
        return x.mean()


def recurrent(m, x):
    y = [0]
    for frame in x:
        y.append(m.out(m.body(frame) + y[-1]))
    return torch.stack(y[1:])


REFUSED = [
    (r"2\.ops .* dilation=\(2, 2\)", lambda: between_spikes(conv(4, dilation=2))),
    (r"2\.ops .*'reflect'.*'zeros'", lambda: between_spikes(conv(4, padding_mode="reflect"))),
    (r"2\.ops \(LIFNode\).* v_reset=0\.1, and only 0\.0", lambda: between_spikes(lif(v_reset=0.1))),
    (r"2\.ops \(QIFNode\).* IFNode, LIFNode", lambda: between_spikes(neuron.QIFNode())),
    (r"2\.ops \(SynapseFilter\)", lambda: between_spikes(layer.SynapseFilter())),
    (r"2\.ops \(Adaptive\).* neuronal_fire of its own", lambda: between_spikes(Adaptive())),
    (r"2\.n .* called twice", lambda: after_spikes(lambda m, x: m.n(m.n(x)), n=lif())),
    (r"2\.ops \(GELU\).* calls gelu, .* conv2d", lambda: between_spikes(nn.GELU())),
    (r"2\.ops .* group_norm", lambda: between_spikes(layer.GroupNorm(2, 4))),
    (r"2\.ops .* conv_transpose2d", lambda: between_spikes(layer.ConvTranspose2d(4, 4, 2))),
    (r"2 \(Net\).* __bool__.* may not depend on its data", lambda: after_spikes(steered)),
    (r"2 .* item", lambda: after_spikes(lambda m, x: x / x.max().item())),
    (r"2 .* multiplies two tensors", lambda: before_neurons(lambda m, x: x * (1 - x))),
    (r"2\.fc .* only some", lambda: before_neurons(lambda m, x: m.fc(x), fc=nn.Linear(8, 3))),
    (r"2 .* clamp", lambda: before_neurons(lambda m, x: (x + x).clamp_(0, 1))),
    (r"2 .* calls rand_like", lambda: after_spikes(lambda m, x: x + torch.rand_like(x))),
    (r"2 .* varies by pixel", lambda: before_neurons(lambda m, x: x * torch.arange(8.0))),
    (r"2 .* torch\.int64", lambda: after_spikes(lambda m, x: x.to(torch.int64).float())),
    (r"2 .* windows of a batch", lambda: after_spikes(lambda m, x: x - x.mean(1, True))),
    (r"2 .* only some time steps", lambda: before_neurons(lambda m, x: x + x[1:].sum(0))),
    (r"Sequential .* only some time steps", lambda: after_spikes(lambda m, x: x[0] + x[1])),
    (r"no axis is the batch", lambda: after_spikes(lambda m, x: x.flatten())),
    (r"2 .* torch\.int64", lambda: after_spikes(lambda m, x: x.max(0).indices)),
    (r"2 .* as attention does", lambda: after_spikes(lambda m, x: x @ x)),
    (r"2 .* three axes", lambda: after_spikes(lambda m, x: F.max_pool3d(x, 2))),
    (r"size of its batch", lambda: after_spikes(lambda m, x: x.sum(0) / x.shape[1])),
    (r"no supported op computes", lambda: after_spikes(lambda m, x: (x, unseen_mean(x)))),
    (r"2\.n .* cropped", lambda: after_spikes(lambda m, x: m.n(x[..., 1:, 1:]), n=lif())),
    (
        r"potential.* between",
        lambda: before_neurons(lambda m, x: m.n(x) + m.n.v_seq, n=lif(store_v_seq=True)),
    ),
    (r"2\.n .* step_mode='s'", lambda: after_spikes(lambda m, x: m.n(x), n=neuron.IFNode())),
    (r"2 .* mode='bilinear'", lambda: each_step(lambda x: F.interpolate(x, 16, mode="bilinear"))),
    (r"2 .* ceil_mode=True", lambda: each_step(lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True))),
    (r"2 .* 8 pixels to 3", lambda: each_step(lambda x: F.adaptive_avg_pool2d(x, 3))),
    (r"2 .* training=True", lambda: each_step(F.dropout)),
    (
        r"2\.ops .* running statistics",
        lambda: between_spikes(layer.BatchNorm2d(4, track_running_stats=False)),
    ),
    (r"2\.ops\.1 .* max pooling of currents", lambda: between_spikes(conv(4), layer.MaxPool2d(2))),
    (r"2 .* x @ weights", lambda: after_spikes(lambda m, x: torch.eye(8) @ x[0, 0, 0])),
    (r"Recurrence", lambda: looped(recurrent)),
    (r"no spiking neurons", conv),
    (r"No neuron fires", lambda: multi_step(conv(), lif(v_threshold=99.0))),
    (r"fails on \[4, 2, 2, 8, 8\].* any N", lambda: multi_step(conv(3), lif())),
    (r"copying fails", lambda: after_spikes(None, lock=threading.Lock())),
]


@pytest.mark.parametrize(("message", "make"), REFUSED, ids=[message for message, _ in REFUSED])
def test_a_refusal_names_the_layer_and_the_op(message, make):
    with pytest.raises(UserError, match=message):
        export(make(), example=X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "example=x"),
        ({"example": "x"}, "one tensor or array"),
        ({"example": X * np.nan}, "finite"),
        ({"example": X[None]}, r"shape \[1, 4, 3, 2, 8, 8\]"),
        ({"example": X * 300}, "within ±128"),
        ({"example": X / 1000}, "steps of 1/256"),
        ({"example": X * 3, "settings": {"max_count": 2}}, "max_count is 2"),
        ({"example": X, "settings": {"T": 8}}, "T=4, which cannot change"),
    ],
)
def test_a_wrong_example_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        export(multi_step(conv(), lif(v_threshold=0.01)), **arguments)


def unseen(scale):
    """A step that scales its input behind the back of PyTorch's function overrides."""

    def forward(m, x):
        with torch._C.DisableTorchFunction():
            x.mul_(scale)
        return x

    return Net(forward)


def test_the_check_finds_what_the_pass_hides_even_after_a_silent_layer(caplog):
    with pytest.raises(UserError, match=r"the currents into 2\.n"):
        export(between_spikes(conv(4), unseen(1.01)), example=X)
    with pytest.raises(UserError, match=r"the output 2\.ops"):
        export(after_spikes(lambda m, x: m.u(m.ops(x)), ops=conv(4), u=unseen(1.01)), example=X)
    with pytest.raises(UserError, match=r"the currents into 2\.n"):
        export(between_spikes(lif(v_threshold=99.0), unseen(2), conv(4, bias=False)), example=X)
    export(between_spikes(lif(v_threshold=99.0), conv(4, bias=False)), example=X)
    assert "never fire on the example: 2.ops.0, 2.n" in caplog.text


def test_the_check_tells_a_tie_from_another_threshold():
    def firing_above(threshold, margin):
        node = neuron.ParametricLIFNode(v_threshold=threshold, step_mode="m")
        node.surrogate_function = Net(lambda m, excess: (excess > margin).float())
        return nn.Sequential(node, conv(), lif())

    export(firing_above(0.5, 0), example=X)  # Every first input spike ties with the threshold.
    with pytest.raises(UserError, match="the spikes of 0"):
        export(firing_above(0.49, 0.02), example=X)


def test_an_integrator_before_the_first_spike_is_refused_by_name():
    module = Net(
        lambda m, x: m.out((m.n(x), m.n.v_seq)[1]),
        n=lif(v_threshold=np.inf, store_v_seq=True),
        out=lif(),
    )
    with pytest.raises(UserError, match=r"^n \(Integrator\) cannot be converted"):
        export(module, example=X / 2)


def test_a_session_takes_any_tensor():
    with Session(export(multi_step(conv(), lif()), example=X)) as session:
        for x in (X.clone().requires_grad_(), X.bfloat16()):
            np.testing.assert_array_equal(session(x), session(X.numpy()))


def amplified(module, gain, channels=slice(None)):
    module.weight.data[channels] *= gain
    return module


def wide(threshold):
    torch.manual_seed(0)
    return multi_step(layer.Flatten(), layer.Linear(2048, 30), lif(v_threshold=threshold))


@pytest.mark.parametrize(
    ("make", "x", "message"),
    [
        (lambda: wide(40.0), spikes(T, N, 2, 32, 32) * 200, r"2 gets .* a lower max_count"),
        (
            lambda: between_spikes(amplified(conv(4, 16), 300, 0)),
            X,
            r"2\.n gets .* few large weights",
        ),
        (
            lambda: multi_step(amplified(conv(), 1e3), nn.ReLU(), amplified(conv(4), 2e-3), lif()),
            X * 1.5,
            r"3 gets .* within ±128",
        ),
    ],
)
def test_a_layer_that_8_bits_ruin_is_refused(make, x, message):
    with pytest.raises(UserError, match=f"At 8 bits, layer {message}"):
        export(make(), example=x)


def test_a_smaller_loss_gets_a_warning_and_a_sound_network_none(caplog):
    assert not export(between_spikes(conv(4)), example=X).provenance.losses
    assert not caplog.text
    bundle = export(wide(2.0), example=spikes(T, N, 2, 32, 32) * 10, settings={"max_count": 31})
    assert [loss.layer for loss in bundle.provenance.losses] == ["2"]
    assert re.search(r"At 8 bits, layer 2 gets \d\d% of its spikes wrong", caplog.text)


def test_spikes_that_only_move_by_a_step_are_no_loss(caplog):
    torch.manual_seed(0)
    fc = layer.Linear(200, 50, bias=False)
    fc.weight.data = fc.weight.data.abs() / 10
    module = multi_step(fc, neuron.IFNode(v_reset=None))
    fc.weight.data[:, 0] = 1  # It sets the scale, which leaves the other weights one level.
    x = (torch.rand(64, N, 200) < 0.2).float()
    with Session(export(module, example=x)) as session:
        y = run(module, x)[0].numpy()
        assert (session(x) != y).sum() > 0.1 * y.sum() > 0
    assert not caplog.text


def test_a_first_layer_too_wide_for_the_chip_runs_on_the_host(caplog):
    module, x = wide(20.0), spikes(T, N, 2, 32, 32) * 100
    with Session(export(module, example=x)) as session:
        y = run(module, x)[0].numpy()
        assert (session(x) != y).sum() < 0.05 * y.sum()
    assert "2 runs on the host" in caplog.text and "At 8 bits" not in caplog.text


def test_the_example_program(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(Path(__file__).parents[3] / "examples" / "own_network.py")
    rate, agreeing = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert rate > 0.02 and agreeing > 0.8

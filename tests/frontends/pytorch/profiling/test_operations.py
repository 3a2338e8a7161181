"""Each kind of operation, against a count that walks every synapse."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from jelly_networks import Net
from profiled_networks import HandLIF, costs, mean, rows, spikes
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from eas_neuro import UserError, profile


def walk_convolution(layer, x):
    """Dense operations, additions and effective operations, one tap at a time."""
    weights, groups = layer.weight.detach().numpy(), layer.groups
    sides, lengths = x.shape[2:], layer(x).shape[2:]
    narrow, wide = (sides, lengths) if layer.transposed else (lengths, sides)
    dense = additions = effective = 0
    for at, tap in product(np.ndindex(*narrow), np.ndindex(*layer.kernel_size)):
        other = np.multiply(at, layer.stride) + np.multiply(tap, layer.dilation) - layer.padding
        if ((other < 0) | (other >= wide)).any():
            continue
        pixel = x.numpy()[(..., *(at if layer.transposed else other))]
        for first, second in np.ndindex(*weights.shape[:2]):
            group = first // (len(weights) // groups)
            values = pixel[:, first if layer.transposed else group * weights.shape[1] + second]
            dense += len(values)
            additions += np.abs(values).sum()
            effective += np.count_nonzero(values) * (weights[(first, second, *tap)] != 0)
    return np.array([dense, additions, effective]) / len(x)


@pytest.mark.parametrize("seed", range(36))
def test_any_convolution(seed):
    rng, axes, transposed = np.random.default_rng(seed), seed % 3 + 1, seed % 2
    groups = int(rng.integers(1, 4))
    kernel, stride, dilation = (rng.integers(1, top, axes).tolist() for top in (4, 4, 3))
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{axes}d")
    extra = {"output_padding": [int(rng.integers(s)) for s in stride]} if transposed else {}
    padding = rng.integers(0, 2, axes).tolist()
    layer = kind(
        2 * groups, 3 * groups, kernel, stride, padding, dilation=dilation, groups=groups, **extra
    )
    if seed % 4 < 2:
        layer.weight.data *= torch.rand_like(layer.weight) < 0.7
    x = spikes(2, 2 * groups, *rng.integers(5, 7, axes), most=1 + seed % 5)
    dense, additions, effective = walk_convolution(layer, x)

    whole, real = (profile(layer, y, batch_axis=0, T=1) for y in (x, x * torch.rand_like(x)))
    assert costs(whole.total) == (additions, 0) and additions > 0
    assert costs(real.total) == (0, dense)
    assert whole.total.ann_counts["mac"] == dense
    for result, binary in ((whole, x.max() == 1), (real, False)):
        assert result.neurobench["SynapticOperations"] == {
            "Effective_ACs": effective * binary,
            "Effective_MACs": effective * (not binary),
            "Dense": dense,
        }


def test_large_inputs_are_summed_exactly():
    x = torch.randint(60, 65, (4, 3, 300, 300)).float()
    result = profile(nn.Conv2d(3, 1, 1), x)
    assert mean(result.total, "ac") * 4 == int(x.long().sum()) > 2**24


def scripted_product(x, weights):
    return x @ weights.t()


SPELLINGS = {
    "linear": lambda x, w: functional.linear(x, w),
    "operator": lambda x, w: x @ w.T,
    "weights first": lambda x, w: (w @ x.T).T,
    "addmm": lambda x, w: torch.addmm(torch.ones(5), x, w.T),
    "in place": lambda x, w: torch.ones(len(x), 5).addmm_(x, w.T),
    "out": lambda x, w: torch.mm(x, w.T, out=torch.empty(len(x), 5)),
    "einsum": lambda x, w: torch.einsum("ni,oi->no", x, w),
    "tensordot": lambda x, w: torch.tensordot(x, w, ([1], [1])),
    "bmm": lambda x, w: torch.bmm(x[:, None], w.T.expand(len(x), -1, -1)),
    "baddbmm": lambda x, w: torch.baddbmm(torch.ones(5), x[None], w.T[None]),
    "addbmm": lambda x, w: torch.addbmm(torch.ones(5), x[None], w.T[None]),
    "mv": lambda x, w: torch.stack([torch.mv(w, each) for each in x]),
    "sparse": lambda x, w: torch.sparse.mm(x.to_sparse(), w.T),
    "binary weights": lambda x, w: x @ w.sign().T,
    "binary weights first": lambda x, w: (w.sign() @ x.T).T,
    "TorchScript": torch.jit.script(scripted_product),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_dense_layer_however_it_is_spelt(spelling):
    weights = nn.Parameter(torch.randn(5, 40))
    module = Net(lambda self, x: SPELLINGS[spelling](x, self.weights), weights=weights)
    x = spikes(4, 40, most=3)
    whole, real = profile(module, x, T=1), profile(module, torch.randn(4, 40), T=1)
    assert costs(whole.total) == (5 * x.sum() / 4, 0)
    assert costs(real.total) == (0, 200)
    assert whole.uncounted == ()


@pytest.mark.parametrize(
    "derive", [parametrizations.weight_norm, lambda x: prune.l1_unstructured(x, "weight", 0.5)]
)
def test_weights_that_are_computed_in_each_call(derive):
    x = spikes(4, 8)
    result = profile(nn.Sequential(derive(nn.Linear(8, 3))), x)
    assert [(row.name, *costs(row)) for row in result.layers] == [("0", 3 * x.sum() / 4, 0)]
    assert result.uncounted == ()


def test_spiking_attention():
    """Each product adds for whichever of its operands holds the smaller whole numbers."""

    def attend(self, x):
        q, k, v = seen[:] = [self.lif(each) for each in self.qkv(x).chunk(3, -1)]
        return (q @ k.mT) @ v * 0.125

    seen, x = [], torch.randn(3, 2, 7, 8)
    module = Net(attend, qkv=nn.Linear(8, 24), lif=HandLIF())
    result = profile(module, x, batch_axis=1)
    (q, k, v), layers = seen, rows(result)
    assert (q @ k.mT).max() > 1
    assert costs(layers["matmul"]) == (7 * q.sum() / 2, 0)
    assert costs(layers["matmul (2)"]) == (7 * v.sum() / 2, 0)
    assert layers["matmul (2)"].reason == "matrix product on spikes, on the right"
    assert result.total.ann_counts["mac"] == 7 * 8 * 24 + 2 * 7 * 7 * 8
    assert mean(layers["lif"], "updates") == 3 * 3 * 7 * 8


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 3, 5, 8)])
def test_scaled_dot_product_attention(shape):
    module = Net(lambda _, x: functional.scaled_dot_product_attention(x, x, x))
    x = spikes(*shape)
    whole, real = (profile(module, y, batch_axis=0, T=1) for y in (x, torch.randn(shape)))
    assert [costs(row) for row in whole.layers] == [(5 * x.sum() / 2, 0)] * 2
    assert [costs(row) for row in real.layers] == [(0, 5 * math.prod(shape[1:]))] * 2


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(need_weights):
    module = Net(
        lambda self, x: self.attention(x, x, x, need_weights=need_weights),
        attention=nn.MultiheadAttention(8, 2, batch_first=True),
    )
    x = spikes(3, 5, 8)
    result = profile(module, x, batch_axis=0, T=1)
    assert costs(result.total) == (24 * x.sum().item() / 3, 5 * 8 * 8 + 2 * 5 * 5 * 8)
    assert "attention.out_proj" in rows(result) and result.uncounted == ()


def test_a_transformer_layer_is_not_fused_away():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    result = profile(layer, torch.randn(3, 5, 8), batch_axis=0)
    assert costs(result.total) == (0, 5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8)
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize(("name", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_and_their_cells(name, gates):
    def loop(self, x):
        state = None
        for step in x:
            state = self.cell(step, state)

    x, cell = spikes(6, 2, 10), getattr(nn, f"{name}Cell")(10, 7)
    for module in (getattr(nn, name)(10, 7), Net(loop, cell=cell)):
        result = profile(module, x)
        assert costs(result.total) == (gates * 7 * x.sum() / 2, 6 * gates * 7 * 7)
        assert result.total.ann_counts["mac"] == gates * 7 * (10 + 7)
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda self, x: self.bilinear(x, x), "a bilinear layer in bilinear"),
        (lambda self, x: torch.fft.rfft(x), "a Fourier transform in Net"),
        (lambda self, x: torch.cdist(x, x), "pairwise distances in Net"),
        (lambda self, x: (x[:, None] * self.own).sum(2), "own, weights that no"),
    ],
)
def test_what_cannot_be_counted_is_named(function, named, caplog):
    parts = {"bilinear": nn.Bilinear(4, 4, 2), "own": nn.Parameter(torch.ones(3, 4))}
    module = Net(lambda self, x: function(self, self.fc(x)), fc=nn.Linear(4, 4), **parts)
    result = profile(module, torch.randn(2, 4))
    assert any(each.startswith(named) for each in result.uncounted)
    assert named in result.summary()
    with pytest.raises(UserError, match=f"ran no convolution.*{named}"):
        profile(Net(function, **parts), torch.randn(2, 4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_quantized_layers_are_named():
    module = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(8, 8), nn.GRU(8, 8))
    quantized = torch.ao.quantization.quantize_dynamic(module, {nn.Linear, nn.GRU})
    result = profile(quantized, torch.randn(3, 2, 8), batch_axis=0)
    assert result.uncounted == ("1, a quantized layer", "2, a quantized layer")

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_networks import lively_network

from eas_neuro import UserError, export
from eas_neuro import graph as op
from eas_neuro.compiler.rounding import round_encoder, round_filter, round_spiking


def one_layer(result, bits, steps, reads):
    """Building the graph checks every field's width, and that the membrane cannot wrap."""
    encoder = round_encoder(np.ones((reads, 1, 1, 1)), np.zeros(reads), 0.5, 1)
    nodes = (
        op.Input("bins", "sampler", (), 1, 4, 4, 1),
        op.Encoder("spikes", "backbone", ("bins",), *encoder),
        op.Add("sum", "backbone", ("spikes",) * 3),
        op.SpikingConv("layer", "backbone", ("sum",), result.weights, 1, bits, result.neurons),
    )
    return op.Graph(nodes, ("layer",), steps)


@given(
    size=st.sampled_from([0, 1e-9, 1e-3, 0.05, 3, 1e4]),
    bias=st.sampled_from([0, 1e-6, 1, 300, 1e7]),
    decay=st.sampled_from([0, 1e-5, 0.003, 0.5, 0.97, 1]),
    bits=st.integers(2, 8),
    steps=st.sampled_from([1, 3, 64]),
    reads=st.sampled_from([1, 700]),
)
def test_any_layer_fits_the_chips_fields(size, bias, decay, bits, steps, reads):
    rng = np.random.default_rng(0)
    weight = size * rng.normal(size=(5, reads, 3, 3)) * rng.lognormal(0, 2, (5, 1, 1, 1))
    result = round_spiking(weight, bias * rng.normal(size=5), decay, bits, steps, peak=3)
    assert one_layer(result, bits, steps, reads)["layer"].weights.shape == (5, 3, 3, reads)
    assert len(np.unique(result.weights)) <= 2**bits
    assert np.isfinite(result.error)


def test_the_soft_reset_is_exact():
    weight = np.random.default_rng(0).normal(0, 0.1, (32, 16, 3, 3))
    result = round_spiking(weight, np.zeros(32), 0.43, 8, 3, 1)
    assert result.neurons.reset == pytest.approx(result.scale * result.neurons.decay / 4096)
    assert result.error < 0.01


def test_a_filter_too_strong_for_any_shift_is_refused_by_name():
    layer = round_filter(np.full((1, 1, 5, 5), 1e5), np.zeros(1))
    nodes = (
        op.Input("bins", "sampler", (), 1, 8, 8, 1),
        op.RealConv("stem", "backbone", ("bins",), layer, "none"),
    )
    with pytest.raises(UserError, match="stem has a sum that can overflow"):
        op.Graph(nodes, ("stem",), 1)


def test_a_recipe_sets_bits_by_layer(tmp_path):
    network = lively_network()
    graph = export(network, recipe="mixed", bits=6).graph
    assert graph["backbone.backbone.dark5.0"].bits == 4
    assert graph["backbone.backbone.dark3.0"].bits == 6
    (tmp_path / "mine.toml").write_text('[layer_bits]\n"dark9*" = 4\n')
    with pytest.raises(UserError, match=r"'dark9\*' matches no layer"):
        export(network, recipe=str(tmp_path / "mine.toml"))

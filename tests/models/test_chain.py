import numpy as np
import pytest
import torch
from small_networks import lively_chain, poisson_bins

from eas_neuro import export, fit
from eas_neuro.api.verification import float_disagreement, total
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Sensor, letterbox_scale
from eas_neuro.graph import HardLIF
from eas_neuro.models import configure, resolve
from eas_neuro.models.checkpoint import load_checkpoint, save_checkpoint

SHAPES = [
    {},
    {"T": 1, "depths": "1,3,2,1", "class_depth": 0},
    {"channels": "8,8,16", "depths": "2,1,1", "T": 4, "Tm": 3},
    {"channels": "4,8,8,16,16", "depths": "1,1,2,1,1", "embedding_ksize": 3, "max_count": 2},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bundle_fires_as_the_float_chain_does(shape, tmp_path):
    network = lively_chain(**shape)
    save_checkpoint(tmp_path / "chain.pth", network)
    assert load_checkpoint(tmp_path / "chain.pth").config.settings == network.config.settings
    bins = poisson_bins(network.config.settings, 0)
    bins[:, :, ::7, ::5] = 40  # Both sides must clip these.
    layers = float_disagreement(export(tmp_path / "chain.pth").graph, network, [bins])
    assert len(layers) == sum(network.config.settings.depths)
    assert all(layer.spikes for layer in layers.values())
    # The 384 counts of an 8x8 patch leave coarser weights, since their sum must fit 16 bits.
    share = 0.03 if len(network.config.channels) == 3 else 0.02
    assert total(layers).wrong < share * total(layers).spikes


@pytest.mark.parametrize("shape", SHAPES)
def test_a_chain_needs_only_what_has_run_on_a_board(shape):
    bundle = export(lively_chain(**shape))
    layers, needs = bundle.graph.spiking_layers, fit(bundle, "oheo-gulch")
    assert all(isinstance(layer.neurons, HardLIF) for layer in layers)
    assert [layer.sources for layer in layers[1:]] == [(layer.name,) for layer in layers[:-1]]
    assert {layer.synapses[0].geometry.kernel for layer in layers} <= {(1, 1), (3, 3)}
    roles = [population.role for population in needs.graph.on_chip]
    assert sorted(roles) == ["layer"] * len(layers) + ["readout"] * 3
    assert needs.graph.period == bundle.settings.T and needs.fits and not needs.on_host


@pytest.mark.parametrize(("sensor", "scale"), [((90, 60), 1), ((40, 30), 2), ((192, 128), 0.5)])
def test_a_chains_input_stays_whole_counts(sensor, scale):
    settings, sensor = configure(architecture="chain", input_size=(64, 96)).input, Sensor(*sensor)
    counts = np.random.default_rng(0).poisson(0.3, (4, 2, *sensor[::-1])).astype(np.float32)
    bins = Frame(0, sensor, settings, None, None, lambda: counts).bins()
    assert letterbox_scale(sensor, settings) == scale and (bins == bins.round()).all()
    assert bins.sum() == counts.sum() * max(scale, 1) ** 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"T": 3}, "power of two"),
        ({"embedding_ksize": 5}, "1 or 3"),
        ({"channels": "8,8,8"}, "every stage"),
        ({"width": 0.25}, "width is not a setting of the chain"),
        ({"architecture": "eas-snn", "head_channels": 8}, "head_channels is not a setting"),
    ],
)
def test_settings_that_the_architecture_cannot_honour_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        resolve({"--set": {"architecture": "chain"} | values})


def test_a_chains_bare_weights_are_refused(tmp_path):
    torch.save(lively_chain().state_dict(), tmp_path / "bare.pth")
    with pytest.raises(UserError, match="weights alone"):
        load_checkpoint(tmp_path / "bare.pth")

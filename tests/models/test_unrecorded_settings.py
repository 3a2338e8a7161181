"""Weights that come with no settings: a published recipe's, or refused until they are stated."""

import pytest
import torch
from small_networks import SMALL, lively_network, poisson_bins

from eas_neuro.errors import UserError
from eas_neuro.models import EasSnnConfig, configure
from eas_neuro.models.eas_snn.recorded_settings import settle
from eas_neuro.models.eas_snn.weight_shapes import architecture_of
from eas_neuro.models.network import Network

M = {"width": 0.75, "depth": 0.67}
CALTECH = M | {"num_classes": 100, "spiking_stem": True, "embedding_depth": 1, "embedding_ksize": 7}
GEN1_VALUES = {"input_size": (640, 640), "window": -200, "Tm": 4, "Ts": 1, "T": 3, "Tl": 1}
GEN1_VALUES |= {"data_name": "gen1", "class_names": ("car", "pedestrian")}


def bare(shapes, **overrides):
    with torch.device("meta"):
        shown = architecture_of(Network(configure(**shapes)).state_dict())
    config, sources = settle(EasSnnConfig, shown, overrides, {}, None)
    return config.settings, sources


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({}, GEN1_VALUES),
        (M | {"use_spike": "full_spike_v2"}, GEN1_VALUES),
        (M | {"num_classes": 3}, {"data_name": "gen4", "Tl": 4, "window": -200}),
        (CALTECH, {"data_name": "n-caltech", "window": 0, "input_size": (640, 640), "alpha": 1.5}),
    ],
)
def test_published_shapes_take_their_recipe(shapes, expected):
    settings, sources = bare(shapes, thresh=2)
    assert expected.items() <= settings.model_dump().items()
    assert len(settings.class_names) == settings.num_classes
    found = [sources[name] for name in ("width", "thresh", "input_size", "test_conf")]
    assert found == ["weights", "--set", "assumed", "default"]


@pytest.mark.parametrize(
    "shapes",
    [
        {"width": 0.25},
        {"depth": 0.67},
        {"num_classes": 3},
        {"use_spike": False},
        {"embedding": "rsnn"},
        {"embedding_ksize": 7},
        {"norm": True},
        {"aggregation": "voxel_cube"},
        CALTECH | {"spiking_stem": False},
    ],
)
def test_other_shapes_are_refused(shapes):
    with pytest.raises(UserError, match=r"nothing records(.|\n)*input_size=640x640"):
        bare(shapes)


def test_every_setting_must_be_stated():
    stated = {name: configure().values()[name] for name in configure().trained_with}
    assert "assumed" not in bare(SMALL, **stated)[1].values()
    del stated["Ts"]
    with pytest.raises(UserError, match=r"That takes Ts=1\."):
        bare(SMALL, **stated)


def test_a_preset_gives_what_is_not_stated():
    settings, sources = bare(SMALL, model_preset="1MPX", input_size="96x128")
    assert (settings.Tl, settings.input_size, settings.num_classes) == (4, (96, 128), 2)
    assert sources["Tl"] == "--model-preset" and "assumed" not in sources.values()


@pytest.mark.parametrize(
    "shapes",
    [
        {},
        {"embedding": "count", "use_spike": False},
        {"embedding": "snn"},
        {"embedding": "rsnn"},
        {"norm": True, "spiking_stem": True, "use_spike": "full_spike_v2"},
    ],
)
def test_the_settings_asked_for_are_those_that_change_the_output(shapes):
    network = lively_network(**shapes, thresh=0.25)
    bins = torch.from_numpy(poisson_bins(network.config.settings, 0))[None]
    others = {"Ts": 3, "T": 2, "thresh": 0.5, "reset": None, "readout": "last", "abs": True}
    others |= {"write_zero": True, "act": "relu", "spike_attach": False, "alpha": 3.0}
    # Without RPD, slices can be negative, so that `abs` shows.
    base = network.config.values() | {"write_zero": False}

    @torch.no_grad()
    def output(**changes):
        changed = Network(configure(**base | changes)).eval()
        changed.load_state_dict(network.state_dict())
        return changed(bins)

    before = output()
    changing = {key for key in others if not torch.equal(before, output(**{key: others[key]}))}
    assert changing == others.keys() & network.config.trained_with

"""A live module gives its own settings, and is refused where it computes something else."""

import copy

import pytest
from small_networks import SMALL
from spikingjelly.activation_based import neuron
from torch import nn

from eas_neuro import UserError, export
from eas_neuro.models import configure
from eas_neuro.models.checkpoint import from_module
from eas_neuro.models.network import Network
from eas_neuro.models.neurons import PLIF

BLOCK = "backbone.backbone.dark3.0"
PAPER = {"model_preset": "gen1"}


class Adaptive(neuron.ParametricLIFNode):
    def neuronal_fire(self):
        return self.surrogate_function(self.v - 2 * self.v_threshold)


@pytest.fixture(scope="module")
def ours():
    return Network(configure(**SMALL, act="lrelu"))


@pytest.fixture
def theirs(ours):
    """SpikingJelly's own neurons, in a class that has no `settings`."""
    module = nn.ModuleDict(dict(copy.deepcopy(ours).named_children()))
    for block in [part for part in module.modules() if isinstance(getattr(part, "act", 0), PLIF)]:
        block.act = neuron.ParametricLIFNode(decay_input=False, v_reset=None, step_mode="m")
    return module


def test_the_authors_attributes_are_its_settings(theirs):
    theirs.nb_steps = 2
    held = {"nb_steps": 6, "Ts": 2, "thresh": 0.5, "vreset": None, "readout": "avg"}
    vars(theirs.embedding).update(held, write_zero=False, abs=True)
    with pytest.raises(UserError, match=r'model_preset="gen1"(.|\n)* input_size=640x640 window='):
        export(theirs)
    checkpoint = from_module(theirs, PAPER)
    expected = {"T": 2, "Tm": 6, "Ts": 2, "thresh": 0.5, "reset": None, "readout": "avg"}
    expected |= {"write_zero": False, "abs": True, "act": "lrelu"}
    assert expected.items() <= checkpoint.config.settings.model_dump().items()
    assert {checkpoint.sources[name] for name in expected} == {"the module"}


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        (f"{BLOCK}.act", "v_reset", 0.0),
        (f"{BLOCK}.act", "v_threshold", 0.5),
        (f"{BLOCK}.act", "decay_input", True),
        (f"{BLOCK}.act", "step_mode", "s"),
        (f"{BLOCK}.act", "hard", True),
        (f"{BLOCK}.bn", "eps", 1e-5),
        (f"{BLOCK}.conv.0", "padding_mode", "reflect"),
        ("embedding.input_conv.0", "dilation", (2, 2)),
        ("head.stems.0.act", "negative_slope", 0.01),
    ],
)
def test_a_changed_attribute_is_named(ours, theirs, name, key, value):
    for module in (copy.deepcopy(ours), theirs):
        setattr(module.get_submodule(name), key, value)
        with pytest.raises(UserError) as refusal:
            export(module, model_preset="gen1")
        assert f"{name} has {key}={value!r}" in str(refusal.value)


@pytest.mark.parametrize(
    ("parent", "layer", "message"),
    [
        ("head.stems.0", nn.GELU(), "head.stems.0.act is GELU"),
        ("head.stems.0", nn.ReLU(), "head.stems.0.act is ReLU"),
        (BLOCK, Adaptive(decay_input=False, v_reset=None, step_mode="m"), "neuronal_fire of its"),
        ("backbone", nn.Upsample(scale_factor=2, mode="bilinear"), "mode='bilinear'"),
        ("backbone", nn.MaxPool2d(3), r"kernel_size \[3\]"),
    ],
)
def test_another_kind_of_layer_is_named(theirs, parent, layer, message):
    theirs.get_submodule(parent).act = layer
    with pytest.raises(UserError, match=message):
        from_module(theirs, PAPER)


CHAIN = {
    "architecture": "chain",
    "input_size": (32, 32),
    "channels": (4, 4, 8),
    "depths": (1, 1, 1),
}


def doubling(_, __, y):
    return 2 * y


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("backbone.backbone.dark5.0.conv", "currents into backbone.backbone.dark5.0"),
        ("backbone.backbone.dark4.0.act", "currents into backbone.backbone.dark4.1"),
        ("head.cls_preds.1", "output rows"),
        ("", "output rows"),
    ],
)
def test_our_own_network_is_refused_if_a_hook_changes_it(ours, name, place):
    module = copy.deepcopy(ours)
    module.get_submodule(name).register_forward_hook(doubling)
    with pytest.raises(UserError, match=rf"{place}(.|\n)*Remove its hooks"):
        export(module)


@pytest.mark.parametrize(
    "settings", [SMALL | {"norm": True}, SMALL | {"embedding": "count"}, CHAIN]
)
def test_a_hook_that_only_watches_changes_nothing(settings):
    module = Network(configure(**settings))
    plain = export(module)
    for part in module.modules():
        part.register_forward_hook(lambda *_: None)
    assert export(module, settings={"test_conf": 0.2}).graph.edges == plain.graph.edges


def test_a_module_that_cannot_run_is_not_taken_on_trust(theirs):
    with pytest.raises(UserError, match="cannot be checked against its weights"):
        export(theirs, model_preset="gen1", settings={"input_size": (32, 64)})

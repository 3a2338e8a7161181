"""A changed EAS-SNN, in the authors' classes, keeps its sampler and gives boxes."""

from types import MethodType

import numpy as np
import pytest
import torch
from jelly_networks import SpikingYOLOX, livened, neuron, plif, run
from small_networks import SENSOR, random_events

from eas_neuro import Detector, Session, UserError, export, read_bundle
from eas_neuro.api.networks import open_network
from eas_neuro.bundle import assumptions
from eas_neuro.events import write_dat
from eas_neuro.frontends.pytorch import import_module
from eas_neuro.graph import Pool
from eas_neuro.graph.interpreter import Interpreter

SIZE = {"input_size": (32, 64)}
BINS = torch.poisson(torch.full((3, 4, 2, 32, 64), 0.5), torch.Generator().manual_seed(0))
CHANGES = {
    "an extra bottleneck": {"extra": 1, "use_spike": True},
    "LIF for PLIF": {
        "make": lambda: neuron.LIFNode(1.5, v_reset=None),
        "use_spike": "full_spike_v2",
    },
    "a hard reset": {"make": lambda: plif(v_reset=0.0), "Ts": 3, "readout": "avg"},
    "a two-level head": {"levels": 2, "embedding": "snn", "norm": True},
}


def yolox(**changes):
    torch.manual_seed(0)
    return livened(SpikingYOLOX(**changes), BINS)


@pytest.mark.parametrize("change", CHANGES)
def test_it_runs_to_boxes(change, tmp_path):
    module = yolox(**CHANGES[change])
    graph, (rows, fired) = import_module(module, BINS[:1]).graph, run(module, BINS)
    found = [Interpreter(graph)({"bins": bins.numpy()})["rows"][0, 0] for bins in BINS]
    # A tie with a threshold can flip a spike, and so one window.
    assert sum(np.allclose(*pair, 1e-3, 1e-3) for pair in zip(found, rows, strict=True)) >= 2

    export(module.train(), tmp_path / "changed.eas.h5", example=BINS[:1, None])
    bundle, first = read_bundle(tmp_path / "changed.eas.h5"), "backbone.backbone.dark2.0"
    assert bundle.graph.sampler and bundle.settings.input_size == SIZE["input_size"]
    assert assumptions.assumed(bundle).keys() == {"window", "data_name", "aggregation"}
    with Session(bundle, watch=first) as session:
        assert session(BINS.transpose(0, 1)).shape == rows.shape
    assert fired[f"{first}.act"].mean() > 0.05
    assert (session.spikes[first] != fired[f"{first}.act"]).mean() < 0.02
    write_dat(tmp_path / "noise_td.dat", random_events(), SENSOR)
    with Detector(bundle) as detector:
        boxes = detector.run(tmp_path / "noise_td.dat")
    assert len(boxes) and (boxes["w"] > 0).all()


def test_the_papers_network_gives_the_same_layers_with_an_example_as_from_its_weights():
    module = yolox()
    bundles = [export(module, example=x, model_preset="gen1", settings=SIZE) for x in (BINS, None)]
    assert [x.settings.architecture == "custom" for x in bundles] == [True, False]
    traced, read = (bundle.graph for bundle in bundles)
    assert {x.geometry.kernel for x in traced.nodes if isinstance(x, Pool)} == {(5, 5)}
    assert {x.name for x in traced.spiking_layers} == {x.name for x in read.spiking_layers}
    for layer in (read["backbone.backbone.stem.0.conv"], *read.spiking_layers):
        assert traced[layer.name].stage == layer.stage
        ours, theirs = traced[layer.name].connections[0], layer.connections[0]
        np.testing.assert_array_equal(ours.weights, theirs.weights)


def test_settings_that_give_the_inputs_size_stand_in_for_an_example():
    module = yolox(levels=2, embedding="count")
    module.head.decode_in_inference = False
    with pytest.raises(UserError, match="example=x"):
        export(module)
    bundle = export(module, model_preset="gen1", settings=SIZE)
    assert bundle.host["rows"].strides == (8, 16) and not assumptions.assumed(bundle)


def without_shortcut(module):
    module.backbone.backbone.dark2[1].m[0].steps = lambda m, x: m.conv2(m.conv1(x))


def hooked(module):
    module.backbone.backbone.dark4[0].conv.register_forward_hook(lambda _, __, y: 2 * y)


def restrided(module):
    module.head.strides = [4, 16, 32]


@pytest.mark.parametrize("change", [without_shortcut, hooked, restrided])
def test_without_an_example_a_change_that_the_weights_do_not_show_is_converted(change):
    module = yolox(use_spike=True)
    unchanged = run(module, BINS[:1])[0]
    change(module)
    rows = run(module, BINS)[0]
    assert not np.allclose(rows[:1], unchanged, 1e-3, 1e-3)
    graph = open_network(module, SIZE | {"model_preset": "gen1"}).float_graph()
    found = [Interpreter(graph)({"bins": bins.numpy()})["rows"][0, 0] for bins in BINS]
    assert sum(np.allclose(*pair, 1e-3, 1e-3) for pair in zip(found, rows, strict=True)) >= 2


def test_without_an_example_a_forward_that_cannot_be_converted_is_refused():
    module = yolox(use_spike=True)
    module.forward = MethodType(lambda m, x: SpikingYOLOX.forward(m, x.flip(1)), module)
    with pytest.raises(UserError, match="changes its input before the sampler"):
        export(module, model_preset="gen1", settings=SIZE)


def test_a_changed_sampler_or_decoding_is_refused():
    module = yolox(use_spike=True)
    with pytest.raises(UserError, match=r"3 bins, and Tm is 4.*\[N, Tm, C, H, W\]"):
        export(module, example=BINS.transpose(0, 1))
    module.embedding.thresh = 0.5  # Its equations go on using 1.
    with pytest.raises(UserError, match="the slices of sampler"):
        export(module, example=BINS)
    module.embedding.thresh = 1
    module.head.register_forward_hook(lambda _, __, rows: rows + 0.5)
    with pytest.raises(UserError, match="the output rows"):
        export(module, example=BINS)

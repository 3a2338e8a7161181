"""The authors' N-Caltech101 and 1Mpx recipes, from their checkpoints to a running bundle."""

from types import SimpleNamespace

import numpy as np
import pytest

from eas_neuro import Detector, export
from eas_neuro.api.verification import float_disagreement
from eas_neuro.backends import lava_installed
from eas_neuro.events import Frame, Sensor
from eas_neuro.models.checkpoint import load_checkpoint


@pytest.fixture(scope="module", params=["spiking_stem", "event_sum"])
def run(request, shared):
    folder = shared / "reference" / request.param
    with np.load(folder / "golden.npz") as file:
        spikes = {key: file[key] for key in file if file[key].dtype == np.uint8}
        bins = file["bins"]
    path = folder / "best_ckpt.pth"
    return SimpleNamespace(path=path, bundle=export(path), bins=bins, spikes=spikes)


def detect(run, backend):
    settings = run.bundle.settings
    frame = Frame(0, Sensor(*settings.input_size[::-1]), settings, None, None, lambda: run.bins)
    with Detector(run.bundle, backend, watch=list(run.spikes)) as detector:
        (result,) = detector.process([frame])
    return result


def test_the_first_spikes_stay_close_to_the_golden_ones(run):
    name, golden = next(iter(run.spikes.items()))
    found = detect(run, "cpu").values[name].transpose(0, 3, 1, 2)
    # Looser than for one layer: each flipped spike of the sampler moves several of these.
    assert golden.any() and (found != golden).sum() < 0.25 * golden.sum()


def test_every_layer_stays_close_when_given_float_inputs(run):
    layers = float_disagreement(run.bundle.graph, load_checkpoint(run.path).network, [run.bins])
    spikes = {name: layer.spikes for name, layer in layers.items()}
    assert spikes == {name: golden.sum() for name, golden in run.spikes.items()}
    assert sum(layer.wrong for layer in layers.values()) < 0.01 * sum(spikes.values())


@pytest.mark.skipif(not lava_installed(), reason="needs Lava, and so Python 3.10")
def test_sim_gives_cpus_spikes_and_boxes(run):
    cpu, sim = detect(run, "cpu"), detect(run, "sim")
    for name in run.spikes:
        assert cpu.values[name].any() and np.array_equal(sim.values[name], cpu.values[name]), name
    assert np.array_equal(sim.boxes, cpu.boxes)

"""Other people's trained networks, against what their authors recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from tiny_graphs import need_lava

from eas_neuro import Session, UserError, export
from eas_neuro.events import EVENT, Sensor, write_dat
from eas_neuro.frontends.nir import import_nir


@pytest.fixture(scope="module")
def nmnist(shared):
    """The bundle, the test digits in 60 bins of 5 ms, and their labels."""
    store = np.load(shared / "digits" / "nmnist_test.npz")
    counts = np.zeros((60, len(store["label"]), 2, 34, 34), np.uint8)
    digit = np.repeat(np.arange(len(store["label"])), store["count"])
    where = np.stack([store["t"] // 5000, digit, store["p"], store["y"], store["x"]])
    np.add.at(counts, tuple(where[:, where[0] < 60]), 1)
    bundle = export(shared / "networks" / "nmnist_cnn.nir", settings={"T": 60, "library": "nir"})
    return bundle, counts, store["label"]


@pytest.mark.parametrize("backend", ["cpu", "chip-sim"])
def test_pilotnet_gives_its_recorded_spikes(shared, backend):
    if backend != "cpu":
        need_lava()
    recorded = dict(np.load(shared / "networks" / "pilotnet_spikes.npz"))
    given = recorded.pop("0")
    assert sum(spikes.sum() for spikes in recorded.values()) == 176_124
    bundle = export(shared / "networks" / "pilotnet.net", settings={"input": "spikes"})
    with Session(bundle, backend, watch=recorded) as session:
        steering = session(given[:, None])
    for name, spikes in recorded.items():
        np.testing.assert_array_equal(session.spikes[name][:, 0], spikes, err_msg=name)
    weights = session.model.graph["10"].connections[0].weights.ravel().astype(int)
    np.testing.assert_array_equal(steering.ravel(), 64 * np.cumsum(recorded["9"] @ weights))


def test_the_nmnist_cnn_classifies_the_test_digits(nmnist):
    bundle, counts, labels = nmnist
    assert bundle.settings.max_count >= 2 * counts.max()
    with Session(bundle) as session:
        assert (session(counts).sum(0).argmax(1) == labels).sum() >= 95


@pytest.mark.parametrize("zoom", [1, 4])
def test_evaluate_scores_the_nmnist_cnn_on_class_folders(shared, cli, zoom):
    """On a sensor four times as large, each event falls anywhere in its pixel's 4x4 cell."""
    store, rng = dict(np.load(shared / "digits" / "nmnist_test.npz")), np.random.default_rng(0)
    events = np.empty(len(store["t"]), EVENT)
    events["t"], events["p"] = store["t"], store["p"]
    for axis in "xy":
        events[axis] = zoom * store[axis].astype(int) + rng.integers(zoom, size=len(events))
    for index, digit in enumerate(np.split(events, store["count"].cumsum()[:-1])):
        (folder := Path("test", str(store["label"][index]))).mkdir(parents=True, exist_ok=True)
        write_dat(folder / f"{index}.dat", digit, Sensor(34 * zoom, 34 * zoom))

    settings = "--set", "library=nir", "--set", "T=60", "--set", "window=-300"
    assert cli("export", shared / "networks" / "nmnist_cnn.nir", *settings).code == 0
    scores = json.loads(cli("evaluate", "test", "-m", "nmnist_cnn.eas.h5", "--json").out)
    assert scores["samples"] == 100 and scores["accuracy"] >= 0.95


def test_the_nmnist_cnn_fires_alike_on_chip_sim(nmnist):
    need_lava()
    bundle, counts, _ = nmnist
    spikes = {}
    for backend in ("cpu", "chip-sim"):
        with Session(bundle, backend, watch=["1", "3", "6", "10", "12"]) as session:
            session(counts[:, :2])
        spikes[backend] = session.spikes
    for name, expected in spikes["cpu"].items():
        assert expected.any()
        np.testing.assert_array_equal(spikes["chip-sim"][name], expected, err_msg=name)


def test_the_recurrent_braille_network_is_refused_by_name(shared):
    with pytest.raises(UserError, match=r"lif1\.lif \(CubaLIF\).*recurrent.*Conv2d"):
        export(shared / "networks" / "braille_rnn.nir")


def test_the_nir_papers_norse_neuron_fires_at_step_49(shared):
    path, settings = shared / "faults" / "lif_norse.nir", {"T": 64, "max_count": 1}
    x, _, expected = np.loadtxt(path.with_suffix(".csv"), delimiter=",")[461:525].T
    with pytest.raises(UserError, match=r"--set library=norse --set dt=0\.0001"):
        export(path, settings=settings | {"library": "norse"})
    with Session(export(path, settings=settings | {"library": "norse", "dt": 1e-4})) as session:
        spikes = session(x[:, None, None])
    assert np.flatnonzero(spikes).tolist() == np.flatnonzero(expected).tolist() == [49]


def test_a_spikingjelly_file_that_looks_like_snntorchs_resets_to_zero(shared):
    path = shared / "faults" / "sj2_LIF_nodecay.nir"
    with pytest.raises(UserError, match="library=spikingjelly"):
        export(path, settings={"T": 16})
    layers = import_nir(path, {"T": 16, "library": "spikingjelly"}).graph.spiking_layers
    found = [(x.decay, x.gain, x.threshold, x.reset, x.strict) for x in layers]
    assert found == [(0.5, 1, 1, "hard", False)] * 2


@pytest.mark.parametrize(("kind", "given"), [("currents", "x"), ("spikes", "input_layer")])
def test_a_weak_input_layer_gives_slayers_121_spikes(shared, kind, given):
    path = shared / "faults" / "slayer_input_weak.net"
    recorded = np.load(path.with_suffix(".npz"))
    with Session(export(path, settings={"T": 16, "input": kind}), watch="0") as session:
        spikes = session(recorded[given])
    assert spikes.sum() == 121
    np.testing.assert_array_equal(spikes, recorded["spikes"])
    np.testing.assert_array_equal(session.spikes["0"], recorded["input_layer"])


def test_a_file_that_hangs_hdf5_is_refused(shared):
    with pytest.raises(UserError, match="is damaged"):
        export(shared / "faults" / "damaged_hangs.nir")

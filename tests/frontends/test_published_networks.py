"""Other people's trained networks, against what their authors recorded."""

import numpy as np
import pytest
from tiny_graphs import need_lava

from eas_neuro import Session, UserError, export


@pytest.fixture(scope="module")
def nmnist(shared):
    """The bundle, the test digits in 60 bins of 5 ms, and their labels."""
    store = np.load(shared / "digits" / "nmnist_test.npz")
    counts = np.zeros((60, len(store["label"]), 2, 34, 34), np.uint8)
    digit = np.repeat(np.arange(len(store["label"])), store["count"])
    where = np.stack([store["t"] // 5000, digit, store["p"], store["y"], store["x"]])
    np.add.at(counts, tuple(where[:, where[0] < 60]), 1)
    bundle = export(shared / "networks" / "nmnist_cnn.nir", settings={"T": 60})
    return bundle, counts, store["label"]


@pytest.mark.parametrize("backend", ["cpu", "chip-sim"])
def test_pilotnet_gives_its_recorded_spikes(shared, backend):
    if backend != "cpu":
        need_lava()
    recorded = dict(np.load(shared / "networks" / "pilotnet_spikes.npz"))
    given = recorded.pop("0")
    assert sum(spikes.sum() for spikes in recorded.values()) == 176_124
    with Session(export(shared / "networks" / "pilotnet.net"), backend, watch=recorded) as session:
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

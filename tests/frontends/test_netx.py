"""netx files as lava-dl writes and runs them, and files of either kind that cannot be trusted."""

import h5py
import numpy as np
import pytest
import torch
from exported_networks import classifier

from eas_neuro import Session, UserError, export


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for ending in (".net", ".nir"):
        export(classifier(), folder / f"good{ending}")
    return folder


@pytest.fixture
def copied(files, tmp_path):
    def copy(ending):
        (path := tmp_path / f"copy{ending}").write_bytes((files / f"good{ending}").read_bytes())
        return path

    return copy


@pytest.fixture
def blocks():
    torch.manual_seed(0)
    return pytest.importorskip("lava.lib.dl.slayer").block.cuba


def saved(network, path):
    with h5py.File(path, "w") as file:
        for number, block in enumerate(network):
            block.export_hdf5(file.create_group(f"layer/{number}"))
    return path


def time_first(x):
    return x.detach().movedim(-1, 0).numpy()


@pytest.mark.parametrize("current_decay", [1, 0.4])
@pytest.mark.parametrize("backend", ["cpu", "chip-sim"])
def test_a_slayer_network_keeps_its_spikes(blocks, tmp_path, current_decay, backend):
    neuron = {"threshold": 1.01, "current_decay": current_decay, "voltage_decay": 0.25}
    options = {"weight_scale": 4, "delay_shift": False}
    network = torch.nn.Sequential(
        blocks.Conv(neuron, 2, 4, (3, 2), stride=(2, 1), padding=(1, 0), groups=2, **options),
        blocks.Flatten(),
        blocks.Dense(neuron, 4 * 3 * 6, 10, **options),
    )
    x = (torch.rand(3, 2, 6, 7, 8) < 0.4).float()
    expected, path = time_first(network(x)), saved(network, tmp_path / "slayer.net")

    with pytest.raises(UserError, match="--set T=N"):
        export(path)
    with pytest.raises(UserError, match="--set T=8 --set input_size=HEIGHTxWIDTH"):
        export(path, settings={"T": 8})
    with Session(export(path, settings={"T": 8, "input_size": "6x7"}), backend) as session:
        assert 0.05 < expected.mean() < 0.95
        np.testing.assert_array_equal(session(time_first(x)), expected)


@pytest.mark.parametrize(
    ("scaling", "current_decay", "backend"),
    [
        ({"weight": 0.6}, 1, "cpu"),
        ({"weight": -0.4, "bias": 0.8}, 0.5, "cpu"),
        ({}, 0.5, "cpu"),
        ({"weight": 0.6, "bias": -0.1}, 1, "chip-sim"),
    ],
)
def test_an_input_layer_takes_currents_or_spikes_and_a_last_layer_needs_no_neurons(
    blocks, tmp_path, scaling, current_decay, backend
):
    neuron = {"threshold": 1.25, "current_decay": current_decay, "voltage_decay": 0.1}
    network = torch.nn.Sequential(
        blocks.Input(neuron, delay_shift=False, **scaling),
        blocks.Dense(neuron, 30, 20, weight_scale=4, delay_shift=False),
        blocks.Affine(neuron, 20, 3, dynamics=False),
    )
    x = torch.randint(4, (4, 30, 8)).float()
    inputs = {"currents": time_first(x), "spikes": time_first(network[0](x))}
    hidden, sums = time_first(network[:2](x)), time_first(network(x)).cumsum(0)
    assert 0.05 < inputs["spikes"].mean() < 0.95 and 0.05 < hidden.mean() < 0.95
    path = saved(network, tmp_path / "slayer.net")

    with pytest.raises(UserError, match=r"(?s)--set T=8 --set input=currents.*input=spikes"):
        export(path, settings={"T": 8})
    for kind, given in inputs.items():
        bundle = export(path, settings={"T": 8, "input": kind})
        with Session(bundle, backend, watch=["0", "1"]) as session:
            # Lava's v counts in 1/4096ths of SLAYER's unit.
            np.testing.assert_array_equal(session(given), 4096 * sums)
        np.testing.assert_array_equal(session.spikes["0"], inputs["spikes"])
        np.testing.assert_array_equal(session.spikes["1"], hidden)


def test_currents_need_input_neurons(files):
    with pytest.raises(UserError, match="no input neurons"):
        export(files / "good.net", settings={"input": "currents"})


def test_a_file_that_fails_its_test_vectors_is_refused(copied):
    export(path := copied(".net"), settings={"T": 5})
    with h5py.File(path, "r+") as file:
        file["layer/2/neuron/vThMant"][()] //= 2
    with pytest.raises(UserError, match=r"fails its own test vectors: \d+ of layer 4"):
        export(path)


def test_even_weights_of_nine_bits_are_kept(copied):
    with h5py.File(path := copied(".net"), "r+") as file:
        del file["test"]
        file["layer/1/weight"][...] = doubled = 2 * file["layer/1/weight"][()]
    (synapses,) = export(path).graph["1"].connections
    assert np.abs(doubled).max() > 128
    np.testing.assert_array_equal(
        synapses.weights.transpose(0, 3, 1, 2).astype(int) << synapses.exponent, doubled
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("2/type", "add", r"Layer 2 \(add\) cannot be converted.*conv, flatten and dense"),
        ("2/neuron/type", "SDNN", r"Layer 2 \(conv\).*neurons are SDNN"),
        ("2/neuron/iDecay", 0, "iDecay is 0"),
        ("2/neuron/iDecay", np.arange(1, 5), "iDecay differs between neurons"),
        ("4/type", "dense_rec", "it is recurrent"),
        ("4/neuron", None, "no neurons"),
        ("2/neuron/gradedSpike", True, "gradedSpike is True"),
        ("2/neuron/vDecay", 5000, "2 has a decay outside"),
        ("2/neuron/vThMant", 131071, "4 must read spikes"),
        ("2/neuron", None, "no neurons"),
        ("2/dilation", (1, 2), "dilation is 2"),
        ("2/shape", (4, 4, 5), "its shape is not"),
        ("0/shape", np.ones((2, 3)), "is malformed"),
        ("2/stride", None, r"Layer 2 \(conv\) has no 'stride'"),
        ("4/delay", np.arange(12), r"Layer 4 \(dense\).*delay is 1"),
        ("4/weight", np.full((12, 64), 0.5), "where 32-bit integers belong"),
        ("4/weight", np.full((12, 64), 255), "need more than 8 bits"),
        ("3", None, "has no '3'"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_layer(copied, key, value, message):
    with h5py.File(path := copied(".net"), "r+") as file:
        file["layer"].pop(key, None)
        if value is not None:
            file["layer"][key] = value
    with pytest.raises(UserError, match=message):
        export(path)


@pytest.mark.parametrize("ending", [".net", ".nir"])
@pytest.mark.parametrize(
    ("trick", "message"),
    [
        ("link", "outside file"),
        ("external", "outside file"),
        ("plugin", "with a plugin"),
        ("huge", "the limit is"),
        ("cut", "cut short"),
        ("other", "is an HDF5 file, but"),
    ],
)
def test_a_file_is_not_trusted(copied, files, tmp_path, ending, trick, message):
    with h5py.File(path := copied(ending), "r+") as file:
        if trick == "link":
            file["extra"] = h5py.ExternalLink(str(files / "good.net"), "/layer")
        elif trick == "external":
            file.create_dataset("extra", (4,), "u1", external=[(str(files / "good.net"), 0, 4)])
        elif trick == "plugin":
            file.create_dataset("extra", (4,), "u1", compression=511, allow_unknown_filter=True)
        elif trick == "huge":
            file.create_dataset("extra", (2**20, 2**20), "f4", compression="gzip")
        elif trick == "other":
            file.clear()
    if trick == "cut":
        path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(UserError, match=message):
        export(path)

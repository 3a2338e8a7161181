"""netx files as lava-dl's SLAYER writes them, and files of either kind that cannot be trusted."""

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


def test_a_slayer_network_keeps_its_spikes(tmp_path):
    blocks = pytest.importorskip("lava.lib.dl.slayer").block.cuba
    torch.manual_seed(0)
    neuron = {"threshold": 1.01, "current_decay": 1, "voltage_decay": 0.25}
    options = {"weight_scale": 4, "delay_shift": False}
    network = torch.nn.Sequential(
        blocks.Conv(neuron, 2, 4, (3, 2), stride=(2, 1), padding=(1, 0), **options),
        blocks.Flatten(),
        blocks.Dense(neuron, 4 * 3 * 6, 10, **options),
    )
    x = (torch.rand(3, 2, 6, 7, 8) < 0.4).float()
    expected = network(x).detach().numpy().transpose(2, 0, 1)
    with h5py.File(path := tmp_path / "slayer.net", "w") as file:
        for number, block in enumerate(network):
            block.export_hdf5(file.create_group(f"layer/{number}"))

    with pytest.raises(UserError, match="--set T=N"):
        export(path)
    with pytest.raises(UserError, match="--set T=8 --set input_size=HEIGHTxWIDTH"):
        export(path, settings={"T": 8})
    with Session(export(path, settings={"T": 8, "input_size": "6x7"})) as session:
        assert 0.05 < expected.mean() < 0.95
        np.testing.assert_array_equal(session(x.numpy().transpose(4, 0, 1, 2, 3)), expected)


def test_even_weights_of_nine_bits_are_kept(copied):
    with h5py.File(path := copied(".net"), "r+") as file:
        file["layer/1/weight"][...] = doubled = 2 * file["layer/1/weight"][()]
    (synapses,) = export(path).graph["1"].connections
    assert synapses.exponent == 1
    np.testing.assert_array_equal(2 * synapses.weights.transpose(0, 3, 1, 2).astype(int), doubled)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("2/type", "add", r"Layer 2 \(add\) cannot be converted.*conv, flatten and dense"),
        ("2/neuron/type", "SDNN", r"Layer 2 \(conv\).*neurons are SDNN"),
        ("2/neuron/iDecay", 1024, "iDecay is 1024"),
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

"""Files of format version 1, which every later release must open whole. Never remake them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_networks import poisson_bins

from eas_neuro import Detector, Session, UserError, export, read_bundle
from eas_neuro.api.verification import float_disagreement
from eas_neuro.bundle import container, write_bundle
from eas_neuro.models.checkpoint import load_checkpoint

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module")
def bundle():
    return read_bundle(FIXTURES / "v1.eas.h5")


def frames(bundle):
    return bundle.sample.recording().frames(bundle.settings, 50)


def test_the_bundle_gives_its_spikes_and_boxes(bundle):
    expected = dict(np.load(FIXTURES / "v1_spikes.npz"))
    assert len(expected) == len(bundle.graph.spiking_layers) == 58
    with Detector(bundle, watch=list(expected)) as detector:
        results = list(detector.process(frames(bundle)))
    for name, spikes in expected.items():
        assert spikes.any()
        np.testing.assert_array_equal([r.values[name] for r in results], spikes, name)
    best = np.load(FIXTURES / "v1_boxes.npy")
    np.testing.assert_allclose(results[-1].boxes[:5].tolist(), best.tolist(), 0.02, 0.02)


def test_the_checkpoint_is_still_the_network_of_that_bundle(bundle):
    checkpoint = load_checkpoint(FIXTURES / "v1.pth")
    assert checkpoint.config.settings == bundle.settings == export(checkpoint.path).settings
    assert checkpoint.config.settings.class_names == ("disc", "bar")
    assert set(checkpoint.sources.values()) == {"weights", "checkpoint"}
    windows = [frame.bins() for frame in frames(bundle)]
    layers = float_disagreement(bundle.graph, checkpoint.network, windows).values()
    spikes, wrong = map(sum, zip(*layers, strict=True))
    assert spikes > 10_000 and wrong < 0.01 * spikes


@pytest.mark.parametrize("name", ["v1_ann", "v1_backbone"])
def test_a_host_head_of_any_extent_gives_its_scores(name, tmp_path):
    """The first is float, from the stem on. The second has the FPN, in 8 bits."""
    write_bundle(read_bundle(FIXTURES / f"{name}.eas.h5"), migrated := tmp_path / "v2.eas.h5")
    with Session(migrated) as session:
        (rows,) = session(poisson_bins(session.model.settings, 0)[:, None])
    expected = np.load(FIXTURES / "v1_scores.npz")[name]
    assert expected.std() > 0.1
    assert np.abs(rows[:, 4:] - expected).mean() < 0.01


@pytest.mark.parametrize(("fault", "message"), [("outside", "outside the bundle"), ("cut", "ONNX")])
def test_a_bad_host_head_is_refused(fault, message, tmp_path, monkeypatch):
    _, arrays = container.read_arrays(FIXTURES / "v1.eas.h5")
    model = arrays["ann"].tobytes()
    if fault == "outside":
        onnx.save(onnx.load_from_string(model), tmp_path / "m.onnx", save_as_external_data=True)
    model = (tmp_path / "m.onnx").read_bytes() if fault == "outside" else model[:1000]
    monkeypatch.setattr(container, "FORMAT_VERSION", 1)
    container.write_arrays(arrays | {"ann": np.frombuffer(model, np.uint8)}, tmp_path / "bad.h5")
    with pytest.raises(UserError, match=message):
        read_bundle(tmp_path / "bad.h5")


def test_the_manuals_reader_needs_only_h5py(bundle, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/bundle.md").read_text(), re.DOTALL)
    write_bundle(bundle, tmp_path / "v2.eas.h5")
    command = [sys.executable, "-c", code, tmp_path / "v2.eas.h5"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert "eas_neuro" not in code and len(lines) == 58

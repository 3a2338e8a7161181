"""Files of format version 2, which every later release must open whole. Never remake them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eas_neuro import Session, export, read_bundle
from eas_neuro.bundle import records, write_bundle
from eas_neuro.events import Recording

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2"
BUNDLES = "eas_snn", "student", "custom", "imported"


def first_window(bundle):
    recording = Recording.from_events("", np.load(FIXTURES / "events.npy"), (128, 64))
    return next(recording.frames(bundle.settings))


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_its_spikes_and_outputs_once_written_anew(name, tmp_path):
    old, expected = read_bundle(FIXTURES / f"{name}.eas.h5"), np.load(FIXTURES / f"{name}.npz")
    write_bundle(old, tmp_path / "new.eas.h5")
    new = read_bundle(tmp_path / "new.eas.h5")
    assert (new.input, new.task, new.provenance) == (old.input, old.task, old.provenance)
    spikes = {key[7:]: expected[key] for key in expected if key.startswith("spikes/")}
    assert len(spikes) == len(new.graph.spiking_layers)
    with Session(new, watch=list(spikes)) as session:
        assert_allclose(session(expected["bins"]), expected["output"], 0.02, 0.02)
        for layer, fired in spikes.items():
            assert fired.any()
            assert_array_equal(session.spikes[layer], fired, layer)


@pytest.mark.parametrize("name", ["eas_snn", "student"])
def test_a_trained_model_keeps_its_bins_and_its_filter(name):
    bundle, again = read_bundle(FIXTURES / f"{name}.eas.h5"), export(FIXTURES / f"{name}.pth")
    expected = np.load(FIXTURES / f"{name}.npz")["resized"]
    assert expected.any() and (bundle.input, bundle.task) == (again.input, again.task)
    assert bundle.provenance.configuration.items() <= again.provenance.configuration.items()
    assert bundle.settings.labels == ("disc", "bar")
    assert_array_equal(first_window(bundle).bins(), expected)


def test_a_changed_eas_snn_gets_the_authors_filter():
    paper, changed = (read_bundle(FIXTURES / f"{x}.eas.h5") for x in ("eas_snn", "custom"))
    bins = first_window(changed).bins()
    assert (bins % 1).any()
    assert_array_equal(bins, first_window(paper).bins())


def test_an_imported_network_keeps_every_event_and_no_detectors_settings():
    bundle = read_bundle(FIXTURES / "imported.eas.h5")
    frame = first_window(bundle)
    assert (
        frame.bins().sum()
        == len(frame.events)
        > np.load(FIXTURES / "imported.npz")["resized"].sum()
    )
    assert bundle.stated_settings.keys().isdisjoint({"num_classes", "embedding", "test_conf"})


def test_renaming_a_class_does_not_change_the_format():
    layer, before = records.KINDS["Layer"], read_bundle(FIXTURES / "student.eas.h5").fingerprint
    name, layer.__name__ = layer.__name__, "Renamed"
    try:
        assert read_bundle(FIXTURES / "student.eas.h5").fingerprint == before
    finally:
        layer.__name__ = name

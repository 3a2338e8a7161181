"""The calls that a notebook makes, and how their results show themselves."""

import numpy as np
import pytest
from small_networks import SENSOR, random_events

import eas_neuro
from eas_neuro.display import Table, multiple
from eas_neuro.events import BOX, open_source, write_dat
from eas_neuro.runtime.models import open_model


def test_dir_lists_every_call():
    calls = {"evaluate", "fit", "verify", "profile", "optimize", "inspect", "compare"}
    assert calls < set(dir(eas_neuro)) == set(eas_neuro._MODULES)
    assert all(callable(getattr(eas_neuro, name)) for name in dir(eas_neuro))


def test_events_may_be_a_path_a_source_an_array_or_frames(small):
    path, clip = small / "model.eas.h5", small / "clip_td.dat"
    bundle, source = eas_neuro.read_bundle(path), open_source(clip)
    expected = eas_neuro.profile(bundle, source.frames(bundle.settings))
    assert expected.total.counts["spikes"].mean > 0 and not expected.synthetic
    batch = np.stack([frame.bins() for frame in source.frames(bundle.settings)], 1)
    for events in (clip, str(clip), source, batch):
        assert eas_neuro.profile(path, events).total == expected.total
    with pytest.raises(eas_neuro.UserError, match="sensor's size"):
        eas_neuro.profile(path, random_events())
    sized = open_model(path, {"sensor": tuple(SENSOR)})
    assert eas_neuro.profile(sized, random_events()).total == expected.total
    assert "synthetic" in repr(eas_neuro.profile(path, every=500))
    with pytest.raises(eas_neuro.UserError, match="needs labels"):
        eas_neuro.evaluate(path, source)


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("evaluate val", lambda model: eas_neuro.evaluate(model, "val")),
        ("fit", eas_neuro.fit),
        ("profile-energy val", lambda model: eas_neuro.profile(model, "val")),
        ("inspect val", lambda model: eas_neuro.inspect(model, "val")),
        ("verify val --backend cpu --threads 2", lambda x: eas_neuro.verify(x, "val", "cpu")),
    ],
)
def test_a_command_opens_with_what_its_call_prints(cli, small, tmp_path, command, call):
    (tmp_path / "val").mkdir()
    write_dat(tmp_path / "val" / "a_td.dat", random_events(), SENSOR)
    np.save("val/a_bbox.npy", np.array([(200_000, 1, 1, 40, 30, 0, 0, 1)], BOX))
    result = call(model := small / "model.eas.h5")
    assert 40 < len(repr(result)) < 800
    assert cli(*command.split(), "-m", model).out.startswith(repr(result))
    assert "<table" in result._repr_html_()


def test_a_bundle_is_brief_and_its_names_stay_text(small):
    bundle = eas_neuro.export(small / "checkpoint.pt", settings={"class_names": "<i>a,b"})
    assert "58 spiking layers" in repr(bundle) and len(repr(bundle)) < 200
    html = bundle._repr_html_()
    assert "dark3.0" in html and "&lt;i&gt;a" in html and "<i>" not in html


def test_only_long_tables_are_folded():
    short, long = (Table(("Layer",), [("a",)] * rows)._repr_html_() for rows in (3, 30))
    assert "<details>" not in short and "<summary>30 layers</summary>" in long


def test_a_small_ratio_keeps_two_digits():
    assert [multiple(x) for x in (0.00412, 0.27, 1.006, 41.2)] == ["0.0041", "0.27", "1.01", "41"]

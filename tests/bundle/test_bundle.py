import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eas_neuro import Detector, UserError, read_bundle
from eas_neuro.bundle import write_bundle
from eas_neuro.bundle.container import read_arrays, write_arrays

reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def copy(small, tmp_path):
    return Path(shutil.copy(small / "model.eas.h5", tmp_path))


def test_reading_and_writing_changes_nothing(copy, tmp_path):
    write_bundle(read_bundle(copy), again := tmp_path / "again.eas.h5")
    assert again.read_bytes() == copy.read_bytes()


def test_a_changed_weight_is_noticed(copy):
    with h5py.File(copy, "r+") as file:
        file["graph/4/connections/0/weights"][0, 0, 0, 0] ^= 1
    with pytest.raises(UserError, match="do not match its checksum"):
        read_bundle(copy)


@reuses_folder
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255), power=st.integers(1, 4))
def test_any_changed_byte_is_refused_or_harmless(small, copy, place, flip, power):
    data = bytearray((small / "model.eas.h5").read_bytes())
    data[int(place**power * len(data))] ^= flip
    copy.write_bytes(data)
    try:
        fingerprint = read_bundle(copy).fingerprint
    except UserError as error:
        assert str(copy) in str(error)
    else:
        assert fingerprint == read_bundle(small / "model.eas.h5").fingerprint


@reuses_folder
@given(kept=st.floats(0, 1, exclude_max=True))
def test_a_bundle_cut_short_is_refused(small, copy, kept):
    data = (small / "model.eas.h5").read_bytes()
    copy.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(UserError, match="cut short"):
        read_bundle(copy)


@reuses_folder
@given(data=st.data(), value=st.sampled_from([None, -1, 0, 7, 10**30, 0.5, "x", [], {}, True]))
def test_a_wrong_manifest_is_refused_or_runs(small, copy, data, value):
    _, arrays = read_arrays(small / "model.eas.h5")
    entry = manifest = json.loads(arrays["manifest"].tobytes())
    while entry and isinstance(entry, dict | list):
        parent = entry
        key = data.draw(
            st.sampled_from(list(entry) if isinstance(entry, dict) else range(len(entry)))
        )
        entry = parent[key]
    parent[key] = value
    write_arrays(
        arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}, copy
    )
    try:
        with Detector(copy, threads=1) as detector:
            frames = detector.model.sample.recording().frames(detector.model.settings, 1000)
            assert len(list(detector.process(frames))) == 1
    except UserError as error:
        assert str(error)


def test_a_newer_format_is_named(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(UserError, match=r"format version 4.*newer"):
        read_bundle(copy)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_outside_files_are_never_read(copy, tmp_path, way):
    outside = str(tmp_path / "outside.h5")
    with h5py.File(copy, "r+") as file, h5py.File(outside, "w") as other:
        other["ann"] = ann = file.pop("manifest")[()]
        if way == "link":
            file["ann"] = h5py.ExternalLink(outside, "ann")
        elif way == "storage":
            file.create_dataset("ann", (8,), "u1", external=[(outside, 0, 8)])
        else:
            layout = h5py.VirtualLayout(ann.shape, ann.dtype)
            layout[:] = h5py.VirtualSource(outside, "ann", ann.shape)
            file.create_virtual_dataset("ann", layout)
    with pytest.raises(UserError, match="outside file"):
        read_bundle(copy)


def test_a_claim_of_huge_data_is_refused_before_reading(copy):
    with h5py.File(copy, "r+") as file:
        file.create_dataset("huge", (1 << 40,), "u1")
    with pytest.raises(UserError, match="claims more data"):
        read_bundle(copy)


def test_only_uncompiled_settings_can_change(copy):
    with Detector(copy, settings={"Tm": 16}) as detector:
        assert detector.model.graph.input.edge.steps == 16
        assert detector.model.fingerprint != read_bundle(copy).fingerprint
    with pytest.raises(UserError, match="T is compiled into the bundle"):
        Detector(copy, settings={"T": 4})

import csv
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from small_networks import SENSOR, lively_network, random_events

from eas_neuro import Detector, backends, export
from eas_neuro.api.profiling import Profiler, profile
from eas_neuro.backends.cpu import CpuBackend
from eas_neuro.events import BOX, Recording, write_dat
from eas_neuro.models.checkpoint import save_checkpoint
from eas_neuro.runtime.models import open_model

ENERGY_MODELS = ["paper", "int8", "int8-memory", "loihi"]


@pytest.fixture
def profile_energy(cli, small):
    return lambda *arguments: cli("profile-energy", "-m", small / "model.eas.h5", *arguments)


def test_the_output_leads_with_the_answer_and_gives_every_ratio_one_way(profile_energy, small):
    facts = json.loads(profile_energy(small / "clip_td.dat", "--json").out)
    result = profile_energy(small / "clip_td.dat")
    lines = result.out.splitlines()
    assert result.code == 0 and "synthetic" not in result.out
    assert f"{facts['energy_mj'] / facts['ann_energy_mj']:.2f} times as much as the ANN" in lines[0]
    rows = {cells[0]: cells for cells in map(str.split, lines) if cells}
    for name, each in facts["estimates"].items():
        ratio = each["energy_mj"] / each["ann_energy_mj"]
        assert float(rows[name][3]) == pytest.approx(ratio, rel=0.05)
        assert each["ratio"] == ratio == pytest.approx(1 / each["saving"])
    detailed = profile_energy(small / "clip_td.dat", "--layers").out
    for detail in ("dark2.1.m.0.conv2 ", "Effective_ACs"):
        assert detail in detailed and detailed.count(detail) > result.out.count(detail)


def test_the_answer_fits_a_screen_and_tells_the_whole_latency(profile_energy, small):
    arguments = small / "clip_td.dat", "--every", 25, "--prices", "int8"
    lines = profile_energy(*arguments).out.splitlines()
    for line, name in zip(lines, ("paper", "int8-memory", "int8"), strict=False):
        assert f"({name}), it takes" in line
    assert len(lines) < 35 and any(line.startswith("Next: eas-neuro report ") for line in lines)
    facts = json.loads(profile_energy(*arguments, "--json").out)
    window = -open_model(small / "model.eas.h5").input.window
    times = {"window_ms": window, "period_ms": 25, "chip_ms": facts["chip"]["latency_ms"]}
    assert facts["latency"] == times | {"dominant": "window"}
    assert any(f"spans {window} ms, a new one starts every 25 ms" in line for line in lines)


def test_the_chip_can_be_left_out(small):
    whole, bare = (profile(small / "model.eas.h5", every=250, chip=x) for x in (True, False))
    assert list(bare.estimates) == ENERGY_MODELS[:3] and bare.chip is None
    assert bare.verdict() == whole.verdict()
    assert profile(small / "model.eas.h5", every=250, chip=False, prices="loihi").chip == whole.chip


def test_the_energy_model_has_two_names(profile_energy):
    new, old = (profile_energy(name, "loihi").out for name in ("--energy-model", "--prices"))
    assert new == old and "chosen energy model (loihi)" in new and "The chip takes" in new


def test_a_synthetic_sample_is_called_so(profile_energy):
    assert "synthetic" in profile_energy("--every", 250).out
    assert json.loads(profile_energy("--every", 250, "--json").out)["synthetic"] is True


def test_json_and_csv_hold_the_same_figures(profile_energy, small):
    printed = json.loads(profile_energy(small / "clip_td.dat", "--json", "-o", "e.csv").out)
    profile_energy(small / "clip_td.dat", "-o", "e.JSON")
    assert json.loads(Path("e.JSON").read_text()) == printed
    stages, ann = printed["stages"], printed["ann_stages"]
    assert list(stages) == list(ann) == ["sampler", "backbone", "fpn", "head"]
    assert stages["fpn"]["ac"] > 0 == stages["fpn"]["mac"] == stages["head"]["ac"]
    assert stages["head"]["mac"] == ann["head"]["mac"] > 0
    for key, side in (("energy_mj", stages), ("ann_energy_mj", ann)):
        pj = sum(0.9 * stage["ac"] + 4.6 * stage["mac"] for stage in side.values())
        assert printed[key] == pytest.approx(pj * 1e-9)

    *rows, total = csv.DictReader(Path("e.csv").read_text().splitlines())
    acs = {row["name"]: float(row["ac"]) for row in rows if row["kind"] == "layer"}
    assert acs == {layer["name"]: layer["ac"] for layer in printed["layers"]}
    for name, estimate in printed["estimates"].items():
        assert float(total[f"estimated_mj_{name}"]) == estimate["energy_mj"]
        assert float(total[f"estimated_mj_{name}_worst"]) == estimate["worst_mj"]


def test_an_own_energy_model_is_used_and_the_others_still_shown(profile_energy, small):
    Path("mine.toml").write_text('title = "Mine"\nextends = "paper"\nac = {pj = 0, source = "me"}')
    result = json.loads(
        profile_energy(small / "clip_td.dat", "--prices", "mine.toml", "--json").out
    )
    assert list(result["estimates"]) == [*ENERGY_MODELS, "mine.toml"]
    assert result["energy_mj"] == pytest.approx(4.6e-9 * result["total"]["mac"])


def test_a_data_set_names_its_worst_recording(profile_energy):
    Path("test").mkdir()
    labels = np.zeros(2, BOX)
    labels["t"], labels["w"], labels["h"] = (200_000, 250_000), 20, 20
    for name, rate in (("calm", 1000), ("busy", 300_000), ("quiet", 2000)):
        write_dat(Path(f"test/{name}_td.dat"), random_events(rate=rate), SENSOR)
        np.save(f"test/{name}_bbox.npy", labels)
    result = json.loads(profile_energy("test", "--json").out)
    assert result["windows"] == 6
    name = sorted(["calm", "busy", "quiet"])[result["estimates"]["paper"]["worst_window"] // 2]
    assert f" s in {name}." in profile_energy("test").out


def test_a_preset_needs_no_model_and_claims_no_spikes(cli):
    result = json.loads(cli("profile-energy", "--model-preset", "S", "--json").out)
    assert result["ann_stages"]["fpn"]["mac"] == pytest.approx(2.6272e9, abs=5e4)
    assert result["stages"]["backbone"]["mac"] == pytest.approx(0.7048e9, abs=5e4)
    assert result["stages"]["backbone"]["ac"] is result["energy_mj"] is None
    text = cli("profile-energy", "--model-preset", "tiny", "--layers", "-o", "tiny.csv").out
    assert text.startswith("Before any spike") and "SNN / ANN" not in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--prices", "lohi"), "Did you mean 'loihi'"),
        (("--prices", "none.toml"), "Cannot read none.toml"),
        (("-o", "energy.txt"), ".csv or .json"),
        (("-o", "missing/energy.csv"), "there is no folder"),
        (("--model-preset", "s"), "takes no model"),
    ],
)
def test_faults_are_named(profile_energy, arguments, cause):
    result = profile_energy(*arguments)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_a_chips_own_measurement_is_shown(profile_energy, small, monkeypatch):
    @dataclass
    class Measured:
        total_watts: float

    stand_in = replace(backends.BACKENDS["cpu"], is_board=True)
    monkeypatch.setitem(backends.BACKENDS, "loihi", stand_in)
    monkeypatch.setattr(CpuBackend, "measured", lambda self: Measured(1.5))
    on_chip = small / "clip_td.dat", "--backend", "loihi"
    assert "Measured on the chip" in profile_energy(*on_chip).out
    result = json.loads(profile_energy(*on_chip, "--json").out)
    assert result["measured"] == {"total_watts": 1.5}


def test_a_silence_counts_as_all_its_windows(small):
    model, events = open_model(small / "model.eas.h5"), random_events(seconds=0.1)
    events["t"][len(events) // 2 :] += 1_000_000
    frames = list(Recording.from_events("gap", events, SENSOR).frames(model.settings))
    assert sum(frame.silent for frame in frames) > 10
    one_by_one = Profiler(model)
    with Detector(model, watch=one_by_one.watch) as detector:
        for result in detector.process(frames):
            one_by_one.add(result)
    got, expected = profile(model, frames), one_by_one.profile()
    assert got.windows == len(frames)
    assert vars(got.total.counts["ac"]) == pytest.approx(vars(expected.total.counts["ac"]))


@pytest.mark.parametrize(
    "changes",
    [
        {"use_spike": False, "embedding": "count"},
        {"use_spike": True, "Tm": 1, "norm": True},
        {"use_spike": "full_spike_v2", "embedding": "snn", "T": 4},
    ],
)
def test_other_networks_are_profiled_and_reported(cli, small, changes):
    save_checkpoint(Path("other.pt"), lively_network(**changes))
    export("other.pt", "other.eas.h5")
    result = json.loads(cli("profile-energy", small / "clip_td.dat", "--json").out)
    assert result["energy_mj"] > 0
    assert (result["neurobench"] is None) == (changes["use_spike"] is False)
    assert (result["stages"]["head"]["ac"] > 0) == (changes["use_spike"] == "full_spike_v2")
    assert cli("profile-energy", small / "clip_td.dat", "--layers").code == 0
    assert cli("report", small / "clip_td.dat").code == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert ('id="sampler"' not in page) == (changes.get("embedding") == "count")
    assert ("has no layer that can run on the chip" in page) == (changes["use_spike"] is False)

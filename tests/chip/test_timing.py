import json

import pytest
from tiny_graphs import chain_graph

from eas_neuro import read_bundle
from eas_neuro.events import open_source
from eas_neuro.runtime.profiling import profile
from eas_neuro.targets.loihi2.boards import Chip, load_board
from eas_neuro.targets.loihi2.fit import fit
from eas_neuro.targets.loihi2.timing import timing


def test_a_step_lasts_as_long_as_the_busiest_core_works():
    needs = fit(chain_graph(4, size=(128, 128)))
    assert [row.cores for row in needs.populations] == [4, 4, 4, 4]
    found = timing(needs, {"layer0": 1e6, "layer1": 16 * 95_904}, dynamic_mj=0.5, every_ms=50)
    assert (found.busiest, found.step_us) == ("layer1", pytest.approx(160))
    assert found.latency_ms == pytest.approx(0.16 * (3 + 4))
    assert found.windows_per_s == pytest.approx(1000 / 0.64)
    assert (found.rate_hz, found.total_mj) == pytest.approx((20, 0.5 + 11.6))
    too_fast = timing(needs, {"layer1": 16 * 95_904}, dynamic_mj=0.5, every_ms=0.1)
    assert too_fast.rate_hz == pytest.approx(found.windows_per_s)
    assert too_fast.total_mj == pytest.approx(0.5 + 0.232 * 0.64)


def test_a_chip_file_without_time_or_power_gets_loihis():
    _, loihi = load_board("oheo-gulch")
    own = Chip(cores=1, neurons_per_core=1, synapse_words_per_core=1)
    assert (own.static_w, own.ns_per_operation) == (loihi.static_w, loihi.ns_per_operation)


def test_profile_energy_gives_total_energy_at_the_runs_rate(cli, small):
    command = "profile-energy", small / "clip_td.dat", "-m", small / "model.eas.h5", "--every", 25
    result = json.loads(cli(*command, "--json").out)
    chip = result["chip"]
    assert chip["dynamic_mj"] == result["estimates"]["loihi"]["chip_mj"] > 0
    assert chip["total_mj"] == pytest.approx(chip["dynamic_mj"] + 25 * chip["static_w"])
    assert min(chip[key] for key in ("latency_ms", "windows_per_s", "values_in", "values_out")) > 0
    assert "At 40.0 windows a second" in cli(*command).out

    model = read_bundle(small / "model.eas.h5")
    frames = open_source(small / "clip_td.dat").frames(model.settings, 25)
    assert profile(model, frames).chip.total_mj == pytest.approx(chip["total_mj"])
    assert json.loads(cli("profile-energy", "--model-preset", "s", "--json").out)["chip"] is None

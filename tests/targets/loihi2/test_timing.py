import json

import numpy as np
import pytest
from tiny_graphs import chain_graph

from eas_neuro import export, read_bundle
from eas_neuro.api.profiling import profile
from eas_neuro.events import open_source
from eas_neuro.events.tensors import Tensors
from eas_neuro.targets.loihi2 import Population
from eas_neuro.targets.loihi2.boards import Chip, load_board
from eas_neuro.targets.loihi2.cores import footprint
from eas_neuro.targets.loihi2.fit import fit
from eas_neuro.targets.loihi2.timing import timing


def test_a_step_lasts_as_long_as_the_busiest_core_works():
    needs = fit(chain_graph(4, size=(128, 128)))
    assert [row.cores for row in needs.populations] == [4, 4, 4, 4]
    found = timing(needs, {"layer0": 1e6, "layer1": 16 * 95_904}, dynamic_mj=0.5, every_ms=50)
    assert (found.busiest, found.step_us) == ("layer1", pytest.approx(102))
    assert found.latency_ms == pytest.approx(0.102 * (3 + 4))
    assert found.windows_per_s == pytest.approx(1000 / 0.408)
    assert (found.rate_hz, found.total_mj) == pytest.approx((20, 0.5 + 11.6))
    too_fast = timing(needs, {"layer1": 16 * 95_904}, dynamic_mj=0.5, every_ms=0.1)
    assert too_fast.rate_hz == pytest.approx(found.windows_per_s)
    assert too_fast.total_mj == pytest.approx(0.5 + 0.232 * 0.408)


def test_pilotnet_against_intels_measurements(shared):
    """Intel's input layer is on the chip, and ours is the host's, so it is added here."""
    bundle = export(shared / "networks" / "pilotnet.net", settings={"input": "spikes"})
    spikes = np.load(shared / "networks" / "pilotnet_spikes.npz")["0"]
    needs = fit(bundle.graph, "oheo-gulch")
    first = footprint(Population("0", "layer", "0", (200, 66, 3), 0), [], needs.chip)
    assert needs.fits and not needs.without_precedent
    assert needs.cores + first.cores == pytest.approx(74, rel=0.15)

    result = profile(bundle, Tensors("recorded", spikes[None]).frames(bundle.settings))
    energies = result.estimates["loihi"].prices.chip
    first_mj = (spikes.size * energies.update.pj + spikes.sum() * energies.spike.pj) / 1e9
    assert result.chip.dynamic_mj + first_mj == pytest.approx(1.094, rel=0.35)
    assert result.chip.windows_per_s == pytest.approx(408.9, rel=0.01), "refit ns_per_operation"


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
    assert "at 40.0 windows per second" in cli(*command).out

    model = read_bundle(small / "model.eas.h5")
    frames = open_source(small / "clip_td.dat").frames(model.settings, 25)
    assert profile(model, frames).chip.total_mj == pytest.approx(chip["total_mj"])
    assert json.loads(cli("profile-energy", "--model-preset", "s", "--json").out)["chip"] is None

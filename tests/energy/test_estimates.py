"""Energy models, the paper's table, and statistics over windows."""

import json
import tracemalloc

import numpy as np
import pytest
from random_graphs import random_bins, random_graph

from eas_neuro import export
from eas_neuro.api.profiling import profile, silent_profile, table_settings
from eas_neuro.backends.cpu import Program
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.counts import AC_SUM_BYTES
from eas_neuro.energy.models import load_energy_model, load_energy_models, names
from eas_neuro.errors import UserError
from eas_neuro.events import open_recording

# Table 6 of the paper: GMAC of the ANN's backbone, FPN and head and of the SNN's sampler and
# backbone; GAC of each stage; and the totals in mJ for the SNN and the ANN.
TABLE = {
    "s": ((5.2387, 2.6272, 5.0362, 1.6323, 0.7048), (0.02, 2.66, 1.26, 1.79), 15.91, 59.35),
    "m": ((16.2111, 8.1917, 11.3259, 1.6323, 1.4097), (0.02, 8.49, 3.40, 3.78), 28.10, 164.35),
}


def with_the_papers_acs(silent, acs, prices="paper"):
    """In mJ, as `acs` are in G. It leaves out what follows from spike counts, which are unknown."""
    chosen = load_energy_model(prices)
    host_pj = chosen.ac.pj + (1 + AC_SUM_BYTES) * (chosen.byte.pj if chosen.byte else 0)
    detector_pj = chosen.chip.weight_op.pj if chosen.chip else host_pj
    return silent.estimates[prices].silent_mj + acs[0] * host_pj + sum(acs[1:]) * detector_pj


@pytest.mark.parametrize("preset", TABLE)
def test_the_papers_table(preset):
    macs, acs, energy, ann_energy = TABLE[preset]
    silent = silent_profile(table_settings(preset, {}))
    ann = [stage.ann_counts["mac"] / 1e9 for stage in silent.stages]
    snn = [stage.counts["mac"].mean / 1e9 for stage in silent.stages]
    assert [round(value, 4) for value in ann + snn] == [0, *macs, 0, 0]
    assert silent.ann_energy_mj == pytest.approx(ann_energy, abs=0.05)
    assert with_the_papers_acs(silent, acs) == pytest.approx(energy, abs=0.05)


@pytest.mark.parametrize(
    ("preset", "use_spike", "ratios"),
    [
        ("s", "full_spike_v2", [0.27, 0.24, 1.23, 4.48]),
        ("s", "full_spike", [0.63, 0.61, 1.30, 3.58]),
        ("m", "full_spike_v2", [0.17, 0.14, 1.12, 4.26]),
        ("m", "full_spike", [0.47, 0.45, 1.19, 3.61]),
    ],
)
def test_the_papers_acs_under_every_energy_model(preset, use_spike, ratios):
    silent = silent_profile(table_settings(preset, {"use_spike": use_spike}))
    acs = TABLE[preset][1][: 4 if use_spike == "full_spike_v2" else 3]
    assert ratios == [
        round(with_the_papers_acs(silent, acs, name) / estimate.ann_energy_mj, 2)
        for name, estimate in silent.estimates.items()
    ]


@pytest.mark.parametrize(("rounded", "tolerance"), [(True, 0.05), (False, 0.001)])
def test_the_reference_runs(reference_run, digits, rounded, tolerance):
    checkpoint = reference_run / "best_ckpt.pth"
    bundle = export(checkpoint)
    frames = open_recording(digits / "test" / "test_000_td.dat").frames(bundle.settings, 300)
    result = profile(bundle if rounded else checkpoint, frames, threads=1)
    expected = json.loads((reference_run / "expected.json").read_text())["stages"]
    assert [stage.name for stage in result.stages] == list(expected)
    for stage in result.stages:
        assert stage.counts["mac"].mean == expected[stage.name]["mac"]
        assert stage.counts["ac"].mean == pytest.approx(expected[stage.name]["ac"], rel=tolerance)
    energy = sum(0.9e-9 * each["ac"] + 4.6e-9 * each["mac"] for each in expected.values())
    assert result.energy_mj == pytest.approx(energy, rel=0.005)
    assert (result.neurobench["ConnectionSparsity"] > 0) == rounded


@pytest.fixture(scope="module")
def windows():
    graph = random_graph(1)
    program = Program(graph, (), list(graph.edges))
    rates = (0.3, 0.1, 2.0, 0.6)
    return graph, [program({"bins": random_bins(graph, 0, rate)}) for rate in rates]


def accumulated(graph, windows, prices="paper"):
    accumulator = EnergyAccumulator(graph, graph.costs(), load_energy_models(prices)[1])
    for index, values in enumerate(windows):
        accumulator.add(values, time=1000 * index)
    return accumulator


def test_each_energy_model_by_hand(windows):
    accumulator = accumulated(*windows)
    layers, _, total = accumulator.sections()
    estimates, n = accumulator.estimates(), {key: f.mean for key, f in total.counts.items()}

    def with_memory(rows):
        prices = {"ac": 0.03, "mac": 0.23, "updates": 3.3, "bytes": 1.25}
        return sum(pj * row.counts[key].mean for row in rows for key, pj in prices.items())

    host = with_memory([row for row in layers if row.place == "host"])
    chip = 24 * n["chip_weight_ops"] + 33.6 * n["chip_support_ops"]
    chip += 72.8 * n["chip_updates"] + 69.3 * n["chip_spikes"]
    assert {name: each.energy_mj.mean * 1e9 for name, each in estimates.items()} == pytest.approx(
        {
            "paper": 0.9 * n["ac"] + 4.6 * n["mac"],
            "int8": 0.03 * n["ac"] + 0.23 * n["mac"],
            "int8-memory": with_memory([total]),
            "loihi": chip + host,
        }
    )
    assert estimates["loihi"].chip_mj * 1e9 == pytest.approx(chip)
    assert estimates["loihi"].host_mj * 1e9 == pytest.approx(host)
    assert estimates["paper"].chip_mj is None
    ann = 0.23 * total.ann_counts["mac"] + 1.25 * total.ann_counts["bytes"]
    assert estimates["loihi"].ann_energy_mj * 1e9 == pytest.approx(ann)


def test_mean_spread_and_worst_window(windows):
    graph, values = windows
    alone = [accumulated(graph, [each]).estimates()["loihi"].energy_mj.mean for each in values]
    together = accumulated(graph, values).estimates()["loihi"]
    assert together.energy_mj.std == pytest.approx(np.std(alone)) != 0
    assert together.energy_mj.mean == pytest.approx(np.mean(alone))
    assert together.energy_mj.worst == max(alone)
    assert together.worst_window == np.argmax(alone) > 0
    assert together.worst_time == 1000 * together.worst_window


def test_windows_alike_can_be_counted_at_once(windows):
    graph, (first, second, *_) = windows
    one_by_one, at_once = accumulated(graph, [first, *[second] * 3]), accumulated(graph, [first])
    at_once.add(second, 1000, windows=3)
    got, expected = (each.estimates()["paper"].energy_mj for each in (at_once, one_by_one))
    assert vars(got) == pytest.approx(vars(expected), rel=1e-9, abs=0)
    assert at_once.neurobench.metrics() == one_by_one.neurobench.metrics()


def test_memory_stays_flat(windows):
    graph, values = windows
    accumulator = accumulated(graph, values)
    tracemalloc.start()
    for index in range(400):
        accumulator.add(values[index % 4], index)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50_000


def test_at_the_break_even_rate_both_cost_the_same():
    graph = random_graph(2, channels=24)
    values = Program(graph, (), list(graph.edges))({"bins": random_bins(graph, 0)})
    accumulator = accumulated(graph, [values])
    estimate, total = accumulator.estimates()["paper"], accumulator.rows()[-1]
    assert estimate.break_even_rate > 0
    acs = total.counts["ac"].mean * estimate.break_even_rate / total.firing_rate
    energy = 0.9e-9 * acs + 4.6e-9 * total.counts["mac"].mean
    assert energy == pytest.approx(estimate.ann_energy_mj)
    assert (
        accumulator.estimates()["loihi"].silent_mj > accumulator.estimates()["loihi"].ann_energy_mj
    )
    assert accumulator.estimates()["loihi"].break_even_rate == 0


def test_the_default_comes_first():
    assert names() == ["paper", "int8", "int8-memory", "loihi"]


def test_an_own_energy_model_can_extend_a_packaged_one(tmp_path):
    path = tmp_path / "dram.toml"
    path.write_text('title = "DRAM"\nextends = "INT8-memory"\nbyte = {pj = 160, source = "mine"}')
    prices = load_energy_model(str(path))
    assert (prices.title, prices.assumes) == ("DRAM", "")
    assert prices.host_pj == [0.03, 0.23, 3.3, 0, 160]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ac = {pj = 1, source = 'a'}", r"needs \[ac\] and \[mac\]"),
        ("extends = 'papr'", "extends must be one of paper, int8"),
        ("extends = 'paper'\nac = {pj = 1}", "ac.source is missing"),
        ("extends = 'paper'\nac = {pj = -1, source = 'a'}", "ac.pj cannot be -1"),
        ("extends = 'paper'\nac = {pj = nan, source = 'a'}", "ac.pj cannot be nan"),
        ("extends = 'paper'\nac = {pj = true, source = 'a'}", "ac.pj cannot be True"),
        ("extends = 'paper'\nmac = {pj = 0, source = 'a'}", "a MAC cannot be free"),
        ("extends = 'paper'\nbytes = {pj = 1, source = 'a'}", "bytes"),
        ("extends = 'paper'\nchip.spike = {pj = 1, source = 'a'}", "chip.weight_op is missing"),
    ],
)
def test_faulty_energy_models_are_refused(tmp_path, text, cause):
    (path := tmp_path / "own.toml").write_text(f"title = 'Mine'\n{text}")
    with pytest.raises(UserError, match=cause):
        load_energy_model(str(path))


def test_the_graph_is_mapped_only_for_an_energy_model_of_a_chip(windows, monkeypatch):
    graph, values = windows
    expected = accumulated(graph, values).estimates()["paper"].energy_mj
    monkeypatch.delattr("eas_neuro.targets.loihi2.counts.lower")
    accumulator = EnergyAccumulator(graph, graph.costs(), {"paper": load_energy_model("paper")})
    for each in values:
        accumulator.add(each, 0)
    assert accumulator.estimates()["paper"].energy_mj.mean == pytest.approx(expected.mean)
    assert "chip_updates" not in accumulator.rows()[-1].counts

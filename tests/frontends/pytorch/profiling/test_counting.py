"""Whole networks: which layers cost ACs, which modules are neurons, and the ANN baseline."""

import csv
import gc
import json
import tracemalloc

import numpy as np
import pytest
import torch
from jelly_networks import Net
from profiled_networks import (
    HandLIF,
    Looped,
    OverTime,
    StepLIF,
    costs,
    mean,
    mlp,
    rows,
    spikes,
)
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

from eas_neuro import export, profile
from eas_neuro.compiler import prepare
from eas_neuro.energy.accumulator import EnergyAccumulator
from eas_neuro.energy.models import load_energy_models
from eas_neuro.frontends.pytorch import import_module
from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.report.energy_files import write_profile


@pytest.mark.parametrize("most", [1, 4])
def test_a_network_by_hand(most):
    module, x = mlp(lambda: HandLIF(most)), 3 * torch.randn(4, 2, 20)
    first, second = module[:2](x).sum().item() / 2, module(x).sum().item() / 2
    assert module[:2](x).max() == most and second > 0
    result = profile(module, x)
    assert [(row.name, row.operation) for row in result.layers] == [
        *(("0", "MAC"), ("1", "neurons"), ("2", "AC"), ("3", "neurons"))
    ]
    ac, mac, updates, fired = 10 * first, 4 * 600, 4 * 40, first + second
    memory = 5 * ac + 2 * mac + 8 * updates + 8 * fired
    counts = {name: each.mean for name, each in result.total.counts.items()}
    assert counts == {"ac": ac, "mac": mac, "updates": updates, "spikes": fired, "bytes": memory}
    assert result.total.ann_counts["mac"] == 900
    assert {name: x.energy_mj.mean * 1e9 for name, x in result.estimates.items()} == pytest.approx(
        {
            "paper": 0.9 * ac + 4.6 * mac,
            "int8": 0.03 * ac + 0.23 * mac,
            "int8-memory": 0.03 * ac + 0.23 * mac + 3.3 * updates + 1.25 * memory,
        }
    )


@pytest.mark.parametrize(
    ("x", "operation", "reason"),
    [
        ([0, 1, 1, 0], "AC", "spikes"),
        ([0, -1, 1, 0], "AC", "spikes"),
        ([0, 64, 3, 1], "AC", "whole numbers up to 64"),
        ([0, 0, 0, 0], "AC", "only zeros"),
        ([0, 255, 3, 1], "MAC", "whole numbers above 64"),
        ([0, 0.25, 0.75, 1], "MAC", "scaled spikes, in multiples of 0.25"),
        ([0, 0.3, 0.77, 1], "MAC", "real values"),
        ([0, 1, float("nan"), 1], "MAC", "real values"),
        ([0, 1, float("inf"), 1], "MAC", "real values"),
    ],
)
def test_the_table_says_which_and_why(x, operation, reason):
    result = profile(nn.Linear(4, 3), torch.tensor([x]).float())
    (row,) = result.layers
    assert (row.operation, row.reason) == (operation, f"dense layer on {reason}")
    assert costs(row) == ((3 * np.abs(x).sum(), 0) if operation == "AC" else (0, 12))
    assert row.reason in str(result) and row.reason in result._repr_html_()


def test_neurons_with_scaled_spikes_are_still_neurons():
    x = 3 * torch.randn(4, 2, 20)
    module = mlp(lambda: HandLIF(4, scale=0.25))
    layers = rows(profile(module, x))
    assert layers["2"].reason.endswith("multiples of 0.25") and costs(layers["2"]) == (0, 1200)
    assert mean(layers["1"], "updates") == 120
    assert mean(layers["1"], "spikes") == module[:2](x).count_nonzero() / 2


@pytest.mark.parametrize("order", [1, -1])
def test_one_batch_of_real_values_makes_a_layer_cost_macs_in_all(order):
    batches = [torch.zeros(2, 9), spikes(3, 9), torch.randn(1, 9)][::order]
    result = profile(nn.Linear(9, 2), iter(batches))
    assert vars(result.total.counts["mac"]) == {"mean": 18, "std": 0, "worst": 18}
    assert result.total.counts["ac"].worst == 0 and result.windows == 6


def test_means_do_not_depend_on_the_batches_and_spreads_are_theirs():
    module, x = mlp(), spikes(4, 7, 20, most=3)
    alone = [profile(module, each).energy_mj for each in x.split(1, 1)]
    for size in (7, 3, 1):
        energy = profile(module, x.split(size, 1)).estimate.energy_mj
        assert energy.mean == pytest.approx(np.mean(alone), rel=1e-12)
    assert (energy.std, energy.worst) == pytest.approx((np.std(alone), max(alone)), rel=1e-9)


def test_a_layer_that_runs_for_some_batches_only():
    parts = {"a": nn.Linear(4, 1), "b": nn.Linear(4, 5)}
    module = Net(lambda self, x: self.a(x) if len(x) == 3 else self.b(x), **parts)
    result = profile(module, [torch.randn(3, 4), torch.randn(1, 4)])
    assert [mean(row, "mac") for row in result.layers] == [3, 5]


def test_a_loop_over_time_counts_as_steps_in_one_tensor():
    first, second = nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 3, groups=4)
    looped = Looped(first, StepLIF(), nn.MaxPool2d(2), second, StepLIF())
    x = spikes(3, 2, 2, 10, 10, most=2)
    merged = nn.Sequential(
        *(OverTime(first), Looped(StepLIF()), OverTime(nn.MaxPool2d(2), second), Looped(StepLIF()))
    )
    one, other = (profile(module, x).total for module in (looped, merged))
    assert one.counts == other.counts and one.ann_counts == other.ann_counts
    assert mean(one, "updates") == 3 * 4 * (64 + 4) and mean(one, "spikes") > 0
    assert one.ann_counts["mac"] == 64 * 9 * 8 + 4 * 9 * 4


@pytest.mark.parametrize("samples", [1, 2, 4])
@pytest.mark.parametrize("stated", [None, 4])
def test_layers_that_run_once_are_whole_in_the_ann_baseline(samples, stated):
    def run(self, x):
        fired = self.lif(self.stem(x).expand(4, -1, -1, -1, -1))
        return self.head(self.lif(self.body(fired)).mean((0, 3, 4)))

    parts = {"stem": nn.Conv2d(3, 8, 1), "body": OverTime(nn.Conv2d(8, 8, 1))}
    module = Net(run, lif=HandLIF(), head=nn.Linear(8, 4), **parts)
    result = profile(module, torch.randn(samples, 3, 5, 5), T=stated)
    anns = [row.ann_counts["mac"] for row in result.layers if row.operation != "neurons"]
    assert result.steps == 4 and anns == [25 * 24, 25 * 64, 32]
    assert mean(result.total, "mac") == 25 * 24 + 32


def test_silent_neurons_are_updated_and_nothing_else_is_taken_for_neurons():
    same = Net(lambda _, x: x.clone())
    silent = nn.Linear(30, 8, bias=False).requires_grad_(False)
    silent.weight.zero_()
    module = nn.Sequential(nn.Linear(20, 30), HandLIF(), same, silent, HandLIF(), nn.ReLU())
    result = profile(module, 3 * torch.randn(4, 2, 20))
    updates = {row.name: mean(row, "updates") for row in result.layers}
    assert updates == {"0": 0, "1": 120, "3": 0, "4": 32}


def test_a_module_that_is_a_layer_and_its_neurons_at_once():
    def fire(self, x):
        return (x @ self.weights > 0).float()

    first, second = (Net(fire, weights=nn.Parameter(torch.randn(6, 6))) for _ in range(2))
    result = profile(nn.Sequential(first, second), spikes(3, 2, 6))
    assert mean(result.total, "updates") == 2 * 3 * 6 and result.uncounted == ()


def test_neurons_that_are_no_modules_are_said_to_be_missing():
    parts = {"a": nn.Linear(6, 6), "b": nn.Linear(6, 2)}
    module = Net(lambda self, x: self.b((self.a(x) > 0).float()), **parts)
    result = profile(module, torch.randn(3, 2, 6))
    assert mean(result.total, "ac") > 0 and "updates of neurons" in result.summary()


def float_graph_counts(module, x):
    """A bundle's counting, on the spikes of the module's float graph."""
    bundle, float_graph = export(module, example=x), prepare(import_module(module, x).graph)
    accumulator = EnergyAccumulator(
        bundle.graph, bundle.graph.costs(), load_energy_models("paper")[1]
    )
    run = Interpreter(float_graph, accumulator.watch)
    for sample in x.transpose(0, 1).numpy():
        values = run({"input": sample})
        units = {name: bundle.graph.edges[name].unit for name in values}
        accumulator.add({k: np.rint(y / units[k]).astype(np.uint8) for k, y in values.items()}, 0)
    return {
        r.name: {key: each.mean for key, each in r.counts.items()}
        for r in accumulator.sections()[0]
    }


def test_a_convertible_network_has_its_float_graphs_counts():
    module = nn.Sequential(
        *(layer.Conv2d(2, 6, 3, 2, 1), neuron.IFNode(0.3), layer.MaxPool2d(2)),
        *(layer.Conv2d(6, 8, 3, 1, 1), neuron.LIFNode(v_threshold=0.1), layer.AvgPool2d(2)),
        *(layer.Flatten(), layer.Linear(32, 5), neuron.IFNode(0.1)),
    )
    functional.set_step_mode(module, "m")
    x = spikes(4, 3, 2, 16, 16)
    live, graph = rows(profile(module, x)), float_graph_counts(module, x)
    for reads_spikes, fires in (("0", "1"), ("3", "4")):
        assert costs(live[reads_spikes]) == pytest.approx((graph[fires]["ac"], 0))
    for fires in "148":
        for quantity in ("spikes", "updates"):
            assert mean(live[fires], quantity) == pytest.approx(graph[fires][quantity])
            assert graph[fires][quantity] > 0
    # The compiler moves an average pool's divisor into the weights, and the module does not.
    assert live["7"].operation == "MAC" and graph["8"]["ac"] > 0


def test_files_hold_the_reasons(tmp_path):
    result = profile(mlp(), spikes(4, 2, 20))
    for name in ("p.json", "p.csv"):
        write_profile(tmp_path / name, result)
    written = json.loads((tmp_path / "p.json").read_text())
    assert list(written["stages"]) == list("0123") and written["T"] == 4
    assert written["total"]["ac"] == mean(result.total, "ac") > 0
    first = next(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert first["reason"] == written["layers"][0]["reason"] == "dense layer on spikes"


def test_memory_does_not_grow_with_the_batches():
    module, held = mlp(), []

    def batches():
        for index in range(500):
            if index in (300, 499):
                gc.collect()  # Which also empties Python's bounded free lists.
                held.append(tracemalloc.get_traced_memory()[0])
            if index == 250:
                tracemalloc.start()
            yield spikes(2, 1, 20)

    profile(module, batches())
    tracemalloc.stop()
    # Python's own caches take some 8 kB. Keeping each batch's record would take over 100.
    assert held[1] - held[0] < 20_000

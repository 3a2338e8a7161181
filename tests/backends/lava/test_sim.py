import multiprocessing
import time
from itertools import count, islice

import numpy as np
import pytest
from random_graphs import random_bins, random_graph, random_network
from small_networks import lively_network, poisson_bins
from tiny_graphs import assert_follows_the_rules, need_lava, windows_for

from eas_neuro import UserError, export
from eas_neuro.api.verification import verify
from eas_neuro.backends import open_backend
from eas_neuro.models.checkpoint import from_module

need_lava()


@pytest.mark.parametrize("seed", range(4))
def test_sim_follows_the_scalar_rules(seed):
    grouped = random_network(4, 4, ("cuba", "hard"), channels=6, groups=2)
    graph = random_graph(seed) if seed < 3 else grouped
    windows = windows_for(graph)
    with open_backend("sim", graph, list(graph.edges)) as backend:
        assert_follows_the_rules(graph, windows, list(backend.run(windows)))


def test_sim_equals_cpu_on_the_reference_runs(reference_run):
    graph = export(reference_run / "best_ckpt.pth").graph
    with np.load(reference_run / "golden.npz") as golden:
        windows = [golden[f"{n % 2}/bins"].astype(np.float32) for n in range(8)]
    result = verify(graph, windows, "sim")
    assert all(result.values[layer].spikes for layer in result.layers)
    assert (result.windows, result.mismatches) == (8, 0)


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({"use_spike": False}, ["sampler"]),
        ({"use_spike": True, "T": 1, "Tm": 6, "embedding_ksize": 3}, ["sampler", "backbone"]),
        ({"use_spike": "full_spike_v2", "T": 4, "Ts": 4}, ["sampler", "backbone", "fpn", "head"]),
    ],
)
def test_each_spiking_stage_is_a_process(changes, stages):
    network = lively_network(**changes)
    graph = from_module(network, changes | {"input_size": (64, 96)}).float_network().compile().graph
    with open_backend("sim", graph) as backend:
        assert [stage.name for stage in backend.stages] == stages
    result = verify(
        graph, [poisson_bins(network.config.settings, n, rate=2) for n in range(3)], "sim"
    )
    assert result.spikes and not result.mismatches


def test_it_runs_again_after_a_whole_an_empty_or_an_abandoned_run():
    graph = random_graph(0)
    windows = windows_for(graph, 9)
    with open_backend("cpu", graph) as cpu, open_backend("sim", graph) as sim:
        expected = [values["output.count"] for values in cpu.run(windows)]
        assert len({counts.tobytes() for counts in expected}) == len(windows)
        endless = (random_bins(graph, 100 + n) for n in count())
        for earlier in (windows, [], endless):
            list(islice(sim.run(earlier), 10))
            found = [values["output.count"] for values in sim.run(windows)]
            np.testing.assert_array_equal(found, expected)
    with pytest.raises(UserError, match="closed"):
        next(sim.run(windows))


def test_stages_overlap(monkeypatch):
    from eas_neuro.backends.lava import sim

    graph, meeting = random_graph(0), multiprocessing.get_context("fork").Barrier(3, timeout=30)

    class Meeting(sim.Program):
        """The sampler's third window, the backbone's second and the FPN's first wait together."""

        def __init__(self, graph, given, wanted):
            super().__init__(graph, given, wanted)
            self.turns = count(["sampler", "backbone", "fpn"].index(graph[wanted[0]].stage))

        def __call__(self, given):
            if next(self.turns) == 2:
                meeting.wait()
            return super().__call__(given)

    monkeypatch.setattr(sim, "Program", Meeting)
    with open_backend("sim", graph) as backend:
        assert len(list(backend.run(windows_for(graph)))) == 3


def test_idle_processes_sleep():
    psutil = pytest.importorskip("psutil")
    graph = random_graph(0)
    with open_backend("sim", graph) as backend:
        list(backend.run(windows_for(graph)))
        workers = [psutil.Process(child.pid) for child in multiprocessing.active_children()]
        before = sum(sum(worker.cpu_times()[:2]) for worker in workers)
        time.sleep(0.5)
        assert len(workers) == 4
        assert sum(sum(worker.cpu_times()[:2]) for worker in workers) - before < 0.1

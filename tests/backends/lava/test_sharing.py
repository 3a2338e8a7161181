"""Runs that share a backend each get their own windows."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
from random_graphs import random_bins
from tiny_graphs import chain_graph, need_lava

from eas_neuro import UserError
from eas_neuro.backends import open_backend

need_lava()

GRAPH = chain_graph(resets=["hard"] * 4)
STREAMS = [[random_bins(GRAPH, 20 * stream + n) for n in range(9)] for stream in range(4)]


def counts(results):
    return [values["layer3.count"].tobytes() for values in results]


@pytest.fixture(scope="module")
def expected():
    with open_backend("cpu", GRAPH) as cpu:
        found = [counts(cpu.run(stream)) for stream in STREAMS]
    assert len({window for stream in found for window in stream}) == 36
    return found


@pytest.fixture(scope="module", params=["sim", "chip-sim"])
def backend(request):
    with open_backend(request.param, GRAPH) as opened:
        yield opened


def test_interleaved_runs(backend, expected):
    rounds = zip(*map(backend.run, STREAMS), strict=True)
    assert [counts(stream) for stream in zip(*rounds, strict=True)] == expected


def test_threads(backend, expected):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda stream: counts(backend.run(stream)), STREAMS)) == expected


def test_a_run_whose_windows_come_from_another_run(backend, expected):
    windows = (bins for bins, _ in zip(STREAMS[0], backend.run(STREAMS[1]), strict=True))
    assert counts(backend.run(windows)) == expected[0]


def test_an_abandoned_run_leaves_nothing(backend, expected, monkeypatch):
    submit, submitted = backend._submit, []
    monkeypatch.setattr(backend, "_submit", lambda *a: (submitted.append(a[1]), submit(*a)))
    list(islice(backend.run(random_bins(GRAPH, n) for n in count()), 3))
    assert counts(backend.run(STREAMS[0])) == expected[0]
    arrays = [weakref.ref(values["layer3.count"]) for values in submitted]
    submitted.clear()
    gc.collect()
    assert len(arrays) >= 12 and all(array() is None for array in arrays)


def test_a_window_of_the_wrong_shape_stops_only_its_own_run(backend, expected):
    other = backend.run(STREAMS[0])
    first = next(other)
    with pytest.raises(UserError, match="shape"):
        list(backend.run([np.zeros((1, 2, 3, 4), np.float32)]))
    assert counts([first, *other]) == expected[0]


def test_interleaved_runs_keep_the_chips_pipeline_full():
    with open_backend("chip-sim", GRAPH) as backend:
        list(zip(*map(backend.run, STREAMS[:2]), strict=True))
        assert backend._step <= 18 * backend.chip.period + 2 * backend.chip.latency

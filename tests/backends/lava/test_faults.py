"""However a run ends, it ends soon, says why, and leaves nothing behind."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path

import pytest
from random_graphs import random_bins
from tiny_graphs import need_lava, residual_graph, windows_for

from eas_neuro import backends
from eas_neuro.errors import BackendError
from eas_neuro.workers import Workers

need_lava()
psutil = pytest.importorskip("psutil")

GRAPH = residual_graph()


def open_backend(name, graph):
    """The baseline runs the chip's graph under Lava's runtime, as `loihi` does."""
    from eas_neuro.backends.lava.chip_sim import BaselineBackend

    if name == "baseline":
        return BaselineBackend(graph, (), Workers())
    return backends.open_backend(name, graph)


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def holdings():
    from lava.magma.core.process.process import ProcessServer

    gc.collect()
    me = psutil.Process()
    return {
        "children": len(me.children()),
        "descriptors": me.num_fds(),
        "threads": threading.active_count(),
        "shared": sum(m.path.startswith(("/dev/zero", "/dev/shm")) for m in me.memory_maps(False)),
        "processes": ProcessServer().num_processes,
        "handlers": len(logging.getLogger().handlers),
    }


@pytest.mark.parametrize("name", ["sim", "baseline"])
def test_closing_releases_everything(name):
    before = holdings()
    with open_backend(name, GRAPH) as backend:
        list(backend.run(windows_for(GRAPH, 1)))
        assert holdings()["shared"] > before["shared"]
    backend.close()
    eventually(lambda: all(count <= before[key] for key, count in holdings().items()))


@pytest.mark.parametrize(
    ("name", "module", "worker"), [("sim", "sim", "sampler"), ("baseline", "wiring", "encoder")]
)
def test_an_error_in_a_worker_is_reported(name, module, worker, monkeypatch):
    def broken(graph, given, wanted):
        return lambda values: 1 / 0

    monkeypatch.setattr(f"eas_neuro.backends.lava.{module}.Program", broken)
    backend = open_backend(name, GRAPH)
    with pytest.raises(BackendError, match=f"{worker} process failed with ZeroDivisionError"):
        list(backend.run(windows_for(GRAPH, 20)))
    assert not multiprocessing.active_children()


def test_a_worker_that_dies_while_starting_is_reported(monkeypatch):
    from eas_neuro.backends.lava.sim import StageModel

    monkeypatch.setattr(StageModel, "__init__", lambda *_: os._exit(0), raising=False)
    with pytest.raises(BackendError, match="ended during the run"):
        list(open_backend("sim", GRAPH).run(windows_for(GRAPH)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("name", "worker"),
    [("sim", "backbone"), ("baseline", "second"), ("baseline", "runtime service")],
)
def test_a_killed_worker_is_named(name, worker):
    results = open_backend(name, GRAPH).run(repeat(random_bins(GRAPH, 0), 100))
    next(results)
    next(child for child in multiprocessing.active_children() if child.name == worker).kill()
    with pytest.raises(BackendError, match=f"{worker} process was stopped: Killed"):
        list(results)
    assert not multiprocessing.active_children()


@contextmanager
def script(body):
    """A program of its own, which has used multiprocessing before it imports Lava."""
    start = (
        "import itertools, multiprocessing, resource, signal, sys\n"
        # A shell starts its background jobs, these tests perhaps, with Ctrl-C ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tiny_graphs import residual_graph, windows_for\n"
        "from eas_neuro.backends import open_backend\n"
        "multiprocessing.get_start_method()\n"
        "graph = residual_graph()\n"
    )
    process = psutil.Popen(
        [sys.executable, "-c", start + body],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_workers_end_with_their_parent(ending):
    body = (
        "results = open_backend('sim', graph).run(itertools.cycle(windows_for(graph)))\n"
        "try:\n"
        "    print(len(next(results)), flush=True)\n"
        "    for _ in results: pass\n"
        "except KeyboardInterrupt:\n"
        "    print('interrupted')\n"
    )
    with script(body) as parent:
        assert parent.stdout.readline() == "1\n"
        workers = parent.children(recursive=True)
        assert len(workers) == 3
        assert not [m for m in parent.memory_maps() if "psm_" in m.path], "named shared memory"
        if ending == "kill":
            parent.kill()
        else:
            os.killpg(parent.pid, signal.SIGINT)
        eventually(lambda: all(map(gone, [parent, *workers])))
        assert parent.stdout.read() == ("" if ending == "kill" else "interrupted\n")


def test_a_forked_child_leaves_its_parents_workers_alone():
    body = (
        "import gc, os\n"
        "backend = open_backend('sim', graph)\n"
        "for ending in ('pass', 'backend.close()', 'del backend; gc.collect()'):\n"
        "    if not os.fork():\n"
        "        exec(ending)\n"
        "        sys.exit()\n"
        "    print(os.wait()[1], len(list(backend.run(windows_for(graph, 8)))), flush=True)\n"
    )
    with script(body) as parent:
        assert parent.communicate(timeout=60)[0] == "0 8\n" * 3


def test_the_descriptor_limit_is_raised_or_the_graph_refused():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    low = psutil.Process().num_fds() + 20
    resource.setrlimit(resource.RLIMIT_NOFILE, (low, hard))
    try:
        with open_backend("baseline", GRAPH) as backend:
            assert len(list(backend.run(windows_for(GRAPH, 1)))) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    body = "resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))\nopen_backend('sim', graph)"
    with script(body) as parent:
        assert "open files, and the hard limit is 50" in parent.communicate(timeout=60)[0]


def test_a_graph_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("eas_neuro.backends.lava.chip_sim._machine_bytes", lambda: 10**4)
    with pytest.raises(BackendError, match="GB"):
        open_backend("chip-sim", GRAPH)

import multiprocessing
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from eas_neuro.backends import lava_installed
from eas_neuro.errors import UserError
from eas_neuro.evaluation import evaluate


def boxes_of(result):
    return [(x.recording, x.time, x.predictions.tolist()) for each in result.results for x in each]


@pytest.fixture(scope="module")
def alone(bundle, scenes):
    result = evaluate(bundle, scenes, threads=1)
    assert result.map > 0.1
    return result


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_workers_give_the_result_of_one_process(backend, bundle, scenes, alone, tmp_path, caplog):
    if backend == "sim" and not lava_installed():
        pytest.skip("needs Lava")
    split = shutil.copytree(scenes, tmp_path / "split")
    content = (split / "3_td.dat").read_bytes()
    # Its last event comes early, which a worker notices and the user must hear of.
    (split / "3_td.dat").write_bytes(content[:-8000] + content[-8:] + content[-8000:-8])
    shared = evaluate(bundle, split, backend, workers=2)
    assert shared.scores == alone.scores and boxes_of(shared) == boxes_of(alone)
    assert caplog.text.count("3_td.dat: events up to") == 1
    assert not multiprocessing.active_children()


@pytest.fixture
def long_run(small, scenes, tmp_path):
    """The command with two workers, once it has finished a recording and has many to go."""
    (split := tmp_path / "split").mkdir()
    for copy in range(100):
        for path in scenes.iterdir():
            (split / f"{copy}_{path.name}").symlink_to(path)
    command = [sys.executable, "-c", "from eas_neuro.cli import main; main()", "evaluate", split]
    options = ["-m", small / "model.eas.h5", "--workers", "2", "--keep", tmp_path / "keep"]
    with psutil.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        while not any(tmp_path.glob("keep/**/[!.]*.npz")):
            assert process.poll() is None
            time.sleep(0.05)
        children = process.children(recursive=True)
        yield process, [child for child in children if "popen_loky" in " ".join(child.cmdline())]
        running = children
        deadline = time.monotonic() + 30
        while running and time.monotonic() < deadline:
            time.sleep(0.05)
            running = [child for child in running if _alive(child)]
        for each in (*running, *filter(_alive, [process])):
            each.kill()
        assert not running


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_worker_ends_the_run_with_a_message(long_run):
    process, workers = long_run
    workers[0].kill()
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == 2 and "A worker was killed" in errors and "Traceback" not in errors


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_no_worker(ending, long_run):
    process, workers = long_run
    assert len(workers) == 2
    process.send_signal(ending)
    assert "Traceback" not in process.communicate(timeout=30)[1]


def test_a_cluster_that_loses_a_worker_gives_the_same_result(bundle, scenes, alone):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    # The scheduler serves its health over HTTP even without a dashboard.
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    interrupted = []

    def kill_a_busy_worker(windows, total):
        yield next(windows)
        address, _ = max(cluster.scheduler.workers.items(), key=lambda w: len(w[1].processing))
        interrupted.extend(cluster.scheduler.workers[address].processing)
        (nanny,) = (each for each in cluster.workers.values() if each.worker_address == address)
        psutil.Process(nanny.pid).kill()
        yield from windows

    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        address = cluster.scheduler_address
        shared = evaluate(bundle, scenes, scheduler=address, track=kill_a_busy_worker)
    assert interrupted
    assert shared.scores == alone.scores and boxes_of(shared) == boxes_of(alone)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 0}, "--workers must be"),
        ({"workers": 2, "backend": "loihi"}, "One process at a time"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:0"}, "not both"),
        ({"backend": "sim", "scheduler": "tcp://127.0.0.1:0"}, "--backend cpu"),
        ({"scheduler": "nonsense://127.0.0.1:0"}, "Dask"),
    ],
)
def test_what_cannot_be_shared_is_refused(options, cause, bundle, scenes):
    with pytest.raises(UserError, match=cause):
        evaluate(bundle, scenes, **options)

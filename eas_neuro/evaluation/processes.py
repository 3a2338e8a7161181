"""Sharing the work among processes on this machine.

The pool is joblib's loky. Before Python 3.11.5, the standard one hangs if a worker is killed while
a large task waits for it.
"""

import os
import pickle
import signal
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Future, as_completed
from pathlib import Path

from eas_neuro.backends import backend_traits
from eas_neuro.bundle import Model
from eas_neuro.errors import BackendError
from eas_neuro.evaluation.batches import Job, batches
from eas_neuro.events import LabelledRecording
from eas_neuro.tasks.results import WindowResult


def predict_in_processes(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    workers: int,
) -> Generator[WindowResult, None, None]:
    """Run the recordings in so many new processes, and give each job's windows as it ends."""
    from joblib.externals.loky import ProcessPoolExecutor

    # loky replaces a worker that has grown, which loses no work.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    jobs, pickled = deque(batches(recordings, backend, threads, workers)), pickle.dumps(model)
    # A pool for each worker gives it a number, and so a GPU, that it keeps from job to job.
    pools = [
        ProcessPoolExecutor(1, initializer=_follow, initargs=[os.getpid()])
        for _ in range(min(workers, len(jobs)))
    ]
    running: dict[Future[Path], int] = {}

    def start_next_job(worker: int) -> None:
        if jobs:
            running[pools[worker].submit(_run, jobs.popleft(), pickled, scratch, worker)] = worker

    with tempfile.TemporaryDirectory(prefix="eas-neuro-") as scratch:
        try:
            for worker in range(len(pools)):
                start_next_job(worker)
            while running:
                future = next(as_completed(running))
                answer = future.result()
                start_next_job(running.pop(future))
                outcome = pickle.loads(answer.read_bytes())
                answer.unlink()
                yield from outcome.report()
            for pool in pools:
                pool.shutdown()
        except BrokenExecutor as error:
            raise BackendError(
                "A worker was killed, perhaps for want of memory. Run the same command to resume."
            ) from error
        finally:
            for pool in pools:
                pool.shutdown(kill_workers=True)


def _run(job: Job, pickled_model: bytes, scratch: str, worker: int) -> Path:
    """Run a job in a worker, and give the file that holds its results.

    They go through a file, since loky waits forever if a worker dies during a long answer.
    """
    if backend_traits(job.backend).is_gpu:
        from eas_neuro.backends.cuda.device import choose_gpu

        choose_gpu(worker)
    outcome = job.run(pickled_model)
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        pickle.dump(outcome, file)
    return Path(file.name)


def _follow(parent: int) -> None:
    """Set up a worker so that it leaves Ctrl-C to its parent, and ends when the parent does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

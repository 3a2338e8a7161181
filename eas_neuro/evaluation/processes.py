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
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from pathlib import Path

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
    from joblib.externals.loky import ProcessPoolExecutor

    # loky replaces a worker that has grown, which loses no work.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    work, pickled = list(batches(recordings, backend, threads, workers)), pickle.dumps(model)
    pool = ProcessPoolExecutor(min(workers, len(work)), initializer=_follow, initargs=[os.getpid()])
    with tempfile.TemporaryDirectory(prefix="eas-neuro-") as scratch:
        try:
            for future in as_completed(pool.submit(_run, x, pickled, scratch) for x in work):
                outcome = pickle.loads(future.result().read_bytes())
                future.result().unlink()
                yield from outcome.report()
            pool.shutdown()
        except BrokenExecutor as error:
            raise BackendError(
                "A worker was killed, perhaps for want of memory. Run the same command to resume."
            ) from error
        finally:
            pool.shutdown(kill_workers=True)


def _run(batch: Job, pickled_model: bytes, scratch: str) -> Path:
    """Answer through a file. loky waits forever if a worker dies halfway through a long answer."""
    outcome = batch.run(pickled_model)
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        pickle.dump(outcome, file)
    return Path(file.name)


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and end when it does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

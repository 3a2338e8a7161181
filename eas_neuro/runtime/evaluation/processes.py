"""Sharing the work among processes on this machine."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection

from eas_neuro.errors import BackendError
from eas_neuro.events import LabelledRecording
from eas_neuro.runtime.evaluation.batches import Batch, Outcome, batches
from eas_neuro.runtime.evaluation.windows import Window
from eas_neuro.runtime.models import Model


def detect_in_processes(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    workers: int,
) -> Generator[Window, None, None]:
    work, pickled = list(batches(recordings, backend, threads, workers)), pickle.dumps(model)
    # Not forked: ONNX Runtime's and torch's threads do not survive that.
    context = multiprocessing.get_context("spawn")
    # Only this process holds `lifeline`, so the workers see it close even if this one is killed.
    watched, lifeline = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(min(workers, len(work)), context, _start_worker, (watched,))
    try:
        for future in as_completed([pool.submit(_run, batch, pickled) for batch in work]):
            yield from future.result().report()
    except BrokenProcessPool as error:
        raise BackendError(
            "A worker was killed, perhaps for want of memory. Run the same command to resume."
        ) from error
    finally:
        lifeline.close()
        pool.shutdown()
        watched.close()


def _start_worker(watched: Connection) -> None:
    def stop_with_parent() -> None:
        watched.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    def stop(*_: object) -> None:
        # The pool sends SIGTERM as well, and a second one would cut the backend's closing short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(1)

    # Ctrl-C reaches the parent too, which stops the workers without a traceback from each.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, stop)
    # A spawned process would spawn in its turn, and Lava must fork.
    multiprocessing.set_start_method(None, force=True)
    threading.Thread(target=stop_with_parent, daemon=True).start()


def _run(batch: Batch, pickled_model: bytes) -> Outcome:
    try:
        return batch.run(pickled_model)
    except SystemExit:
        # The backend is closed by now. The pool would take this for a result, and go on.
        os._exit(1)

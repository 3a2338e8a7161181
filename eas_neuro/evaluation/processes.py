"""Sharing the work among processes on this machine.

Each has a pipe of its own. ProcessPoolExecutor's workers share one, and before Python 3.11.5 it
hangs if a worker is killed while a large task waits there.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait

from eas_neuro.errors import BackendError
from eas_neuro.evaluation.batches import batches
from eas_neuro.evaluation.windows import Window
from eas_neuro.events import LabelledRecording
from eas_neuro.runtime.models import Model

# Not forked: ONNX Runtime's and torch's threads do not survive that.
_SPAWN = multiprocessing.get_context("spawn")


def detect_in_processes(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    workers: int,
) -> Generator[Window, None, None]:
    work, pickled = deque(batches(recordings, backend, threads, workers)), pickle.dumps(model)
    with ExitStack() as stack:
        busy = [stack.enter_context(_worker()) for _ in range(min(workers, len(work)))]
        with _noticing_deaths():
            for pipe in busy:
                pipe.send((work.popleft(), pickled))
        while busy:
            ready = wait(busy)
            pipe = next(each for each in busy if each in ready)
            busy.remove(pipe)
            with _noticing_deaths():
                outcome = pipe.recv()
                if work:
                    pipe.send((work.popleft(), pickled))
                    busy.append(pipe)
            if isinstance(outcome, Exception):
                raise outcome
            yield from outcome.report()


@contextmanager
def _noticing_deaths() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise BackendError(
            "A worker was killed, perhaps for want of memory. Run the same command to resume."
        ) from error


@contextmanager
def _worker() -> Iterator[Connection]:
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_serve, args=(theirs,))
    with ours:
        with theirs:
            process.start()
        try:
            yield ours
        finally:
            process.terminate()
            process.join()


def _serve(pipe: Connection) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    # Ctrl-C reaches the parent too, which stops the workers without a traceback from each.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Unwind, so that the backend is closed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # A spawned process would spawn in its turn, and Lava must fork.
    multiprocessing.set_start_method(None, force=True)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # The parent has gone.
        while True:
            batch, pickled_model = pipe.recv()
            try:
                outcome = batch.run(pickled_model)
            except Exception as error:
                outcome = error
            pipe.send(outcome)

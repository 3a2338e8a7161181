"""Dividing an evaluation into jobs, each of which another process can run."""

import logging
import math
import pickle
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from logging.handlers import BufferingHandler

from eas_neuro.backends import backend_traits
from eas_neuro.bundle import assumptions
from eas_neuro.errors import UserError
from eas_neuro.evaluation.windows import predict
from eas_neuro.events import LabelledRecording
from eas_neuro.tasks.results import WindowResult

# Enough to outweigh starting a backend, and few enough that little is lost with a worker.
_BATCH_WINDOWS = 256
_BATCHES_A_WORKER = 4
# A GPU is slower to start and faster to run, so it gets few long batches, and threads to feed it.
_GPU_BATCH_WINDOWS = 16_384
_MOST_NOTICES = 10_000

log = logging.getLogger("eas_neuro")


@dataclass(frozen=True)
class FinishedJob:
    """A job's results, with the messages that its process logged."""

    windows: list[WindowResult]
    notices: list[str]

    def report(self) -> list[WindowResult]:
        """Log the worker's messages in this process, and give its windows."""
        for text in self.notices:
            log.warning(text)
        return self.windows


@dataclass(frozen=True)
class Job:
    """Some recordings to run. The process that takes it must have this `version` of eas-neuro."""

    recordings: list[LabelledRecording]
    backend: str
    threads: int | None
    version: str

    def run(self, pickled_model: bytes) -> FinishedJob:
        if (here := version("eas-neuro")) != self.version:
            raise UserError(f"A worker has eas-neuro {here}. Install {self.version} on them all.")
        thread, notices = threading.get_ident(), BufferingHandler(_MOST_NOTICES)
        notices.addFilter(lambda record: record.thread == thread)
        notices.addFilter(lambda record: record.name != assumptions.log.name)  # The caller has it.
        log.setLevel(logging.INFO)
        log.addHandler(notices)
        try:
            model = pickle.loads(pickled_model)
            windows = list(predict(model, self.backend, self.recordings, self.threads))
        finally:
            log.removeHandler(notices)
        return FinishedJob(windows, [record.getMessage() for record in notices.buffer])


def batches(
    recordings: Sequence[LabelledRecording], backend: str, threads: int | None, workers: int
) -> Iterator[Job]:
    """Divide whole recordings into jobs, of a size that keeps so many workers busy."""
    share = sum(map(len, recordings)) / workers
    if backend_traits(backend).is_gpu:
        enough = share / max(math.ceil(share / _GPU_BATCH_WINDOWS), 1)
    else:
        enough = min(_BATCH_WINDOWS, share / _BATCHES_A_WORKER)
        threads = 1 if threads is None else threads
    members, windows, release = [], 0, version("eas-neuro")
    for recording in recordings:
        members.append(recording)
        windows += len(recording)
        if windows >= enough or recording is recordings[-1]:
            yield Job(members, backend, threads, release)
            members, windows = [], 0

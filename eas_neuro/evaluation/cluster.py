"""Sharing the work on a Dask cluster."""

import logging
import pickle
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError

from eas_neuro.bundle import Model
from eas_neuro.errors import BackendError, UserError
from eas_neuro.evaluation.batches import Job, batches
from eas_neuro.events import LabelledRecording
from eas_neuro.tasks.results import WindowResult

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


def predict_on_cluster(
    model: Model,
    backend: str,
    recordings: Sequence[LabelledRecording],
    threads: int | None,
    address: str,
) -> Generator[WindowResult, None, None]:
    """Run the recordings on the cluster whose scheduler is at `address`.

    Each job's windows are given as it ends. Dask runs a job again elsewhere if its worker dies.
    """
    try:
        import distributed
    except ImportError as error:
        raise UserError("--scheduler needs Dask: pip install 'eas-neuro[cluster]'") from error
    try:
        # First, since a client made with a malformed address hangs when it is collected.
        distributed.comm.resolve_address(address)
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        slots = sum(client.nthreads().values())
        if not slots:
            log.warning(f"The scheduler at {address} has no workers yet. Waiting for one.")
        with warnings.catch_warnings():
            # The model is a task's result, since scattered data is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            pickled = client.submit(bytes, pickle.dumps(model), pure=False)
        work = batches(recordings, backend, threads, max(slots, 1))
        futures = [client.submit(Job.run, batch, pickled, pure=False) for batch in work]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield from future.result().report()
                future.release()
        except (distributed.KilledWorker, CancelledError, OSError) as error:
            raise BackendError(
                f"The cluster lost its scheduler, or worker after worker ({type(error).__name__}). "
                "Run the same command to resume."
            ) from error

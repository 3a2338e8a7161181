"""Lava's runtime, with no call that can wait for ever on a worker that has died.

This file and `actors.py` hold every use of Lava's private attributes.
"""

import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lava.magma.compiler.channels.pypychannel import CspRecvPort, CspSendPort
from lava.magma.core.process.message_interface_enum import ActorType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess, ProcessServer
from lava.magma.core.process.variable import VarServer
from lava.magma.core.run_conditions import RunContinuous, RunSteps
from lava.magma.core.run_configs import RunConfig
from lava.magma.runtime.mgmt_token_enums import MGMT_RESPONSE, enum_equal
from lava.magma.runtime.runtime import Runtime
from numpy.typing import NDArray

from eas_neuro.backends.lava.actors import Actors
from eas_neuro.errors import BackendError

_CHECK_SECONDS = 0.2
_CAUSE_SECONDS = 3
_RELEASE_SECONDS = 20


@contextmanager
def unregistered() -> Iterator[None]:
    """Keep Lava from holding each new Process for ever, and from adding a log handler for it."""
    registries = ProcessServer().processes, VarServer().vars, logging.getLogger().handlers
    lengths = [len(registry) for registry in registries]
    try:
        yield
    finally:
        for registry, length in zip(registries, lengths, strict=True):
            del registry[length:]


def allow_recursion(processes: int) -> None:
    """Raise Python's recursion limit, since Lava's compiler recurses once for each process."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 2 * processes))


class Supervisor(Runtime):
    """Compiles the graph around `process`, and starts its workers. Close it after any fault.

    Each channel holds `slots` messages. `on_board` says that part of the graph is on a chip.
    """

    _executable: Any
    runtime_to_service: list[CspSendPort]
    service_to_runtime: list[CspRecvPort]

    def __init__(
        self, process: AbstractProcess, config: RunConfig, slots: int, on_board: bool = False
    ) -> None:
        self._is_started = False
        with unregistered():
            executable = process.compile(config, {"pypy_channel_size": slots})
        super().__init__(executable, ActorType.MultiProcessing)
        names = dict.fromkeys(executable.runtime_service_builders.values(), "runtime service")
        names |= {builder: proc.name for proc, builder in executable.proc_builders.items()}
        self._actors, self._on_board, self._closed = Actors(names, on_board), on_board, False
        try:
            self.initialize()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise BackendError(f"Lava could not start its processes: {error}.") from error
            raise

    def start(self, steps: int | None = None) -> None:
        """Run for so many steps, or for ever, without blocking."""
        super().start(RunSteps(steps, blocking=False) if steps else RunContinuous())

    def send(self, port: InPort, data: NDArray) -> None:
        pipe = port.external_pipe_csp_send_port
        self._until(lambda: pipe._semaphore.acquire(timeout=_CHECK_SECONDS))
        pipe._semaphore.release()
        pipe.send(data)

    def ready(self, port: OutPort) -> bool:
        return port.external_pipe_csp_recv_port.probe()

    def receive(self, port: OutPort) -> NDArray:
        self._await(port.external_pipe_csp_recv_port)
        return port.external_pipe_csp_recv_port.recv()

    def wait(self) -> None:
        """Wait for the end of a run that was started without blocking."""
        for pipe in self.service_to_runtime:
            self._await(pipe)
            if not enum_equal(pipe.recv(), MGMT_RESPONSE.DONE):
                self._actors.check(_CAUSE_SECONDS)
                raise BackendError("Lava's runtime stopped the run, and gave no reason.")
        self._is_running = False

    def stop(self) -> None:
        """Do nothing. Lava calls this when a Process is collected, where its own would hang."""

    def close(self) -> None:
        if self._closed or self._actors.inherited:
            return
        self._closed = True
        try:
            if self._on_board and self._is_started and not self._is_running:
                # An orderly stop releases the board. It may block, so it gets a deadline.
                stopping = threading.Thread(target=super().stop, daemon=True)
                stopping.start()
                stopping.join(_RELEASE_SECONDS)
        finally:
            self._actors.stop()
            self._is_started = False
            self._release_ports()

    def _release_ports(self) -> None:
        for process in self._executable.proc_builders:
            process.runtime = None
            for port in process.in_ports.members + process.out_ports.members:
                for end in ("external_pipe_csp_send_port", "external_pipe_csp_recv_port"):
                    if pipe := vars(port).pop(end, None):
                        pipe.join()
        self.join()
        self._executable, self.runtime_to_service, self.service_to_runtime = None, [], []

    def _await(self, pipe: CspRecvPort) -> None:
        def arrived() -> bool:
            with suppress(queue.Empty):
                pipe._queue.get(timeout=_CHECK_SECONDS, peek=True)
                return True
            return False

        self._until(arrived)

    def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            self._actors.check()

    def _build_message_infrastructure(self) -> None:
        self._messaging_infrastructure = self._actors
        self._actors.start()

    def _start_ports(self) -> None:
        super()._start_ports()
        # Lava would now block on each worker's queue. Ours report through `Actors.check`.
        self.exception_q.clear()

    def __del__(self) -> None:
        """Do nothing. Lava's own waits for an orderly stop, whereas ours end with `close`."""

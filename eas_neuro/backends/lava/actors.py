"""The operating-system processes that Lava runs its models in, made so that none is left behind."""

import atexit
import gc
import mmap
import multiprocessing
import os
import resource
import signal
import threading
import time
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any

from lava.magma.runtime.message_infrastructure.multiprocessing import MultiProcessing
from lava.magma.runtime.message_infrastructure.shared_memory_manager import SharedMemoryManager

from eas_neuro.errors import BackendError

_DESCRIPTORS_EACH = 4
_SPARE_DESCRIPTORS = 64
_REPORT_SECONDS = 0.3
_FORK = multiprocessing.get_context("fork")


class _AnonymousMemory:
    """Channels' memory that forks inherit. It has no name or descriptor, so it cannot leak."""

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))

    def shutdown(self) -> None:
        pass


class Actors(MultiProcessing):
    """Lava's message infrastructure, with workers that report their faults and follow their parent.

    `named_memory` keeps Lava's own shared memory, for channels that reach outside these forks.
    """

    def __init__(self, names: dict[Any, str], named_memory: bool) -> None:
        super().__init__()
        self._names, self._named_memory = names, named_memory
        self._owner = os.getpid()
        self._faults, self._report = _FORK.Pipe(duplex=False)

    @property
    def inherited(self) -> bool:
        """Whether this is a fork's copy, which must leave its parent's workers alone."""
        return os.getpid() != self._owner

    def start(self) -> None:
        if multiprocessing.current_process().daemon:
            raise BackendError("Lava starts processes, which a daemon process may not. Use cpu.")
        _reserve_descriptors(len(self._names))
        atexit.register(self.stop)
        if self._named_memory:
            self._smm = SharedMemoryManager()
            self._smm._manager.start(_follow, (os.getpid(),))
        else:
            self._smm = _AnonymousMemory()

    def build_actor(self, target_fn: Any, builder: Any, exception_q: Any = None) -> Any:
        actor = _FORK.Process(target=self._work, args=(builder, os.getpid()))
        actor.name = self._names[builder]
        # Ctrl-C waits until the parent knows the child, and the child has its own handler.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            actor.start()
            self._actors.append(actor)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return actor

    def check(self, seconds: float = 0) -> None:
        """Raise if a worker has failed or is gone, or does so within `seconds`."""
        ended = wait([self._faults, *(actor.sentinel for actor in self._actors)], seconds)
        # Lava stops the other workers after an error, and one may end before the cause arrives.
        if ended and self._faults.poll(_REPORT_SECONDS):
            raise BackendError(self._faults.recv())
        for actor in self._actors:
            if actor.sentinel in ended:
                actor.join()
                if actor.exitcode < 0:
                    cause = signal.strsignal(-actor.exitcode)
                    raise BackendError(f"Lava's {actor.name} process was stopped: {cause}.")
                raise BackendError(f"Lava's {actor.name} process ended during the run.")

    def stop(self) -> None:
        """Kill the workers. They hold nothing but the state of one run."""
        if self.inherited:
            # At exit, multiprocessing would try to wait for them.
            multiprocessing.process._children.difference_update(self._actors)  # type: ignore[attr-defined]
            return
        for actor in self._actors:
            actor.kill()
        while self._actors:
            self._actors[-1].join()
            self._actors.pop().close()
        if self._smm:
            self._smm.shutdown()
        self._faults.close()
        self._report.close()
        self._names.clear()
        atexit.unregister(self.stop)

    def _work(self, builder: Any, parent: int) -> None:
        # The collector would write to, and so copy, every page of the parent's objects.
        gc.freeze()
        _follow(parent)
        try:
            builder.build().start()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self._report.send(f"Lava's {self._names[builder]} process failed with {cause:.500}")


def _follow(parent: int) -> None:
    """Make a child process leave Ctrl-C to its parent, and end when the parent does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=watch, daemon=True).start()


def _reserve_descriptors(actors: int) -> None:
    needed = len(os.listdir("/dev/fd")) + _DESCRIPTORS_EACH * actors + _SPARE_DESCRIPTORS  # noqa: PTH208
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise BackendError(
            f"Lava's {actors} processes need {needed:,} open files, and the hard limit is "
            f"{hard:,}. Have it raised (ulimit -Hn), or use --backend cpu."
        )
    if soft != resource.RLIM_INFINITY and needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))

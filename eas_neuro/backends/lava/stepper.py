"""Lava's process models, stepped in turn in this process.

Lava's runtime gives each Process an operating-system process, which takes gigabytes for a small
network. The models need none of that: only their Vars, and ports that pass arrays.
"""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from lava.magma.compiler.builders.py_builder import PyProcessBuilder
from lava.magma.compiler.utils import VarInitializer
from lava.magma.core.process.ports.ports import AbstractPort, InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from numpy.typing import NDArray

Check = Callable[[NDArray], None]


class Stepper:
    """Runs the models of connected processes in turn, behind the same calls as `Supervisor`.

    Each `send` is one time step. The models start in their order, and one whose message is awaited
    starts at once. A synapse sends before it receives, so in a loop it must come before its
    neurons. `checks` see all that passes through their ports.
    """

    def __init__(
        self, models: Mapping[AbstractProcess, type], checks: Mapping[AbstractPort, Check]
    ) -> None:
        self._checks = checks
        self._channels: dict[AbstractPort, dict[AbstractPort | None, deque]] = {}
        self._waiting: set[AbstractProcess] = set()
        self._models = {process: _build(process, model) for process, model in models.items()}
        for process, model in self._models.items():
            self._attach(process, model)

    def start(self, steps: int) -> None:
        """Do nothing, since steps are taken as their input comes."""

    def send(self, port: InPort, data: NDArray) -> None:
        self._channels[port][None].append(data)
        self._waiting = set(self._models)
        for process in self._models:
            self._step(process)
        for model in self._models.values():
            if model.post_guard():
                model.run_post_mgmt()

    def receive(self, port: OutPort) -> NDArray:
        return self._channels[port][None].popleft()

    def wait(self) -> None:
        """Do nothing, since every step has ended already."""

    def close(self) -> None:
        self._models.clear()
        self._channels.clear()

    def _attach(self, process: AbstractProcess, model: Any) -> None:
        """Give the model its ports. Each InPort has a channel from each sender, or from outside."""
        for port in (*process.in_ports, *process.out_ports):
            self._channels[port] = {None: deque()} if port.external_pipe_flag else {}
        for port in process.in_ports:
            self._channels[port] |= {sender: deque() for sender in port.get_src_ports()}
            receive = partial(self._receive, port, getattr(model, port.name).d_type)
            setattr(model, port.name, SimpleNamespace(recv=receive))
        for port in process.out_ports:
            send = partial(self._send, port, port.get_dst_ports(), getattr(model, port.name).d_type)
            setattr(model, port.name, SimpleNamespace(send=send))
        for port in process.ref_ports:
            (var,) = port.get_dst_vars()
            read = partial(getattr, self._models[var.process], var.name)
            setattr(model, port.name, SimpleNamespace(read=read))

    def _step(self, process: AbstractProcess) -> None:
        if process in self._waiting:
            self._waiting.remove(process)
            self._models[process].time_step += 1
            self._models[process].run_spk()

    def _send(self, port: OutPort, readers: list[InPort], dtype: type, data: NDArray) -> None:
        message: NDArray = np.array(data, dtype)
        if check := self._checks.get(port):
            check(message)
        for channel in (
            *self._channels[port].values(),
            *(self._channels[r][port] for r in readers),
        ):
            channel.append(message)

    def _receive(self, port: InPort, dtype: type) -> NDArray:
        total: NDArray = np.zeros(port.shape, dtype)
        for sender, channel in self._channels[port].items():
            if sender:
                self._step(sender.process)
            total = total + channel.popleft().reshape(port.shape)
        if check := self._checks.get(port):
            check(total)
        return total


def _build(process: AbstractProcess, model: type) -> Any:
    builder = PyProcessBuilder(model, 0, process.proc_params)
    builder.set_variables([VarInitializer(v.name, v.shape, v.init, v.id) for v in process.vars])
    return builder.build()

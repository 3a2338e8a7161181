"""The way out of the chip: an adapter reads voltages, and the host turns them back into values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import AbstractPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from numpy.typing import NDArray

from eas_neuro.arithmetic import INPUT_SHIFT
from eas_neuro.backends.lava.host import HostProcess, ports
from eas_neuro.targets.loihi2 import Population, Readout

_UNUSED_BITS = 32 - 24


class StateReader(AbstractProcess):
    """A simulation of the board's `embedded_io.state.Read`, as in lava-dl's PilotNet tutorial.

    It reads a Var after each step whose index is `offset`, modulo `interval`, and sends it in the
    next step.
    """

    def __init__(self, shape: tuple[int, ...], interval: int = 1, offset: int = 0) -> None:
        super().__init__(shape=shape, interval=interval, offset=offset)
        self.state, self.out = RefPort(shape), OutPort(shape)

    def connect_var(self, var: Var) -> None:
        self.state.connect_var(var)


@implements(proc=StateReader, protocol=LoihiProtocol)
@requires(CPU)
class StateReaderModel(PyLoihiProcessModel):
    state: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def __init__(self, proc_params: dict) -> None:
        super().__init__(proc_params)
        self.last = np.zeros(proc_params["shape"], np.int32)

    def run_spk(self) -> None:
        if self._reads_at(self.time_step - 1):
            self.out.send(self.last)

    def post_guard(self) -> bool:
        return self._reads_at(self.time_step)

    def run_post_mgmt(self) -> None:
        # The chip gives a register's 24 bits, with no sign above them.
        self.last = self.state.read() & (1 << 24) - 1

    def _reads_at(self, time_step: int) -> bool:
        return (time_step - 1) % self.proc_params["interval"] == self.proc_params["offset"]


@dataclass(frozen=True)
class OutputStream:
    """A port through which a value leaves the chip, and how to decode its messages.

    It sends every `interval` steps, and a window's first `count` messages hold the value. The first
    message of window 0 is sent in the step of index `lag`.
    """

    port: AbstractPort
    dtype: type
    lag: int
    interval: int
    count: int
    decode: Callable[[Sequence[NDArray]], NDArray]


@implements(proc=HostProcess, protocol=LoihiProtocol)
@requires(CPU)
class OutletModel(PyLoihiProcessModel):
    """Hands each stream's messages out of Lava, which only a process on the host can do."""

    def run_spk(self) -> None:
        outputs = ports(self, "outputs")
        for name, port in ports(self, "inputs").items():
            lag, interval = self.proc_params["timing"][name]
            if (self.time_step - 1 - lag) % interval == 0:
                outputs[name].send(port.recv())


def spike_stream(port: AbstractPort, population: Population, steps: int) -> OutputStream:
    """Make the stream of a population's own spikes, which only a simulation can give."""
    return OutputStream(port, np.uint8, population.depth, 1, steps, partial(_spikes, population))


def voltage_stream(
    read: Callable[[int, int], AbstractPort], readout: Readout, steps: int, period: int
) -> OutputStream:
    """Make the stream of a readout's voltages.

    `read` attaches an adapter with an interval and an offset, and gives its output port.
    """
    population = readout.population
    first, interval = (0, 1) if readout.every_step else (steps - 1, period)
    port = read(interval, (population.depth + first) % interval)
    lag, decode = population.depth + first + 1, partial(_voltages, population)
    return OutputStream(port, np.int32, lag, interval, steps - first, decode)


def _in_graph_order(population: Population, messages: Sequence[NDArray]) -> NDArray:
    return np.reshape(messages, (-1, *population.shape)).swapaxes(1, 2)


def _spikes(population: Population, messages: Sequence[NDArray]) -> NDArray:
    spikes = _in_graph_order(population, messages)
    return spikes.reshape(*spikes.shape[:3], population.levels, -1).sum(3, dtype=np.uint8)


def _voltages(population: Population, messages: Sequence[NDArray]) -> NDArray:
    voltages = _in_graph_order(population, messages) << _UNUSED_BITS >> _UNUSED_BITS
    if population.role == "integrator":
        return voltages
    return np.diff(voltages >> INPUT_SHIFT, axis=0, prepend=0).astype(np.uint8)

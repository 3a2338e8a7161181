"""Windows through the chip graph, one time step at a time. `chip-sim` and `loihi` share it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.resources import CPU
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from numpy.typing import NDArray

from eas_neuro.backends import Backend, Values
from eas_neuro.backends.cpu import Program
from eas_neuro.backends.lava.host import HostProcess, Message, bins_message, ports
from eas_neuro.backends.lava.supervisor import Supervisor, unregistered
from eas_neuro.backends.lava.wiring import Wiring
from eas_neuro.graph import Add, Concat, Graph, TimeSum
from eas_neuro.targets import loihi2 as chip
from eas_neuro.workers import Workers

SLOTS = 2


@implements(proc=HostProcess, protocol=LoihiProtocol)
@requires(CPU)
class ReadoutModel(PyLoihiProcessModel):
    """Hands each step's spikes out of Lava, which only a process on the host can do."""

    def run_spk(self) -> None:
        outputs = ports(self, "outputs")
        for name, port in ports(self, "inputs").items():
            outputs[name].send(port.recv())


class PipelineBackend(Backend):
    """Many windows are in the graph at once. Empty ones push out the last of a run."""

    wiring_class = Wiring

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(graph, watch, workers)
        self.chip = chip.lower(graph)
        fired = _fired(graph, self.wanted)
        self._join = Program(graph, fired, [name for name in self.wanted if name not in fired])
        self._open(self.wanted)

    @abstractmethod
    def _supervise(self, wiring: Wiring, readout: HostProcess) -> Supervisor:
        """Compile and start the graph."""

    def run(self, windows: Iterable[NDArray]) -> Iterator[Values]:
        pending: dict[int, Values] = {}
        for bins in windows:
            pending[self._step // self.chip.period] = {
                p.name: np.empty(self.graph.edges[p.name].shape, np.uint8) for p in self._read
            }
            self._advance([bins], pending)
            yield from self._finished(pending)
        while pending:
            self._advance([np.zeros(*bins_message(self.graph))], pending)
            yield from self._finished(pending)

    def close(self) -> None:
        self._lava.close()

    def _open(self, values: Iterable[str]) -> None:
        fired = _fired(self.graph, values)
        self._read = [p for p in self.chip.on_chip if p.name in fired]
        self._host_values = sorted(fired - {p.name for p in self._read})
        with unregistered():
            wiring = self.wiring_class(self.graph, self.chip, self._host_values)
            sources = {p.name: wiring.leave(p.name) for p in self._read}
            messages = {name: Message(port.shape, np.uint8) for name, port in sources.items()}
            readout = HostProcess(ReadoutModel, messages, messages, name="readout")
        for name, port in sources.items():
            port.connect(readout.inputs[name])
        self._bins = wiring.encoder.inputs["bins"]
        self._ports = readout.outputs | {n: wiring.encoder.outputs[n] for n in self._host_values}
        for port in (self._bins, *self._ports.values()):
            port.flag_external_pipe(SLOTS)
        self._lava = self._supervise(wiring, readout)
        self._step = 0

    def _advance(self, windows: Sequence[NDArray], pending: dict[int, Values]) -> None:
        """One run of Lava, over whole windows. What arrives for a pending window is kept."""
        period = self.chip.period
        with self._lava.guard():
            self._lava.start(RunSteps(len(windows) * period, blocking=False))
            for step in range(len(windows) * period):
                self._lava.send(self._bins, windows[step // period])
                self._collect(pending)
                self._step += 1
            self._lava.wait()

    def _collect(self, pending: dict[int, Values]) -> None:
        window, step = divmod(self._step, self.chip.period)
        if step == 0:
            values = {name: self._lava.receive(self._ports[name]) for name in self._host_values}
            pending.get(window, {}).update(values)
        for population in self._read:
            spikes = self._lava.receive(self._ports[population.name]).reshape(population.shape)
            window, step = divmod(self._step - population.depth, self.chip.period)
            if window in pending and step < self.chip.steps:
                pending[window][population.name][step] = spikes.swapaxes(0, 1)

    def _finished(self, pending: dict[int, Values]) -> Iterator[Values]:
        latency = max((p.depth for p in self._read), default=0) + self.chip.steps
        for window in [w for w in pending if w * self.chip.period + latency <= self._step]:
            values = pending.pop(window)
            values |= self._join(values)
            yield {name: values[name] for name in self.wanted}


def _fired(graph: Graph, values: Iterable[str]) -> set[str]:
    """What Lava must give for these values. Sums, concatenations and counts have no neurons."""
    fired: set[str] = set()
    for value in values:
        node = graph[value]
        joins = isinstance(node, Add | Concat | TimeSum) and graph.edges[value].spikes
        fired |= _fired(graph, node.sources) if joins else {value}
    return fired

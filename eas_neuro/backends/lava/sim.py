"""The `sim` backend: a Lava Process for each stage, whose model calls the tuned kernels."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby

from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyAsyncProcessModel
from lava.magma.core.resources import CPU
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.async_protocol import AsyncProtocol
from numpy.typing import NDArray

from eas_neuro.backends import Values
from eas_neuro.backends.cpu import Program
from eas_neuro.backends.lava.host import HostProcess, bins_message, ports, value_message
from eas_neuro.backends.lava.shared import SharedBackend
from eas_neuro.backends.lava.supervisor import Supervisor, unregistered
from eas_neuro.graph import Graph
from eas_neuro.workers import Workers

# Windows in flight. Every channel holds as many, so that no stage waits to send.
_DEPTH = 6


@implements(proc=HostProcess, protocol=AsyncProtocol)
@requires(CPU)
class StageModel(PyAsyncProcessModel):
    """Runs one stage of the network on whole windows. No barrier joins stages, so they overlap."""

    def run_async(self) -> None:
        program = Program(*self.proc_params["program"])
        # Each port has one sender. Reading its channel spares Lava's sum over senders.
        channels = {name: port.csp_ports[0] for name, port in ports(self, "inputs").items()}
        outputs = ports(self, "outputs")
        while not self.check_for_stop_cmd():
            values = program({name: channel.recv() for name, channel in channels.items()})
            for name, port in outputs.items():
                port.send(values[name])


class SimBackend(SharedBackend):
    """Runs the network's stages as a pipeline of Lava Processes."""

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(graph, watch, workers)
        with unregistered():
            self.stages = _stages(graph, self.wanted)
        self._bins = self.stages[0].inputs[graph.input.name]
        producers = {name: port for stage in self.stages for name, port in stage.outputs.items()}
        for stage in self.stages[1:]:
            for name, port in stage.inputs.items():
                producers[name].connect(port)
        self._results = {name: producers[name] for name in self.wanted}
        for port in (self._bins, *self._results.values()):
            port.flag_external_pipe(_DEPTH)
        config = Loihi2SimCfg(exception_proc_model_map={s: s.own_model for s in self.stages})
        self._lava = Supervisor(self.stages[0], config, _DEPTH)
        self._in_flight: deque[Values] = deque()
        self._lava.start()

    def _submit(self, bins: NDArray, results: Values) -> None:
        self._lava.send(self._bins, bins)
        self._in_flight.append(results)
        while len(self._in_flight) == _DEPTH or all(map(self._lava.ready, self._results.values())):
            self._drain()

    def _drain(self) -> None:
        values = {name: self._lava.receive(port) for name, port in self._results.items()}
        self._in_flight.popleft().update(values)

    def _release(self) -> None:
        self._in_flight.clear()
        self._lava.close()


def _stages(graph: Graph, wanted: Sequence[str]) -> list[HostProcess]:
    """Make a Process for each stage, which gives whatever the caller or a later stage needs."""
    groups = [(s, set(nodes)) for s, nodes in groupby(graph.between((), wanted), lambda n: n.stage)]
    needed, stages = set(wanted), []
    for name, nodes in reversed(groups):
        given = sorted({s for node in nodes for s in node.sources if graph[s] not in nodes})
        gives = sorted(value for value in needed if graph[value] in nodes)
        inputs = {value: value_message(graph, value) for value in given}
        stage = HostProcess(
            StageModel,
            inputs or {graph.input.name: bins_message(graph)},
            {value: value_message(graph, value) for value in gives},
            name=name,
            program=(graph, given, gives),
        )
        stages.append(stage)
        needed.update(given)
    return stages[::-1]

"""The whole Lava graph of a network: the host's process, and the stock processes of the chip."""

from collections.abc import Sequence

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.process.ports.ports import AbstractPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.conv.process import Conv
from lava.proc.lif.models import PyLifModelBitAcc, PyLifResetModelBitAcc
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.models import PyDelaySparseModelBitAcc, PySparseModelBitAcc
from lava.proc.sparse.process import DelaySparse, Sparse

from eas_neuro.backends.cpu import Program
from eas_neuro.backends.lava import faster, stock
from eas_neuro.backends.lava.host import HostProcess, Message, bins_message, ports, value_message
from eas_neuro.backends.lava.supervisor import allow_recursion
from eas_neuro.errors import BackendError
from eas_neuro.graph import Graph
from eas_neuro.targets.loihi2 import ChipGraph, Population

Models = dict[type[AbstractProcess], type[PyLoihiProcessModel]]

LAVA_MODELS: Models = {
    Conv: PyConvModelFixed,
    Sparse: PySparseModelBitAcc,
    DelaySparse: PyDelaySparseModelBitAcc,
    LIF: PyLifModelBitAcc,
    LIFReset: PyLifResetModelBitAcc,
}
FAST_MODELS: Models = LAVA_MODELS | {Conv: faster.ConvModel, DelaySparse: faster.DelaySparseModel}


@implements(proc=HostProcess, protocol=LoihiProtocol)
@requires(CPU)
class EncoderModel(PyLoihiProcessModel):
    """Sampler, stem and first spiking layer. It takes bins at each step, and uses a window's first.

    An output keyed by a population gives spikes step by step, and any other a whole window's value.
    """

    program: Program | None = None

    def run_spk(self) -> None:
        graph, period = self.proc_params["graph"], self.proc_params["period"]
        outputs, step = ports(self, "outputs"), (self.time_step - 1) % period
        bins = ports(self, "inputs")["bins"].recv()
        if self.program is None:
            names = {key.name if isinstance(key, Population) else key for key in outputs}
            self.program = Program(graph, (), names)
        if step == 0:
            self.values = self.program({graph.input.name: bins.astype(np.float32)})
        for key, port in outputs.items():
            if not isinstance(key, Population):
                if step == 0:
                    port.send(self.values[key])
            elif step < graph.steps:
                port.send(self.values[key.name][step].swapaxes(0, 1))
            else:
                port.send(np.zeros(key.shape, np.int32))


class Wiring:
    """`encoder` also gives the host's `values`. `spikes` has the output port of each population."""

    def __init__(self, graph: Graph, chip: ChipGraph, values: Sequence[str] = ()) -> None:
        if not chip.on_chip:
            raise BackendError(
                "Nothing in this model would run on the chip: only its sampler spikes, and that "
                "stays on the host. Use --backend sim or cpu."
            )
        self.encoder = HostProcess(
            EncoderModel,
            {"bins": bins_message(graph)},
            {population: Message(population.shape, np.int32) for population in chip.inputs}
            | {value: value_message(graph, value) for value in values},
            name="encoder",
            graph=graph,
            period=chip.period,
        )
        neurons = {p.name: stock.neurons(p, chip.period) for p in chip.on_chip}
        self.spikes: dict[str, OutPort] = {p.name: self.encoder.outputs[p] for p in chip.inputs}
        self.spikes |= {name: process.s_out for name, process in neurons.items()}
        self.on_chip: list[AbstractProcess] = list(neurons.values())
        for connection in chip.connections:
            source, target = (chip.populations[n] for n in (connection.source, connection.target))
            process = stock.synapses(connection, source, target)
            sender = _shaped(self.spikes[source.name], process.s_in.shape)
            if source.role == "input":
                sender = self.enter(sender, process)
            sender.connect(process.s_in)
            _shaped(process.a_out, target.shape).connect(neurons[target.name].a_in)
            self.on_chip.append(process)
        allow_recursion(len(self.on_chip))

    def enter(self, spikes: AbstractPort, reader: AbstractProcess) -> AbstractPort:
        """The port at which the host's spikes reach a process on the chip."""
        return spikes

    def leave(self, name: str) -> AbstractPort:
        """The port at which a population's spikes reach the host."""
        return self.spikes[name]

    def simulated(self, models: Models) -> dict[AbstractProcess, type]:
        """A model for each process. Lava would search for it by running every file nearby."""
        chosen = {process: models[type(process)] for process in self.on_chip}
        return chosen | {self.encoder: self.encoder.own_model}


def _shaped(port: OutPort, shape: tuple[int, ...]) -> AbstractPort:
    return port if port.shape == shape else port.reshape(shape)

"""The whole Lava graph of a network: the host's process, and the built-in processes of the chip."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.process.ports.ports import AbstractPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.conv.process import Conv
from lava.proc.dense.models import PyDenseModelBitAcc
from lava.proc.dense.process import Dense
from lava.proc.lif.models import PyLifModelBitAcc, PyLifResetModelBitAcc
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.models import PyDelaySparseModelBitAcc, PySparseModelBitAcc
from lava.proc.sparse.process import DelaySparse, Sparse

from eas_neuro.backends.cpu import Program
from eas_neuro.backends.lava import fast_models, processes, readout
from eas_neuro.backends.lava.host import HostProcess, Message, bins_message, ports, value_message
from eas_neuro.backends.lava.supervisor import allow_recursion
from eas_neuro.errors import BackendError, GraphError
from eas_neuro.graph import Graph
from eas_neuro.targets.loihi2 import ChipGraph, ConvLink, Population, Readout, faults

Models = dict[type[AbstractProcess], type[PyLoihiProcessModel]]

LAVA_MODELS: Models = {
    Conv: PyConvModelFixed,
    Dense: PyDenseModelBitAcc,
    Sparse: PySparseModelBitAcc,
    DelaySparse: PyDelaySparseModelBitAcc,
    LIF: PyLifModelBitAcc,
    LIFReset: PyLifResetModelBitAcc,
}
FAST_MODELS: Models = LAVA_MODELS | {
    Conv: fast_models.ConvModel,
    DelaySparse: fast_models.DelaySparseModel,
}


@implements(proc=HostProcess, protocol=LoihiProtocol)
@requires(CPU)
class EncoderModel(PyLoihiProcessModel):
    """The host's work before the chip. It takes bins at each step, and uses a window's first.

    An output keyed by a population gives spikes step by step, and any other a whole window's value.
    """

    program: Program | None = None

    def run_spk(self) -> None:
        graph, period = self.proc_params["graph"], self.proc_params["period"]
        outputs, step = ports(self, "outputs"), (self.time_step - 1) % period
        bins = ports(self, "inputs")["bins"].recv()
        if self.program is None:
            names = {str(key.value) if isinstance(key, Population) else key for key in outputs}
            self.program = Program(graph, (), names)
            self.lagging = {
                key: deque([np.zeros(key.shape, np.int32)] * key.depth)
                for key in outputs
                if isinstance(key, Population)
            }
        if step == 0:
            self.values = self.program({graph.input.name: bins.astype(np.float32)})
        for key, port in outputs.items():
            if isinstance(key, Population):
                value = self.values[str(key.value)]
                spikes = value[step % len(value)].swapaxes(0, 1)
                self.lagging[key].append(spikes * (step < graph.steps))
                port.send(self.lagging[key].popleft())
            elif step == 0:
                port.send(self.values[key])


class LavaWiring:
    """The connected Lava processes of a chip graph, and the host's `encoder` that feeds them.

    The encoder also gives the host's own `values`. `spikes` has the output port of each population.
    In `on_chip`, each population follows the connections into it.

    Raises:
        BackendError: No layer would run on the chip.
        GraphError: The chip cannot hold one of the constants.
    """

    def __init__(self, graph: Graph, chip: ChipGraph, values: Sequence[str] = ()) -> None:
        if not chip.on_chip:
            raise BackendError(
                "Nothing in this model would run on the chip: none of its layers reads spikes. "
                "Use --backend sim or cpu."
            )
        for fault in faults(graph, chip):
            raise GraphError(f"{fault} It runs with --backend sim or cpu.")
        self.chip = chip
        self.encoder = HostProcess(
            EncoderModel,
            {"bins": bins_message(graph)},
            {population: Message(population.shape, np.int32) for population in chip.inputs}
            | {value: value_message(graph, value) for value in values},
            name="encoder",
            graph=graph,
            period=chip.period,
        )
        self.neurons = {p.name: processes.neurons(p, self._flat(p)) for p in chip.on_chip}
        self.spikes: dict[str, OutPort] = {p.name: self.encoder.outputs[p] for p in chip.inputs}
        self.spikes |= {name: process.s_out for name, process in self.neurons.items()}
        self.on_chip: list[AbstractProcess] = []
        self._readers: list[AbstractProcess] = []
        for target in sorted(chip.on_chip, key=lambda population: population.depth):
            self._connect(target)
        allow_recursion(len(self.on_chip))

    def enter(self, spikes: AbstractPort, reader: AbstractProcess) -> AbstractPort:
        """Give the port at which the host's spikes reach a process on the chip."""
        return spikes

    def reader(self, shape: tuple[int, ...], interval: int, offset: int) -> AbstractProcess:
        """Make the adapter through which the host reads voltages."""
        return readout.StateReader(shape, interval, offset)

    def streams(self, values: Sequence[str]) -> dict[str, readout.OutputStream]:
        """Make a stream for each readout, and for each other population among the values."""
        steps, period = self.chip.steps, self.chip.period
        streams = {
            p.name: readout.spike_stream(self.spikes[p.name], p, steps)
            for p in self.chip.on_chip
            if p.name in values
        }
        return streams | {
            each.value: readout.voltage_stream(partial(self._read, each), each, steps, period)
            for each in self.chip.readouts
        }

    def simulated(self, models: Models) -> dict[AbstractProcess, type]:
        """Choose a model for each process, which Lava would find by running every file nearby."""
        chosen: dict[AbstractProcess, type] = {self.encoder: self.encoder.own_model}
        chosen |= {process: models[type(process)] for process in self.on_chip}
        return chosen | dict.fromkeys(self._readers, readout.StateReaderModel)

    def _flat(self, population: Population) -> bool:
        incoming = self.chip.into(population.name)
        return not any(isinstance(c, ConvLink) and not c.dense for c in incoming)

    def _connect(self, target: Population) -> None:
        neurons = self.neurons[target.name]
        # The self-connection comes first, as `Stepper` needs.
        for link in sorted(self.chip.into(target.name), key=lambda c: c.source != c.target):
            source = self.chip.populations[link.source]
            process = processes.synapses(link, source, target)
            sender = shaped(self.spikes[source.name], process.s_in.shape)
            if source.role == "input":
                sender = self.enter(sender, process)
            sender.connect(process.s_in)
            shaped(process.a_out, neurons.a_in.shape).connect(neurons.a_in)
            self.on_chip.append(process)
        self.on_chip.append(neurons)

    def _read(self, each: Readout, interval: int, offset: int) -> AbstractPort:
        voltage = self.neurons[each.population.name].v
        self._readers.append(reader := self.reader(voltage.shape, interval, offset))
        reader.connect_var(voltage)
        return reader.out


def shaped(port: OutPort, shape: tuple[int, ...]) -> AbstractPort:
    return port if port.shape == shape else port.reshape(shape)

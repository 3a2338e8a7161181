"""Feeding windows through the chip graph, one time step at a time, for `chip-sim` and `loihi`."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends import Values
from eas_neuro.backends.cpu import Program
from eas_neuro.backends.lava.host import HostProcess, Message, bins_message
from eas_neuro.backends.lava.readout import OutletModel, OutputStream
from eas_neuro.backends.lava.shared import SharedBackend
from eas_neuro.backends.lava.stepper import Stepper
from eas_neuro.backends.lava.supervisor import Supervisor, unregistered
from eas_neuro.backends.lava.wiring import LavaWiring
from eas_neuro.graph import Graph
from eas_neuro.targets import loihi2 as chip
from eas_neuro.workers import Workers

SLOTS = 2


class PipelineBackend(SharedBackend):
    """A backend that has many windows in the chip graph at once.

    At the end of a run, empty windows push the last real ones out.
    """

    wiring_class = LavaWiring
    # A simulation sees every population's spikes. A board needs a readout for each.
    sees_spikes = True

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        super().__init__(graph, watch, workers)
        self._open(self.wanted)

    @abstractmethod
    def _start(self, wiring: LavaWiring, outlet: HostProcess) -> Supervisor | Stepper:
        """Make the graph ready for its first step."""

    def _accept(self, lowered: chip.ChipGraph) -> None:
        """Refuse a graph that this backend cannot run, before any of it is built."""

    def _open(self, wanted: Sequence[str]) -> None:
        # An integrator has no spikes to see.
        voltages = [name for name in wanted if self.graph.edges[name].format == "potential"]
        self.chip = chip.lower(self.graph, voltages if self.sees_spikes else wanted)
        self._accept(self.chip)
        phases = chip.phases(self.graph)
        known = {name for name, phase in phases.items() if phase == "before"}
        known |= {readout.value for readout in self.chip.readouts}
        if self.sees_spikes:
            known |= {p.name for p in self.chip.on_chip if p.name == p.value}
        sources = (s for node in self.graph.between(known, wanted) for s in node.sources)
        given = sorted(known.intersection([*wanted, *sources]))
        self._given, self._join = given, Program(self.graph, given, wanted)
        with unregistered():
            on_host = [name for name in given if phases[name] == "before"]
            wiring = self.wiring_class(self.graph, self.chip, on_host)
            self._streams = wiring.streams(given) | {
                name: OutputStream(
                    port, self.graph.edges[name].dtype, 0, self.chip.period, 1, _only
                )
                for name, port in wiring.encoder.outputs.items()
                if isinstance(name, str)
            }
            self._outlet = _outlet(self._streams)
        self._bins = wiring.encoder.inputs["bins"]
        for port in (self._bins, *self._outlet.outputs.values()):
            port.flag_external_pipe(SLOTS)
        self._in_flight: dict[int, tuple[Values, dict[str, list[NDArray]]]] = {}
        self._step = 0
        self._lava = self._start(wiring, self._outlet)

    def _submit(self, bins: NDArray, results: Values) -> None:
        self._in_flight[self._step // self.chip.period] = results, defaultdict(list)
        self._advance([bins])

    def _drain(self) -> None:
        self._advance([np.zeros(*bins_message(self.graph))])

    def _release(self) -> None:
        self._in_flight.clear()
        self._lava.close()

    def _advance(self, windows: Sequence[NDArray]) -> None:
        """Run Lava over these windows, and hand over the results that are then complete."""
        period = self.chip.period
        self._lava.start(len(windows) * period)
        for step in range(len(windows) * period):
            self._lava.send(self._bins, windows[step // period])
            self._collect()
            self._step += 1
        self._lava.wait()
        for window, (results, messages) in list(self._in_flight.items()):
            if all(len(messages[name]) == s.count for name, s in self._streams.items()):
                values = {name: self._streams[name].decode(messages[name]) for name in self._given}
                results.update(self._join(values))
                del self._in_flight[window]

    def _collect(self) -> None:
        for name, stream in self._streams.items():
            window, step = divmod(self._step - stream.lag, self.chip.period)
            if step % stream.interval == 0:
                message = self._lava.receive(self._outlet.outputs[name])
                if window in self._in_flight and step < stream.count:
                    self._in_flight[window][1][name].append(message)


_only = itemgetter(0)


def _outlet(streams: dict[str, OutputStream]) -> HostProcess:
    messages = {name: Message(s.port.shape, s.dtype) for name, s in streams.items()}
    timing = {name: (s.lag, s.interval) for name, s in streams.items()}
    outlet = HostProcess(OutletModel, messages, messages, name="outlet", timing=timing)
    for name, stream in streams.items():
        stream.port.connect(outlet.inputs[name])
    return outlet

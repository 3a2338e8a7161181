"""The spiking network as one Lava Process, to connect to your own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.io.source import PySendModelFloat, RingBuffer

from eas_neuro.backends.lava.host import bins_message
from eas_neuro.backends.lava.wiring import FAST_MODELS, LavaWiring, shaped
from eas_neuro.errors import unknown
from eas_neuro.graph import Graph
from eas_neuro.targets import loihi2 as chip

if TYPE_CHECKING:
    from eas_neuro.bundle import Bundle


class SpikingNetwork(AbstractProcess):
    """The host's encoder and the chip's built-in processes, under Lava's LoihiProtocol.

    bins_in            takes [Tm, channels, height, width] event counts at every time step, and
                       uses those of each window's first step
    spikes_out[name]   gives a layer's spikes, as (width, height, channels), at every time step

    A window lasts `period` time steps. Step t of window w, for t below `steps`, is at index
    `depth[name] + w * period + t` of what the port sends. What it sends on other steps, and
    before index `depth[name]`, belongs to no window.
    """

    def __init__(self, graph: Graph, layers: Sequence[str]) -> None:
        super().__init__(name="spiking network")
        lowered = chip.lower(graph)
        self.wiring = LavaWiring(graph, lowered)
        self.period, self.steps = lowered.period, lowered.steps
        self.bins_in = InPort(bins_message(graph).shape)
        self.spikes_out: dict[str, OutPort] = {}
        self.depth: dict[str, int] = {}
        leaving = [str(readout.population.value) for readout in lowered.readouts]
        for index, name in enumerate(dict.fromkeys(layers or leaving)):
            if name not in lowered.populations:
                raise unknown("spiking layer", name, lowered.populations)
            population = lowered.populations[name]
            self.spikes_out[name], self.depth[name] = OutPort(population.shape), population.depth
            # Lava finds ports, and a model's parts, only among attributes.
            setattr(self, f"spikes_{index}", self.spikes_out[name])

    def run_config(self) -> Loihi2SimCfg:
        """Make the configuration that simulates it. Call this once everything is connected."""
        models = self.wiring.simulated(FAST_MODELS) | {self: _Parts}
        for port in self.bins_in.get_src_ports():
            if isinstance(port.process, RingBuffer):
                # Resized counts are not whole numbers, and the fixed-point model would cut them.
                models[port.process] = PySendModelFloat
        return Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=models)


@implements(proc=SpikingNetwork, protocol=LoihiProtocol)
class _Parts(AbstractSubProcessModel):
    def __init__(self, network: SpikingNetwork) -> None:
        wiring = network.wiring
        for index, part in enumerate([wiring.encoder, *wiring.on_chip]):
            setattr(self, f"part_{index}", part)
        network.bins_in.connect(wiring.encoder.inputs["bins"])
        for name, port in network.spikes_out.items():
            shaped(wiring.spikes[name], port.shape).connect(port)


def as_process(model: "Bundle | Graph", layers: Sequence[str] = ()) -> SpikingNetwork:
    """Wrap a compiled network as one Lava Process.

    Args:
        model: A bundle, or its integer graph.
        layers: The layers that get an output port. By default, they are those whose spikes leave
            the chip.

    Returns:
        The Process, whose docstring describes its ports and their timing.

    Raises:
        UserError: A layer is unknown, or the chip cannot hold the network.
    """
    graph = model if isinstance(model, Graph) else model.graph
    return SpikingNetwork(graph, layers)

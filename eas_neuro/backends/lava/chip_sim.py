"""The `chip-sim` backend: the graph that goes to the chip, under Lava's fixed-point models."""

from lava.magma.core.run_configs import Loihi2SimCfg

from eas_neuro.backends.lava.host import HostProcess
from eas_neuro.backends.lava.pipeline import SLOTS, PipelineBackend
from eas_neuro.backends.lava.supervisor import Supervisor
from eas_neuro.backends.lava.wiring import FAST_MODELS, LAVA_MODELS, Wiring


class ChipSimBackend(PipelineBackend):
    models = FAST_MODELS

    def _supervise(self, wiring: Wiring, readout: HostProcess) -> Supervisor:
        models = wiring.simulated(self.models) | {readout: readout.own_model}
        return Supervisor(wiring.encoder, Loihi2SimCfg(exception_proc_model_map=models), SLOTS)


class StockSimBackend(ChipSimBackend):
    """The same with none of Lava's models replaced. It is the baseline for tests and benchmarks."""

    models = LAVA_MODELS

"""The `chip-sim` backend: the graph that goes to the chip, under Lava's fixed-point models."""

import os
from collections.abc import Iterable

from lava.magma.core.run_configs import Loihi2SimCfg

from eas_neuro.backends.lava.host import HostProcess
from eas_neuro.backends.lava.pipeline import SLOTS, PipelineBackend
from eas_neuro.backends.lava.supervisor import Supervisor
from eas_neuro.backends.lava.wiring import FAST_MODELS, LAVA_MODELS, Wiring
from eas_neuro.errors import BackendError

# Fitted to measured runs. Each fork also copies some of what describes every other process.
_BYTES_A_PROCESS = 8e6
_BYTES_A_PAIR = 15e3
_BYTES_A_NEURON = 1500


class ChipSimBackend(PipelineBackend):
    models = FAST_MODELS

    def _open(self, values: Iterable[str]) -> None:
        processes = len(self.chip.on_chip) + len(self.chip.connections)
        needed = processes * (_BYTES_A_PROCESS + processes * _BYTES_A_PAIR)
        needed += self.chip.neurons * _BYTES_A_NEURON
        if needed > (there := _machine_bytes()):
            raise BackendError(
                f"chip-sim needs about {needed / 1e9:,.1f} GB for {processes:,} processes and "
                f"{self.chip.neurons:,} neurons, and this machine has {there / 1e9:.1f}. "
                "Export with a smaller input_size, or use --backend sim."
            )
        super()._open(values)

    def _supervise(self, wiring: Wiring, readout: HostProcess) -> Supervisor:
        models = wiring.simulated(self.models) | {readout: readout.own_model}
        return Supervisor(wiring.encoder, Loihi2SimCfg(exception_proc_model_map=models), SLOTS)


class StockSimBackend(ChipSimBackend):
    """The same with none of Lava's models replaced. It is the baseline for tests and benchmarks."""

    models = LAVA_MODELS


def _machine_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

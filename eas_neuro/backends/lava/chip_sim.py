"""The `chip-sim` backend: the graph that goes to the chip, under Lava's fixed-point models."""

import os
from functools import partial

from lava.magma.core.run_configs import Loihi2SimCfg
from numpy.typing import NDArray

from eas_neuro.backends.lava.host import HostProcess
from eas_neuro.backends.lava.pipeline import SLOTS, PipelineBackend
from eas_neuro.backends.lava.stepper import Stepper
from eas_neuro.backends.lava.supervisor import Supervisor
from eas_neuro.backends.lava.wiring import FAST_MODELS, LAVA_MODELS, LavaWiring
from eas_neuro.errors import BackendError
from eas_neuro.targets.loihi2 import ChipGraph, formats

# From the peaks of the S and M models.
_BYTES_A_NEURON = 250


class ChipSimBackend(PipelineBackend):
    """Steps Lava's fixed-point models of the chip graph in this process.

    Those models widen the sums that a chip would wrap, so each sum is checked.
    """

    def _accept(self, lowered: ChipGraph) -> None:
        if (needed := lowered.neurons * _BYTES_A_NEURON) > (there := _machine_bytes()):
            raise BackendError(
                f"chip-sim needs about {needed / 1e9:,.1f} GB for {lowered.neurons:,} neurons, "
                f"and this machine has {there / 1e9:.1f}. Use --backend sim."
            )

    def _start(self, wiring: LavaWiring, outlet: HostProcess) -> Stepper:
        checks = {p.a_in: partial(_check_input, name) for name, p in wiring.neurons.items()}
        for population in self.chip.on_chip:
            if population.role == "integrator":
                checks[wiring.spikes[population.name]] = partial(_check_silent, population.name)
        return Stepper(wiring.simulated(FAST_MODELS) | {outlet: outlet.own_model}, checks)


class BaselineBackend(PipelineBackend):
    """The same graph under Lava's own compiler, runtime and models, for tests and benchmarks."""

    def _start(self, wiring: LavaWiring, outlet: HostProcess) -> Supervisor:
        models = wiring.simulated(LAVA_MODELS) | {outlet: outlet.own_model}
        return Supervisor(wiring.encoder, Loihi2SimCfg(exception_proc_model_map=models), SLOTS)


def _check_input(name: str, sums: NDArray) -> None:
    for worst in (sums.min(), sums.max()):
        if not -formats.INPUT_MAX - 1 <= worst <= formats.INPUT_MAX:
            raise BackendError(
                f"{name}'s input adds up to {worst:,}, which would wrap in the chip's 16 bits. "
                f"{formats.REEXPORT}"
            )


def _check_silent(name: str, spikes: NDArray) -> None:
    if spikes.any():
        raise BackendError(
            f"{name} only integrates, and has reached the chip's highest threshold. "
            f"{formats.REEXPORT}"
        )


def _machine_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

"""The `loihi` backend: the chip graph on Loihi 2, through Intel's closed extension to Lava.

It has never run on silicon. It uses the extension as lava-dl's public tutorials do.
"""

import importlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from types import ModuleType
from typing import Any

import numpy as np
from lava.magma.core.process.ports.ports import AbstractPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import Loihi2NeuroCore, NeuroCore
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.conv.process import Conv
from lava.utils import loihi
from numpy.typing import NDArray

from eas_neuro.backends import Values
from eas_neuro.backends.lava.host import HostProcess
from eas_neuro.backends.lava.pipeline import SLOTS, PipelineBackend
from eas_neuro.backends.lava.supervisor import Supervisor
from eas_neuro.backends.lava.wiring import LAVA_MODELS, LavaWiring
from eas_neuro.defaults import REPLAYED_WINDOWS
from eas_neuro.errors import BackendError
from eas_neuro.graph import Graph
from eas_neuro.targets.loihi2 import ChipGraph, formats, overflows
from eas_neuro.targets.loihi2.fit import fit, fit_lowered
from eas_neuro.workers import Workers

log = logging.getLogger(__name__)

_ADAPTERS = "lava.proc.embedded_io.spike"
_READERS = "lava.proc.embedded_io.state"
_PROBES = "lava.utils.loihi2_profiler"
_GENERATION = "N3B3"
_HOST_BINARY = "nxcore/bin/nx_driver_server"
# As long as lava-dl's benchmark of PilotNet.
_MEASURED_STEPS = 10_000


@dataclass(frozen=True)
class Measurement:
    """What a board's probes measured. Power is the whole board's, and time includes the host's."""

    ms_per_window: float
    total_watts: float
    static_watts: float
    dynamic_mj_per_window: float

    def __str__(self) -> str:
        return (
            f"{self.ms_per_window:.3g} ms and {self.dynamic_mj_per_window:.3g} dynamic mJ a "
            f"window, at {self.total_watts:.3g} W, of which {self.static_watts:.3g} W is static."
        )


class _BoardWiring(LavaWiring):
    def enter(self, spikes: AbstractPort, reader: AbstractProcess) -> AbstractPort:
        adapters = _extension(_ADAPTERS)
        kind = adapters.PyToN3ConvAdapter if isinstance(reader, Conv) else adapters.PyToNxAdapter
        bits = int(reader.num_message_bits.init)
        adapter = kind(shape=spikes.shape, **({"num_message_bits": bits} if bits else {}))
        spikes.connect(adapter.inp)
        return adapter.out

    def reader(self, shape: tuple[int, ...], interval: int, offset: int) -> AbstractProcess:
        readers = _extension(_READERS)
        if len(shape) > 1:  # A Conv drives these integrators, which are read at every step.
            return readers.ReadConv(shape=shape)
        return readers.Read(shape=shape, interval=interval, offset=offset)


class _NeuroCoreConfig(Loihi2HwCfg):
    """A run configuration that refuses to fall back to a Python model, as Lava's own would."""

    def select(self, process: AbstractProcess, proc_models: list[Any]) -> type:
        if type(process) not in LAVA_MODELS:
            return super().select(process, proc_models)
        on_chip = [m for m in proc_models if {NeuroCore, Loihi2NeuroCore} & {*m.required_resources}]
        if not on_chip:
            raise _missing(f"a model of {type(process).__name__} for Loihi 2")
        return super().select(process, on_chip)


class LoihiBackend(PipelineBackend):
    """Runs the chip graph on a Loihi 2 board."""

    wiring_class = _BoardWiring
    sees_spikes = False

    @classmethod
    def check_installed(cls) -> None:
        if not loihi.is_installed():
            raise _missing("Intel's extension to Lava (lava-loihi)")
        _extension(_ADAPTERS)
        _extension(_READERS)

    def __init__(self, graph: Graph, watch: Sequence[str], workers: Workers) -> None:
        self._probes: list[Any] = []
        self._replay: list[NDArray] = []
        super().__init__(graph, watch, workers)

    def measured(self) -> Measurement | None:
        """Measure the board's time and power, and end this backend's runs.

        A probe covers one run of a known length. So the graph is loaded again, with only its
        outputs leaving the chip, and runs the first windows that it saw over and over.

        Returns:
            The measurement, or None if no window has run yet.
        """
        probes = _extension(_PROBES)
        if not self._replay:
            return None
        self.close()
        windows = max(_MEASURED_STEPS // self.chip.period, 1)
        power = probes.Loihi2Power(num_steps=windows * self.chip.period)
        self._probes = [power, clock := probes.Loihi2ExecutionTime()]
        self._open(self.graph.outputs)
        try:
            self._advance(list(islice(cycle(self._replay), windows)))
        finally:
            self.close()
        ms = float(clock.avg_time_per_step) * self.chip.period / 1000
        total, static = float(np.mean(power.total_power)), float(power.static_total_power)
        return Measurement(ms, total, static, (total - static) * ms)

    def _submit(self, bins: NDArray, results: Values) -> None:
        if len(self._replay) < REPLAYED_WINDOWS:
            self._replay.append(bins.copy())
        super()._submit(bins, results)

    def _accept(self, lowered: ChipGraph) -> None:
        for overflow in overflows(lowered):
            raise BackendError(f"{overflow} {formats.REEXPORT}")
        needs = fit_lowered(self.graph, lowered)
        for problem in needs.problems:
            raise BackendError(problem)
        if needs.chips > 1 and (alone := fit(self.graph).chips) < needs.chips:
            log.warning(
                f"With a readout for each watched layer, this takes an estimated {needs.chips} "
                f"chips, where the model takes {alone}. --backend cpu gives the same spikes."
            )

    def _start(self, wiring: LavaWiring, outlet: HostProcess) -> Supervisor:
        _choose_board()
        models = {process: process.own_model for process in (wiring.encoder, outlet)}
        config = _NeuroCoreConfig(exception_proc_model_map=models, callback_fxs=self._probes)
        return Supervisor(wiring.encoder, config, SLOTS, on_board=True)


def _choose_board() -> None:
    """Select the board that the extension's own variables name. Without one, contact nothing."""
    host, partition, board = (
        os.environ.get(n) or None for n in ("NXSDKHOST", "PARTITION", "BOARD")
    )
    if bool(host) == bool(partition or board):
        raise BackendError(
            "Name one way to the board: set PARTITION or BOARD for SLURM, "
            "or else NXSDKHOST for a board on Ethernet."
        )
    try:
        generation = loihi.ChipGeneration(os.environ.get("LOIHI_GEN", _GENERATION))
        if host:
            binary = os.environ.get("HOST_BINARY", _HOST_BINARY)
            loihi.use_ethernet_host(host, binary, generation)
        else:
            loihi.use_slurm_host(partition, board, generation)
    except (ValueError, OSError) as error:
        raise BackendError(f"Cannot reach the board: {error}") from error


def _extension(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(f"{module} from Intel's extension to Lava ({error})") from error


def _missing(what: str) -> BackendError:
    return BackendError(
        f"The loihi backend needs {what}, which is not installed. Intel gives the extension to "
        "members of its research community. --backend chip-sim runs the same graph without it."
    )

"""The time and the power that a board would take. All of it is an estimate.

Cores wait for each other at every time step, so a step lasts as long as the busiest core works. A
core's work is its neuron updates and its even share of its layer's synaptic operations. The link to
the host, the host's own work and traffic between cores are left out.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from eas_neuro.targets.loihi2.cores import Footprint
from eas_neuro.targets.loihi2.fit import Fit


@dataclass(frozen=True)
class Timing:
    """The estimated speed and power of a board.

    Energies and values are per window, and leave out the host's energy. `windows_per_s` is the most
    that the chips can take. `rate_hz` is the run's own rate, or that limit if it is lower.
    `total_mj` is `dynamic_mj` and the static power spent at that rate.
    """

    latency_ms: float
    windows_per_s: float
    static_w: float
    dynamic_mj: float
    total_mj: float
    values_in: int
    values_out: int
    rate_hz: float
    step_us: float
    busiest: str
    chips: int


def timing(fit: Fit, operations: Mapping[str, float], dynamic_mj: float, every_ms: float) -> Timing:
    """Estimate a board's speed and power from a network's measured activity.

    Args:
        fit: The cores that each population takes.
        operations: Each layer's synaptic operations per window.
        dynamic_mj: The chip's dynamic energy per window.
        every_ms: The time from one window to the next.
    """
    graph = fit.graph

    def work(row: Footprint) -> float:
        synaptic = operations.get(row.population.name, 0) / graph.steps / row.cores
        return synaptic + math.prod(row.tile)

    busiest = max(fit.populations, key=work)
    step_ms = work(busiest) * fit.chip.ns_per_operation / 1e6
    every_ms, static_w = max(every_ms, step_ms * graph.period), fit.chips * fit.chip.static_w
    return Timing(
        latency_ms=step_ms * graph.latency,
        windows_per_s=1000 / (step_ms * graph.period),
        static_w=static_w,
        dynamic_mj=dynamic_mj,
        total_mj=dynamic_mj + static_w * every_ms,
        values_in=graph.values_in,
        values_out=graph.values_out,
        rate_hz=1000 / every_ms,
        step_us=1000 * step_ms,
        busiest=busiest.population.name,
        chips=fit.chips,
    )

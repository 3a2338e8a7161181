"""How windows follow each other on the chip, with no state passing from one to the next.

LIFReset clears a population at a power of two of steps, which is all that a hard reset needs. A
soft reset is a synapse, so a spike on a window's last step would reach into the next window. Such a
network needs that step idle and silent. A blanking current silences the first idle step, if there
is one and the current fits the neuron's input. Otherwise, an empty window follows each window.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.graph import Graph, Layer, SoftLIF
from eas_neuro.targets.loihi2 import formats

# The remainder in v can hide this much of a membrane's excess over its threshold.
_LEAST_BLANK = (rule.POTENTIAL_MAX + 1) >> rule.DECAY_BITS + rule.INPUT_SHIFT


@dataclass(frozen=True)
class WindowSchedule:
    """The timing of windows on the chip: a new one starts every `period` steps.

    `silent` names the ops that must not fire on idle steps. `blanks` has the blanking current of
    each soft-reset layer, for each channel.
    """

    steps: int
    reset_interval: int
    period: int
    silent: set[str]
    blanks: dict[str, NDArray]


def schedule(graph: Graph, layers: Sequence[Layer]) -> WindowSchedule:
    """Choose the shortest period at which no state passes from one window to the next."""
    steps, interval = graph.steps, formats.reset_interval(graph.steps)
    soft = {layer.name: layer.neurons for layer in layers if isinstance(layer.neurons, SoftLIF)}
    silent = silent_when_idle(graph, layers)
    blanks = {
        layer.name: _blank(soft[layer.name], layer.bounds(graph.reads(layer))[0], steps)
        for layer in layers
        if layer.name in soft
    }
    # A synaptic current outlasts its input, and would fire its neurons after the blanking.
    lingers = any(layer.current_based for layer in layers if layer.name in silent)
    if not lingers and all(
        steps < interval and (blank + soft[name].reset).max() <= formats.SYNAPSE_MAX
        for name, blank in blanks.items()
    ):
        return WindowSchedule(steps, interval, interval, silent, blanks)
    return WindowSchedule(steps, interval, 2 * interval, silent, {})


def silent_when_idle(graph: Graph, layers: Sequence[Layer]) -> set[str]:
    """The soft-reset layers among those on the chip, and every op that feeds one."""
    soft = (layer.name for layer in layers if isinstance(layer.neurons, SoftLIF))
    return {node.name for node in graph.between((), soft)}


def _blank(neurons: SoftLIF, current: NDArray, steps: int) -> NDArray:
    """Find the current that brings any membrane under its threshold, with the help of its reset."""
    highest = rule.membrane_bound((current + neurons.bias).clip(min=0), 0, neurons.decay, steps)
    excess = (highest * neurons.decay / rule.DECAY_ONE - neurons.threshold) / 2**rule.INPUT_SHIFT
    return formats.round_up(np.maximum(excess - neurons.reset, _LEAST_BLANK))

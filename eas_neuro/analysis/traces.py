"""One window's spikes and membrane potentials."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import INPUT_SHIFT
from eas_neuro.backends.cpu import Program
from eas_neuro.graph.neurons import potential_name


@dataclass(frozen=True, eq=False)
class Trace:
    """A layer's `spikes` and its `potential` before any reset, as [steps, rows, columns, channels].

    The potential has the units of each channel's `threshold`: a bundle's are the chip's integers.
    A sampler has neither. `firing_map` is each pixel's firing rate over all windows.
    """

    firing_map: NDArray
    spikes: NDArray
    potential: NDArray | None
    threshold: NDArray | None


def trace_layers(graph: op.Graph, bins: NDArray, maps: Mapping[str, NDArray]) -> dict[str, Trace]:
    """Run an integer or a float graph on one window, for the layers that have firing `maps`."""
    thresholds = {name: _thresholds(graph, name) for name in maps}
    wanted = [*maps, *(potential_name(name) for name, x in thresholds.items() if x is not None)]
    if any(edge.format == "float" for edge in graph.edges.values()):
        from eas_neuro.graph.interpreter import Interpreter

        values = Interpreter(graph, wanted)({graph.input.name: bins})
    else:
        values = Program(graph, (), wanted)({graph.input.name: bins})
    return {
        name: Trace(maps[name], values[name].astype(np.uint8), values.get(potential_name(name)), x)
        for name, x in thresholds.items()
    }


def _thresholds(graph: op.Graph, name: str) -> NDArray | None:
    channels = graph.edges[name].channels
    match graph[name]:
        case op.LIF(threshold=threshold):
            return np.full(channels, threshold)
        case op.Layer(neurons=op.HardLIF(threshold=whole)):
            return np.full(channels, whole << INPUT_SHIFT)
        case op.Layer(neurons=op.SoftLIF(threshold=each)):
            return each
    return None

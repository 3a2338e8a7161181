"""Calibration: measuring on real data which of a layer's inputs fire, and which fire together."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro.compiler.connecting import connections, reads_spikes
from eas_neuro.events import InputSpec, Recording, Split
from eas_neuro.graph import Connection, Graph

PATCHES_A_WINDOW = 1024


def spread_bins(data: Recording | Split, settings: InputSpec, count: int) -> Iterator[NDArray]:
    """Give the bins of up to `count` windows, evenly spread over the data."""
    stride = -(-data.frame_count(settings) // count)
    if isinstance(data, Split):
        frames = (data.frame(index, settings) for index in range(0, len(data), stride))
        return (frame.bins() for frame in frames)
    return (frame.bins() for frame in islice(data.frames(settings), stride - 1, None, stride))


def input_moments(graph: Graph, windows: Iterable[NDArray]) -> dict[str, NDArray]:
    """For each layer on the chip, sum x x' over a sample of the patches x that it reads."""
    from eas_neuro.graph.interpreter import Interpreter  # ONNX is slow to import.

    layers = {n.name: list(connections(graph, n)) for n in graph.nodes if reads_spikes(graph, n)}
    # Each group reads its own inputs, so a grouped layer is rounded without data.
    layers = {name: x for name, x in layers.items() if all(conv.groups == 1 for _, conv in x)}
    if not layers:
        return {}
    network = Interpreter(graph, {source for reads in layers.values() for source, _ in reads})
    rng = np.random.default_rng(0)
    moments: dict[str, NDArray] = {}
    for window in windows:
        values = network({graph.input.name: window})
        for name, reads in layers.items():
            places = graph.edges[name].shape[:3]
            chosen = np.unravel_index(rng.permutation(np.prod(places))[:PATCHES_A_WINDOW], places)
            patches = np.hstack(
                [_patches(values[x] / graph.edges[x].unit, conv, *chosen) for x, conv in reads]
            )
            moments[name] = moments.get(name, 0) + patches.T @ patches
    return moments


def _patches(x: NDArray, conv: Connection, *places: NDArray) -> NDArray:
    """Gather the inputs of the neurons at these steps, rows and columns, a row for each."""
    (steps, rows, columns), (down, across) = places, conv.padding
    padded = np.pad(x, ((0, 0), (down, down), (across, across), (0, 0)))
    view = sliding_window_view(padded, conv.geometry.kernel, axis=(1, 2))  # type: ignore[call-overload]
    patches = view[steps % len(x), rows * conv.stride[0], columns * conv.stride[1]]
    return patches.transpose(0, 2, 3, 1).reshape(len(steps), -1)

"""What real data adds to rounding: which of a layer's inputs fire, and which fire together."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro.events import Recording, Split
from eas_neuro.frontends.eas_snn.architecture import layers
from eas_neuro.settings import Settings

PATCHES_A_WINDOW = 1024


def spread_bins(data: Recording | Split, settings: Settings, count: int) -> Iterator[NDArray]:
    """The bins of up to `count` windows, evenly spread over the data."""
    stride = -(-data.frame_count(settings) // count)
    if isinstance(data, Split):
        frames = (data.frame(index, settings) for index in range(0, len(data), stride))
        return (frame.bins() for frame in frames)
    return (frame.bins() for frame in islice(data.frames(settings), stride - 1, None, stride))


def input_moments(
    settings: Settings, traces: Iterable[Mapping[str, NDArray]]
) -> dict[str, NDArray]:
    """The sum of x x' over a sample of the patches that each layer on the chip reads."""
    spiking = {layer.name: layer for layer in layers(settings) if layer.spiking}
    readers = [x for x in spiking.values() if x.kind == "conv" and x.sources[0] in spiking]
    rng = np.random.default_rng(0)
    moments: dict[str, NDArray] = {}
    for trace in traces:
        for layer in readers:
            patches = _patches(trace[layer.sources[0]], layer.kernel, layer.stride, rng)
            moments[layer.name] = moments.get(layer.name, 0) + patches.T @ patches
    return moments


def _patches(x: NDArray, size: int, stride: int, rng: np.random.Generator) -> NDArray:
    margin = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), margin, margin, (0, 0)))
    view = sliding_window_view(padded, (size, size), axis=(1, 2))  # type: ignore[call-overload]
    view = view[:, ::stride, ::stride]
    places = view.shape[:3]
    chosen = rng.permutation(np.prod(places))[:PATCHES_A_WINDOW]
    patches = view[np.unravel_index(chosen, places)].transpose(0, 2, 3, 1)
    return patches.reshape(len(chosen), -1).astype(np.float32)

"""Changes that would make a model fit a board. Each one named has been tried."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eas_neuro.arithmetic import MIN_WEIGHT_BITS
from eas_neuro.graph import Graph, SpikingConv
from eas_neuro.settings import Settings
from eas_neuro.targets.loihi2.fit import fit

_SIDE_STEP = 32
_WIDTH_STEPS = 64

Build = Callable[[Settings, Callable[[str], int]], Graph]


def remedies(graph: Graph, settings: Settings, board_name: str, build: Build) -> dict[str, Any]:
    """The largest `input_size`, `width` and `bits` that would each be enough alone, where any is.

    `build` makes a graph of the right shapes from settings, and from each layer's bits by name.
    """
    bits = {node.name: node.bits for node in graph.nodes if isinstance(node, SpikingConv)}
    longer = max(settings.input_size)
    candidates: Mapping[str, Sequence[Any]] = {
        "input_size": [
            tuple(_nearest_side(side * target / longer) for side in settings.input_size)
            for target in range(longer - _SIDE_STEP, 0, -_SIDE_STEP)
        ],
        "width": [n / _WIDTH_STEPS for n in range(round(settings.width * _WIDTH_STEPS) - 1, 0, -1)],
        "bits": range(max(bits.values()) - 1, MIN_WEIGHT_BITS - 1, -1),
    }

    def fits(name: str, value: Any) -> bool:
        if name == "bits":
            changed = build(settings, lambda layer: min(value, bits[layer]))
        else:
            changed = build(settings.model_copy(update={name: value}), bits.__getitem__)
        return fit(changed, board_name).fits

    found = {}
    for name, values in candidates.items():
        index = bisect_left(values, True, key=lambda value: fits(name, value))
        if index < len(values):
            found[name] = values[index]
    return found


def _nearest_side(pixels: float) -> int:
    return max(round(pixels / _SIDE_STEP), 1) * _SIDE_STEP

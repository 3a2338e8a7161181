"""What each layer does in one window: operations, neuron updates, spikes and memory traffic.

Counts are arrays of [layers, quantities]. Memory traffic assumes that no operand is reused, on
either side of the comparison.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.energy.activity import Activity
from eas_neuro.graph import Cost

QUANTITIES = ("ac", "mac", "updates", "spikes", "bytes")
AC, MAC, UPDATES, SPIKES, BYTES = range(len(QUANTITIES))

# A MAC reads an 8-bit weight and an 8-bit input. Its sum stays in a register.
MAC_BYTES = 2
# An output that is not a spike is written once.
OUTPUT_BYTES = 1
# Spikes reach their targets in no order, so an AC reads and writes a 16-bit sum beside its weight.
AC_SUM_BYTES = 2 * 2
# An update reads that sum, and reads and writes a 24-bit membrane.
UPDATE_BYTES = 2 + 2 * 3
# A spike's 32-bit address is written to a queue, and read from it.
SPIKE_BYTES = 2 * 4


def with_memory(
    *,
    ac: ArrayLike = 0,
    mac: ArrayLike = 0,
    updates: ArrayLike = 0,
    spikes: ArrayLike = 0,
    outputs: ArrayLike = 0,
    weight_bits: ArrayLike = WEIGHT_BITS,
) -> NDArray:
    """Each layer's counts, with the memory traffic that follows from them.

    `outputs` are the results that are written to memory, because no neuron takes them.
    """
    counts = np.zeros((np.broadcast(ac, mac, updates, spikes).size, len(QUANTITIES)))
    counts[:, AC], counts[:, MAC], counts[:, UPDATES], counts[:, SPIKES] = ac, mac, updates, spikes
    counts[:, BYTES] = (
        counts[:, AC] * (np.divide(weight_bits, 8) + AC_SUM_BYTES)
        + counts[:, MAC:BYTES] @ (MAC_BYTES, UPDATE_BYTES, SPIKE_BYTES)
        + np.multiply(outputs, OUTPUT_BYTES)
    )
    return counts


def fixed_counts(layers: Sequence[Cost]) -> NDArray:
    """The work that is done even if no neuron fires."""
    integrating = {layer.node for layer in layers if layer.shape and layer.updates}

    def written(layer: Cost) -> int:
        if not layer.shape or layer.node in integrating:
            return 0
        return (layer.fan_out.steps if layer.fan_out else layer.passes) * layer.shape.outputs

    return with_memory(
        mac=[x.passes * x.shape.synapses if x.shape else 0 for x in layers],
        updates=[x.updates for x in layers],
        outputs=[written(x) for x in layers],
    )


def driven_counts(layers: Sequence[Cost], activity: Activity) -> NDArray:
    """The work that one window's spikes add."""
    return with_memory(
        ac=[activity.traffic[x.fan_out].additions if x.fan_out else 0 for x in layers],
        spikes=[activity.spikes[x.fires] if x.fires else 0 for x in layers],
        weight_bits=[x.weight_bits for x in layers],
    )


def ann_counts(layers: Sequence[Cost]) -> NDArray:
    """The ANN baseline, as in the paper: one dense pass of the network, and no sampler."""
    shapes = [layer.shape if layer.stage != "sampler" else None for layer in layers]
    return with_memory(
        mac=[shape.synapses if shape else 0 for shape in shapes],
        outputs=[shape.outputs if shape else 0 for shape in shapes],
    )

"""What each layer does in one window: operations, neuron updates, spikes and memory traffic.

Counts are arrays of [layers, quantities]. Memory traffic assumes that no operand is reused, on
either side of the comparison.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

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


def fixed_counts(layers: Sequence[Cost]) -> NDArray:
    """The work that is done even if no neuron fires."""
    integrating = {layer.node for layer in layers if layer.shape and layer.updates}
    counts = np.zeros((len(layers), len(QUANTITIES)))
    for row, layer in zip(counts, layers, strict=True):
        row[UPDATES] = layer.updates
        if layer.shape:
            row[MAC] = layer.passes * layer.shape.synapses
        if layer.shape and layer.node not in integrating:
            steps = layer.fan_out.steps if layer.fan_out else layer.passes
            row[BYTES] = steps * layer.shape.outputs * OUTPUT_BYTES
    counts[:, BYTES] += counts[:, MAC] * MAC_BYTES + counts[:, UPDATES] * UPDATE_BYTES
    return counts


def driven_counts(layers: Sequence[Cost], activity: Activity) -> NDArray:
    """The work that one window's spikes add."""
    counts = np.zeros((len(layers), len(QUANTITIES)))
    counts[:, AC] = [activity.traffic[x.fan_out].additions if x.fan_out else 0 for x in layers]
    counts[:, SPIKES] = [activity.spikes[x.fires] if x.fires else 0 for x in layers]
    ac_bytes = np.array([layer.weight_bits / 8 + AC_SUM_BYTES for layer in layers])
    counts[:, BYTES] = counts[:, AC] * ac_bytes + counts[:, SPIKES] * SPIKE_BYTES
    return counts


def ann_counts(layers: Sequence[Cost]) -> NDArray:
    """The ANN baseline, as in the paper: one dense pass of the network, and no sampler."""
    counts = np.zeros((len(layers), len(QUANTITIES)))
    for row, layer in zip(counts, layers, strict=True):
        if layer.shape and layer.stage != "sampler":
            row[MAC] = layer.shape.synapses
            row[BYTES] = row[MAC] * MAC_BYTES + layer.shape.outputs * OUTPUT_BYTES
    return counts

"""What each layer does in one window: operations, neuron updates, spikes and memory traffic.

Counts are arrays of [layers, quantities]. Memory traffic assumes that no operand is reused, on
either side of the comparison.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eas_neuro.energy.activity import Activity
from eas_neuro.energy.workload import CountedLayer
from eas_neuro.graph import Graph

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


def fixed_counts(graph: Graph, layers: Sequence[CountedLayer]) -> NDArray:
    """The work that is done even if no neuron fires."""
    counts = np.zeros((len(layers), len(QUANTITIES)))
    for row, layer in zip(counts, layers, strict=True):
        if layer.convolution:
            row[MAC] = layer.passes * layer.convolution.synapses
        if layer.fires:
            row[UPDATES] = graph.edges[layer.fires].steps * graph.edges[layer.fires].size
        elif layer.convolution:
            steps = layer.reader.steps if layer.reader else layer.passes
            row[BYTES] = steps * layer.convolution.outputs * OUTPUT_BYTES
    counts[:, BYTES] += counts[:, MAC] * MAC_BYTES + counts[:, UPDATES] * UPDATE_BYTES
    return counts


def driven_counts(layers: Sequence[CountedLayer], activity: Activity) -> NDArray:
    """The work that one window's spikes add."""
    counts = np.zeros((len(layers), len(QUANTITIES)))
    counts[:, AC] = [activity.traffic[x.reader].additions if x.reader else 0 for x in layers]
    counts[:, SPIKES] = [activity.spikes[x.fires] if x.fires else 0 for x in layers]
    ac_bytes = np.array([layer.weight_bits / 8 + AC_SUM_BYTES for layer in layers])
    counts[:, BYTES] = counts[:, AC] * ac_bytes + counts[:, SPIKES] * SPIKE_BYTES
    return counts


def ann_counts(layers: Sequence[CountedLayer]) -> NDArray:
    """The same detector as an ANN: one dense pass, and no sampler, as in the paper."""
    counts = np.zeros((len(layers), len(QUANTITIES)))
    for row, layer in zip(counts, layers, strict=True):
        if layer.convolution and layer.stage != "sampler":
            row[MAC] = layer.convolution.synapses
            row[BYTES] = row[MAC] * MAC_BYTES + layer.convolution.outputs * OUTPUT_BYTES
    return counts

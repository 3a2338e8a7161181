"""Which nodes run on the chip, and why."""

from typing import Literal

from eas_neuro import graph as op

Place = Literal["host", "chip"]

_REAL_INPUT: tuple[Place, str] = ("host", "it reads real numbers, and stock synapses carry spikes")
_PLACES: dict[type[op.Node], tuple[Place, str]] = {
    op.Input: ("host", "events are binned there"),
    op.BinSum: _REAL_INPUT,
    op.Sampler: ("host", "no stock neuron has its gate or its real-valued readout"),
    op.RealConv: ("host", "it reads and writes real numbers"),
    op.Encoder: _REAL_INPUT,
    op.SpikingConv: ("chip", "stock Conv into LIFReset"),
    op.Add: ("chip", "the neurons that read it add its parts"),
    op.Concat: ("chip", "the neurons that read it add its parts"),
    op.MaxPool: ("chip", "stock Sparse into LIF"),
    op.Upsample: ("chip", "stock Sparse into LIF"),
    op.Count: ("host", "it counts the spikes that leave the chip"),
}


def placement(node: op.Node) -> tuple[Place, str]:
    """Where a node runs, and the reason in words."""
    return _PLACES[type(node)]

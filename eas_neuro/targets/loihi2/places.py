"""Which ops run on the chip, and why."""

from typing import Literal

from eas_neuro import graph as op

Place = Literal["host", "chip"]


def placement(graph: op.Graph, node: op.Node) -> tuple[Place, str]:
    """Where an op runs, and the reason in words."""
    match node:
        case op.Input():
            return "host", "events are binned there"
        case op.Sampler():
            return "host", "no built-in neuron has its gate or its real-valued readout"
        case op.Layer() if node.synapses:
            return "chip", "built-in Conv into LIFReset"
        case op.TimeSum() if graph.edges[node.name].spikes:
            return "host", "it counts the spikes that leave the chip"
        case op.Add() | op.Concat():
            return "chip", "the neurons that read it add its parts"
        case op.Pool() | op.Upsample():
            return "chip", "built-in Sparse into LIF"
    return "host", "it reads fixed-point activations"

"""Which ops run on the chip, and why. The host works before the chip and after it, not between."""

from typing import Literal

from eas_neuro import graph as op

Device = Literal["host", "chip"]
Phase = Literal["before", "chip", "after"]


def phases(graph: op.Graph) -> dict[str, Phase]:
    """Say for each value whether it is computed before the chip, on it, or after it."""
    found: dict[str, Phase] = {}
    layers = []
    for node in graph.nodes:
        earlier = {found[source] for source in node.sources}
        phase: Phase = "chip" if "chip" in earlier else "before"
        if "after" in earlier or (phase == "chip" and isinstance(node, _WHOLE_WINDOW)):
            phase = "after"
        elif isinstance(node, op.Layer) and node.synapses:
            phase = "chip"
            layers.append(node.name)
        found |= dict.fromkeys(node.values, phase)
    feeding = {node.name for node in graph.between((), layers)}
    unread = (name for name, phase in found.items() if phase == "chip" and name not in feeding)
    return found | dict.fromkeys(list(unread), "after")


_WHOLE_WINDOW = op.TimeSum, op.SpaceToDepth


def placement(graph: op.Graph, node: op.Node) -> tuple[Device, str]:
    """Where an op runs, and the reason in words."""
    match phases(graph)[node.name], node:
        case "chip", op.Layer():
            return "chip", "Lava's built-in synapses into LIFReset"
        case "chip", op.Add() | op.Concat():
            return "chip", "the neurons that read it add its parts"
        case "chip", _:
            return "chip", "Lava's built-in Sparse into LIF"
        case "after", op.TimeSum():
            return "host", "it takes the spike counts that leave the chip"
        case "after", op.Layer():
            return "host", "it waits for a whole window of the chip's spikes"
        case "after", _:
            return "host", "no layer on the chip reads it"
        case _, op.Input():
            return "host", "events are binned there"
        case _, op.Sampler():
            return "host", "no built-in neuron has its gate or its real-valued readout"
        case _, op.Layer():
            return "host", "the chip's neurons lack its fixed-point scaling and activation"
    return "host", "it prepares the input"

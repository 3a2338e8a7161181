"""lava-dl's netx files of LIF layers, as integer graphs that keep the file's integers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import DECAY_ONE
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.frontends.imported import HOST, SPIKING, describe_imported
from eas_neuro.frontends.network_file import NetworkFile, pair, read_network, reading, whole
from eas_neuro.graph.graph import infer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX
from eas_neuro.targets.loihi2 import formats

_SUPPORTED = (
    "A netx file may have input, conv, flatten and dense layers, of CUBA neurons with an iDecay "
    "of 4096, and no delays, groups or dilation."
)
# The only value of each entry with which the neuron is Lava's LIF, and its current has no memory.
_PLAIN_NEURON = {"iDecay": DECAY_ONE, "refDelay": 1} | dict.fromkeys(
    ("gradedSpike", "messageBits", "wgtExp", "weight_exp"), 0
)
_PLAIN_SYNAPSES = {"delay": 0, "dilation": 1, "groups": 1}

Entries = dict[str, Any]


def import_netx(path: Path, settings: Mapping[str, Any] | None = None) -> Bundle:
    file = read_network(path, settings)
    if not isinstance(group := file.tree.get("layer"), dict):
        raise UserError(f"{path} is an HDF5 file, but not a netx one: it has no layer group.")
    with reading(str(path)):
        layers = {str(number): group[str(number)] for number in range(len(group))}
        kinds = {name: str(np.ravel(layer["type"])[0]) for name, layer in layers.items()}
        for name, layer in layers.items():
            _check_supported(name, kinds[name], layer)
        steps, nodes = _input(file, layers["0"], kinds["0"])
    edges = infer(nodes[0], {}, steps)
    for name, layer in layers.items():
        if kinds[name] in ("conv", "dense"):
            with reading(f"Layer {name} ({kinds[name]})"):
                source = nodes[-1].name
                synapses = _synapses(name, kinds[name], layer, edges[source])
                neurons = _neurons(name, kinds[name], layer, len(synapses.weights))
                nodes.append(op.Layer(name, SPIKING, (source,), (synapses,), neurons))
                edges |= infer(nodes[-1], edges, steps)
                if whole(layer["shape"]).prod() != edges[name].size:
                    raise ValueError(f"its shape is not that of its {edges[name].size} neurons.")
    if len(nodes) == 1:
        raise UserError(f"{path} has no conv or dense layer.")
    last = nodes[-1].name
    graph = op.Graph(tuple(nodes), (last,), steps)
    host = op.Graph((op.Dequantize(last, HOST, (), edges[last]),), (last,), steps)
    return Bundle(
        graph, host, *describe_imported(graph, path.name, file.sha256, file.overrides, host=host)
    )


def _check_supported(name: str, kind: str, layer: Entries) -> None:
    if kind not in ("conv", "flatten", "dense") and (name, kind) != ("0", "input"):
        raise _refusal(name, kind, "that type is not supported")
    if "neuron" not in layer and kind in ("conv", "dense"):
        raise _refusal(name, kind, "it has no neurons")
    neuron = layer.get("neuron", {"type": "CUBA"})
    if (model := str(np.ravel(neuron["type"])[0])) not in ("CUBA", "LOIHI"):
        raise _refusal(name, kind, f"its neurons are {model}")
    # An input layer's neurons are left out, so only what they send matters.
    plain = {"gradedSpike": 0, "messageBits": 0} if kind == "input" else _PLAIN_NEURON
    for entries, expected in ((neuron, plain), (layer, _PLAIN_SYNAPSES)):
        for key, value in expected.items():
            found = np.ravel(entries.get(key, value))
            if (others := found[found != value]).size:
                raise _refusal(name, kind, f"its {key} is {others[0]}")


def _input(file: NetworkFile, first: Entries, kind: str) -> tuple[int, list[op.Node]]:
    """The number of steps, and the spikes or counts that the first synapses read."""
    attributes, simulation = file.attributes, file.tree.get("simulation", {})
    steps = attributes.get("reset_interval")
    if "tSample" in simulation:
        steps = round(float(simulation["tSample"] / simulation.get("Ts", 1)))
    graded = attributes.get("input_message_bits") and not (kind == "input" and "neuron" in first)
    peak = file.tree.get("host", {}).get("max_count", SPIKE_SUM_MAX) if graded else 1
    length, settings = file.settings(T=None if steps is None else int(steps), max_count=int(peak))
    if settings.max_count is None:
        raise UserError("A netx network reads spikes or counts, so max_count must be a number.")
    if kind == "input":
        shape = whole(first["shape"]).ravel().tolist()
    elif kind == "conv":
        if "input_size" not in file.given:
            raise file.missing("the size of its input", "input_size=HEIGHTxWIDTH")
        shape = [first["weight"].shape[1], *settings.input_size]
    else:
        dense = first if kind == "dense" else file.tree["layer"]["1"]
        shape = [dense["weight"].size // int(whole(dense["shape"]).prod())]
    if len(shape) == 1:
        edge = op.TensorType(length, 1, 1, shape[0], axes="TC")
    else:
        channels, height, width = [1] * (3 - len(shape)) + shape
        edge = op.TensorType(length, height, width, channels)
    name = "0" if kind == "input" else "input"
    return length, [op.Input(name, SPIKING, (), edge.counting(settings.max_count))]


def _synapses(name: str, kind: str, layer: Entries, x: op.TensorType) -> op.Synapses:
    weights = whole(layer["weight"])
    for exponent in range(formats.EXPONENT_MAX + 1):
        mantissas = (weights >> exponent).astype(np.int8)
        if (mantissas.astype(np.int64) << exponent == weights).all():
            break
    else:
        span = f"{weights.min()} to {weights.max()}"
        raise _refusal(name, kind, f"its weights, from {span}, need more than 8 bits")
    layout: dict[str, Any] = {"dense": True}
    if kind == "conv":
        layout = {"stride": pair(layer["stride"]), "padding": pair(layer["padding"])}
        mantissas = mantissas.reshape(mantissas.shape[:4])
    else:
        mantissas = mantissas.reshape(-1, x.channels, x.height, x.width)
    synapses = op.Synapses(np.ascontiguousarray(mantissas.transpose(0, 2, 3, 1)), **layout)
    return replace(synapses, exponent=exponent)


def _neurons(name: str, kind: str, layer: Entries, channels: int) -> op.HardLIF | op.Accumulator:
    neuron = layer["neuron"]
    decay, threshold = DECAY_ONE - whole(neuron["vDecay"]).item(), whole(neuron["vThMant"]).item()
    # As in Lava's Conv, a bias for each neuron has its channels last.
    biases: NDArray = whole(layer.get("bias", np.zeros(channels))).reshape(-1, channels)
    if (biases != biases[0]).any():
        raise _refusal(name, kind, "its bias differs between the neurons of a channel")
    bias = biases[0].astype(np.int32)
    if threshold >= formats.VTH_MAX:
        return op.Accumulator(decay, bias)
    return op.HardLIF(decay, bias, threshold)


def _refusal(name: str, kind: str, reason: str) -> op.GraphError:
    return op.GraphError(f"Layer {name} ({kind}) cannot be converted: {reason}. {_SUPPORTED}")

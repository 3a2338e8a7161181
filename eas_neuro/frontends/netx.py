"""Imports lava-dl's netx files as bundles that keep the file's own integers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import DECAY_ONE, FRACTION_BITS, ONE
from eas_neuro.backends import open_backend
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.file_kinds import NETX_FILE
from eas_neuro.frontends.imported import HOST, SPIKING, describe_imported
from eas_neuro.frontends.network_file import NetworkFile, pair, read_network, reading, whole
from eas_neuro.graph.graph import infer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX
from eas_neuro.targets.loihi2 import formats

_SUPPORTED = (
    "A netx file may have input, conv, flatten and dense layers, of CUBA neurons, with no delays "
    "or dilation. Its last dense layer may have no neurons."
)
# The only value of each entry with which the neuron is Lava's LIF.
_BINARY_SPIKES = {"gradedSpike": 0, "messageBits": 0}
_PLAIN_NEURON = _BINARY_SPIKES | {"refDelay": 1, "wgtExp": 0, "weight_exp": 0}
_PLAIN_SYNAPSES = {"delay": 0, "dilation": 1}
# lava-dl's weight for an input layer that has none, which stands for 1.0.
_INPUT_WEIGHT = 64
_INPUTS = {
    "You give what the input layer reads, as in training": "input=currents",
    "You give the spikes that its neurons fire": "input=spikes",
}

Entries = dict[str, Any]


def import_netx(path: Path, settings: Mapping[str, Any] | None = None) -> Bundle:
    """Read a netx file as a bundle, and check it against the file's test vectors if it has any.

    Args:
        path: The file.
        settings: Those of any imported network, and `input`. That is "currents" or "spikes", for
            a file whose input layer has neurons.

    Raises:
        UserError: The file cannot be read, or leaves out something that no setting gives.
        GraphError: A layer cannot be converted.
    """
    file = read_network(path, NETX_FILE, settings, ["input"])
    with reading(str(path)):
        group = file.tree["layer"]
        layers = {str(number): group[str(number)] for number in range(len(group))}
        for name, layer in layers.items():
            _check_supported(name, layer, is_last=layer is layers[str(len(layers) - 1)])
        file = _with_stated_settings(file, layers["0"])
        takes_currents = _takes_currents(file, layers["0"])
        nodes: list[op.Node] = [start := _input(file, layers["0"], takes_currents)]
    steps = start.edge.steps
    edges = infer(start, {}, steps)
    for name, layer in layers.items():
        kind, source = _kind(layer), nodes[-1].name
        with reading(f"Layer {name} ({kind})"):
            if kind in ("conv", "dense"):
                connection: op.Synapses | op.QuantizedConv = _synapses(name, layer, edges[source])
            elif kind == "input" and takes_currents:
                connection = _input_scaling(layer, start.edge)
                # SLAYER adds this bias to the current, so it is the connection's.
                layer = {key: value for key, value in layer.items() if key != "bias"}
            else:
                continue
            neurons = _neurons(name, layer, len(connection.weights))
            nodes.append(op.Layer(name, SPIKING, (source,), (connection,), neurons))
            edges |= infer(nodes[-1], edges, steps)
            if whole(layer["shape"]).prod() != edges[name].size:
                raise ValueError(f"its shape is not that of its {edges[name].size} neurons.")
    if not any(isinstance(node, op.Layer) and node.synapses for node in nodes):
        raise UserError(f"{path} has no conv or dense layer.")
    last = nodes[-1].name
    graph = op.Graph(tuple(nodes), (last,), steps)
    if "spikes" in file.tree.get("test", ()):
        with reading(f"The test group of {path}"):
            _check_test_vectors(file, graph)
    host = op.Graph((op.Dequantize(last, HOST, (), edges[last]),), (last,), steps)
    return Bundle(
        graph, host, *describe_imported(graph, path.name, file.sha256, file.overrides, host=host)
    )


def _kind(entries: Entries) -> str:
    return str(np.ravel(entries["type"])[0])


def _check_supported(name: str, layer: Entries, is_last: bool) -> None:
    kind = _kind(layer)
    if kind == "dense_rec":
        raise _refusal(name, layer, "it is recurrent")
    if kind not in ("conv", "flatten", "dense") and (name, kind) != ("0", "input"):
        raise _refusal(name, layer, "that type is not supported")
    if "neuron" not in layer and (kind == "conv" or (kind == "dense" and not is_last)):
        raise _refusal(name, layer, "it has no neurons")
    neuron = layer.get("neuron", {"type": "CUBA"})
    if _kind(neuron) not in ("CUBA", "LOIHI"):
        raise _refusal(name, layer, f"its neurons are {_kind(neuron)}")
    _check_plain(name, layer, neuron, _BINARY_SPIKES)
    _check_plain(name, layer, layer, _PLAIN_SYNAPSES)


def _check_plain(name: str, layer: Entries, entries: Entries, expected: Mapping[str, int]) -> None:
    for key, value in expected.items():
        found = np.ravel(entries.get(key, value))
        if (others := found[found != value]).size:
            raise _refusal(name, layer, f"its {key} is {others[0]}")


def _has_input_neurons(first: Entries) -> bool:
    return _kind(first) == "input" and "neuron" in first


def _with_stated_settings(file: NetworkFile, first: Entries) -> NetworkFile:
    """Add what the file says of its steps, and of the greatest count in its input."""
    attributes, simulation = file.attributes, file.tree.get("simulation", {})
    steps = attributes.get("reset_interval")
    if "tSample" in simulation:
        steps = round(float(simulation["tSample"] / simulation.get("Ts", 1)))
    graded = attributes.get("input_message_bits") and not _has_input_neurons(first)
    peak = file.tree.get("host", {}).get("max_count", SPIKE_SUM_MAX) if graded else 1
    return file.stating(T=None if steps is None else int(steps), max_count=int(peak))


def _takes_currents(file: NetworkFile, first: Entries) -> bool:
    """Whether the user's input drives the neurons of the file's input layer."""
    chosen = file.choice("input", ("currents", "spikes"))
    if _has_input_neurons(first) and not chosen:
        problem = "has an input layer with neurons, and does not state which input you will give."
        raise file.choose(f"{file.path} {problem}", _INPUTS)
    if chosen == "currents" and not _has_input_neurons(first):
        raise UserError(f"{file.path} has no input neurons to take currents. It reads spikes.")
    return chosen == "currents"


def _input(file: NetworkFile, first: Entries, takes_currents: bool) -> op.Input:
    steps, spec = file.settings()
    if (kind := _kind(first)) == "input":
        shape = whole(first["shape"]).ravel().tolist()
    elif kind == "conv":
        if "input_size" not in file.given:
            raise file.missing("the size of its input", "input_size=HEIGHTxWIDTH")
        shape = [first["weight"].shape[1] * whole(first.get("groups", 1)).item(), *spec.input_size]
    else:
        dense = first if kind == "dense" else file.tree["layer"]["1"]
        shape = [dense["weight"].size // int(whole(dense["shape"]).prod())]
    if len(shape) == 1:
        edge = op.TensorType(steps, 1, 1, shape[0], axes="TC")
    else:
        channels, height, width = [1] * (3 - len(shape)) + shape
        edge = op.TensorType(steps, height, width, channels)
    if takes_currents:
        if "max_count" in file.given and spec.max_count:
            raise UserError("Currents are real numbers, so input=currents takes no max_count.")
        return op.Input("input", SPIKING, (), edge.fixed())
    if spec.max_count is None:
        raise UserError("A netx network reads spikes or counts, so max_count must be a number.")
    return op.Input("0" if kind == "input" else "input", SPIKING, (), edge.counting(spec.max_count))


def _input_scaling(layer: Entries, x: op.TensorType) -> op.QuantizedConv:
    """An input layer's weight * x + bias, rounded to the whole current that Lava's neuron takes."""
    weight, bias = whole(layer.get("weight", _INPUT_WEIGHT)), whole(layer.get("bias", 0))
    gain, offset = (
        np.full(x.channels, value.item(), np.int32)
        for value in (abs(weight), bias * ONE + ONE // 2)
    )
    signs = np.full((x.channels, 1, 1, 1), np.sign(weight.item()), np.int8)
    return op.QuantizedConv(signs, gain=gain, bias=offset, shift=FRACTION_BITS, groups=x.channels)


def _synapses(name: str, layer: Entries, x: op.TensorType) -> op.Synapses:
    weights = whole(layer["weight"])
    for exponent in range(formats.EXPONENT_MAX + 1):
        mantissas = (weights >> exponent).astype(np.int8)
        if (mantissas.astype(np.int64) << exponent == weights).all():
            break
    else:
        span = f"{weights.min()} to {weights.max()}"
        raise _refusal(name, layer, f"its weights, from {span}, need more than 8 bits")
    layout: dict[str, Any] = {"dense": True}
    if _kind(layer) == "conv":
        layout = {"stride": pair(layer["stride"]), "padding": pair(layer["padding"])}
        layout["groups"] = whole(layer.get("groups", 1)).item()
        mantissas = mantissas.reshape(mantissas.shape[:4])
    else:
        mantissas = mantissas.reshape(-1, x.channels, x.height, x.width)
    synapses = op.Synapses(np.ascontiguousarray(mantissas.transpose(0, 2, 3, 1)), **layout)
    return replace(synapses, exponent=exponent)


def _neurons(name: str, layer: Entries, channels: int) -> op.HardLIF | op.Accumulator:
    # As in Lava's Conv, a bias for each neuron has its channels last.
    biases: NDArray = whole(layer.get("bias", np.zeros(channels))).reshape(-1, channels)
    if (biases != biases[0]).any():
        raise _refusal(name, layer, "its bias differs between the neurons of a channel")
    bias = biases[0].astype(np.int32)
    if "neuron" not in layer:
        if bias.any():
            raise _refusal(name, layer, "it has a bias, and no neurons")
        # lava-dl gives it neurons whose potential is the running sum of their input.
        return op.Accumulator(DECAY_ONE, bias)
    _check_plain(name, layer, layer["neuron"], _PLAIN_NEURON)

    def shared(key: str) -> int:
        first, *others = np.unique(whole(layer["neuron"][key])).tolist()
        if others:
            raise _refusal(name, layer, f"its {key} differs between neurons")
        return first

    if not shared("iDecay"):
        raise _refusal(name, layer, "its iDecay is 0, so its current never decays")
    decay, current_decay = DECAY_ONE - shared("vDecay"), DECAY_ONE - shared("iDecay")
    if shared("vThMant") >= formats.VTH_MAX:
        return op.Accumulator(decay, bias, current_decay=current_decay)
    return op.HardLIF(decay, bias, shared("vThMant"), current_decay=current_decay)


def _check_test_vectors(file: NetworkFile, graph: op.Graph) -> None:
    """Run the file's test input, which its first synapses read, for the steps that it has."""
    windows, expected = file.tree["test"]["input"], file.tree["test"]["spikes"]
    layers = [x for x in graph.nodes if isinstance(x, op.Layer) and x.synapses]
    (source,), steps = layers[0].sources, windows.shape[1]
    edge = replace(graph.edges[source], steps=steps).counting(max(int(windows.max()), 1))
    last = [layer.name for layer in layers if layer.fires][-1]
    tested = op.Graph((op.Input(source, SPIKING, (), edge), *layers), (layers[-1].name,), steps)
    with open_backend("cpu", tested, [last]) as backend:
        results = backend.run(windows.reshape(-1, *tested.input.shape).astype(np.float32))
        found = np.stack([result[last] for result in results]).transpose(0, 1, 4, 2, 3)
    if wrong := np.count_nonzero(found.reshape(expected.shape) != expected):
        raise UserError(
            f"{file.path} fails its own test vectors: {wrong:,} of layer {last}'s outputs differ "
            "from test/spikes. It was damaged or changed after it was written. Export it again, "
            "or delete its test group if you changed it on purpose."
        )


def _refusal(name: str, layer: Entries, reason: str) -> op.GraphError:
    return op.GraphError(
        f"Layer {name} ({_kind(layer)}) cannot be converted: {reason}. {_SUPPORTED}"
    )

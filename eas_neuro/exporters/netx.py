"""A chain of hard-reset layers as a file for lava-dl's `netx.hdf5.Network`."""

import io
import logging
from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import DECAY_ONE
from eas_neuro.backends import open_backend
from eas_neuro.bundle import Bundle
from eas_neuro.exporters.spiking_part import SpikingPart, spiking_part
from eas_neuro.graph.geometry import merge_groups
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.restating import has_odd_weights, restated

log = logging.getLogger(__name__)

# The mean count of an input in each test window. None of a user's data goes into the file.
_TEST_RATES = (0.05, 0.3, 1.5)
# netx clips a dense layer's weights to these.
_WEIGHT_MIN, _WEIGHT_MAX = -256, 254


def netx_file(bundle: Bundle, head: str | None = None) -> bytes:
    """Write a bundle's spiking layers as a netx file, with test vectors.

    Args:
        bundle: The compiled network.
        head: The name of the ONNX file that holds the host head, if there is one.

    Returns:
        The file's contents.

    Raises:
        GraphError: netx cannot hold one of the layers.
    """
    bundle = replace(bundle, graph=restated(bundle.graph))
    graph, part = bundle.graph, spiking_part(bundle, "netx", _objection)
    for node in part.nodes:
        if has_odd_weights(graph, node):
            raise op.GraphError(f"netx cannot hold {node.name}: it has {formats.ODD_WEIGHTS}.")
    layers = list(_layers(part))
    numbers = {name: number for number, (name, _) in enumerate(layers)}
    contents = {
        "layer": {str(number): entries for number, (_, entries) in enumerate(layers)},
        "simulation": {"Ts": 1, "tSample": graph.steps},
        "host": part.host_entries(head) | {"taps": np.array([numbers[x] for x in part.taps])},
        "test": _test_vectors(part),
    }
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        _write(file, contents)
        file.attrs["reset_interval"] = formats.reset_interval(graph.steps)
        # The first layer's input arrives one step late.
        file.attrs["reset_offset"] = 1
        file.attrs["input_message_bits"] = formats.MESSAGE_BITS * (graph.input.edge.peak > 1)
    return image.getvalue()


def _objection(graph: op.Graph, node: op.Node) -> str | None:
    """Say why netx cannot hold an op, if it cannot."""

    def synaptic(reader: op.Node) -> bool:
        return node.sources[0] in reader.sources and not isinstance(reader, op.TimeSum)

    if len(node.sources) > 1 or sum(map(synaptic, graph.nodes)) > 1:
        return "is on a branch"
    (x,) = graph.reads(node)
    if isinstance(node, op.Pool):
        rows, columns = kernel = node.geometry.kernel
        if node.geometry != op.Geometry(kernel, kernel) or x.height % rows or x.width % columns:
            return "pools patches that do not tile its input"
    if isinstance(node, op.Layer):
        assert isinstance(node.neurons, op.HardLIF | op.Accumulator)
        if node.neurons.current_bias is not None:
            return "adds a bias to its synaptic current, where lava-dl adds one to the potential"
        weights = _weights(node.synapses[0])
        if weights.min() < _WEIGHT_MIN or weights.max() > _WEIGHT_MAX:
            return f"has weights outside {_WEIGHT_MIN} to {_WEIGHT_MAX}"
        synapses, low = node.synapses[0], -int(weights.min())
        if synapses.dense or "H" not in x.axes:
            # netx scales such weights to reach -256, which Lava clips, or fails if all are zero.
            if weights.max() <= 0 and not low & low - 1:
                return f"has dense weights from {-low} to {weights.max()}, which lava-dl misreads"
        elif _widest(graph, node) > formats.CONV_SIZE_MAX:
            return f"has a kernel, stride or padding over {formats.CONV_SIZE_MAX}, with its pooling"
        if np.abs(node.neurons.bias).max() > formats.BIAS_MANTISSA_MAX:
            return f"has a bias over {formats.BIAS_MANTISSA_MAX}"
        if node.bounds([x]).max() > formats.INPUT_MAX:
            return "has an input that can add up to over 16 bits"
    return None


def _widest(graph: op.Graph, layer: op.Layer) -> int:
    """The greatest of a convolution's sizes, once the pooling before it is folded in."""
    sizes, source = np.array(astuple(layer.synapses[0].geometry)), graph[layer.sources[0]]
    while isinstance(source, op.Pool):
        sizes, source = sizes * source.geometry.kernel, graph[source.sources[0]]
    return int(sizes.max())


def _layers(part: SpikingPart) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Give each entry of the file's `layer` group, with the name of the value that it computes."""
    graph = part.bundle.graph
    x, pooled = graph.edges[part.start], np.ones(2, int)
    flat = "H" not in x.axes
    yield part.start, {"type": "input", "shape": _shape(x)[: 1 if flat else 3]}
    for node in part.nodes:
        if isinstance(node, op.Pool):
            pooled *= node.geometry.kernel
            continue
        assert isinstance(node, op.Layer)
        synapses, y = _unpooled(node.synapses[0], pooled), graph.edges[node.name]
        groups = 1 if synapses.dense or flat else formats.conv_groups(synapses.groups)
        merged = merge_groups(synapses.weights, synapses.groups, groups)
        weights = _weights(replace(synapses, weights=merged, groups=groups))
        if synapses.dense or flat:
            if not flat:
                yield None, {"type": "flatten", "shape": np.array([1, 1, weights[0].size])}
            entries = {"type": "dense", "inFeatures": weights[0].size, "outFeatures": y.channels}
            weights, flat = weights.reshape(y.channels, -1), True
        else:
            entries = {"type": "conv", "inChannels": x.channels, "outChannels": y.channels}
            entries |= {"kernelSize": weights.shape[2:], "dilation": (1, 1), "groups": groups}
            entries |= {"stride": synapses.stride, "padding": synapses.padding}
        yield node.name, entries | {"shape": _shape(y), "weight": weights} | _neurons(node)
        x, pooled = y, np.ones(2, int)


def _unpooled(synapses: op.Synapses, pooled: NDArray) -> op.Synapses:
    """Fold the pooling before a layer into its weights, since netx has no pooling."""
    weights = synapses.weights.repeat(pooled[0], 1).repeat(pooled[1], 2)
    stride, padding = (tuple(pooled * pair) for pair in (synapses.stride, synapses.padding))
    return replace(synapses, weights=weights, stride=stride, padding=padding)


def _weights(synapses: op.Synapses) -> NDArray:
    return synapses.weights.astype(np.int32).transpose(0, 3, 1, 2) << synapses.exponent


def _neurons(layer: op.Layer) -> dict[str, Any]:
    neurons = layer.neurons
    assert isinstance(neurons, op.HardLIF | op.Accumulator)
    threshold = neurons.threshold if isinstance(neurons, op.HardLIF) else formats.VTH_MAX
    decays = {"iDecay": DECAY_ONE - neurons.current_decay, "vDecay": DECAY_ONE - neurons.decay}
    constants = {"type": "CUBA", "vThMant": threshold, "refDelay": 1, "gradedSpike": False}
    return {"bias": neurons.bias, "neuron": decays | constants}


def _shape(edge: op.TensorType) -> NDArray:
    return np.array([edge.channels, edge.height, edge.width])


def _test_vectors(part: SpikingPart) -> dict[str, NDArray]:
    graph, rng = part.bundle.graph, np.random.default_rng(0)
    last = (graph.spiking_layers or part.nodes)[-1]
    windows = [
        rng.poisson(rate, graph.input.shape).clip(max=graph.input.edge.peak).astype(np.float32)
        for rate in _TEST_RATES
    ]
    with open_backend("cpu", graph, [part.start, last.name]) as backend:
        results = list(backend.run(windows))

    def stacked(name: str) -> NDArray:
        values = np.stack([result[name] for result in results]).transpose(0, 1, 4, 2, 3)
        return values.repeat(graph.steps // values.shape[1], 1)

    vectors = {"input": stacked(part.start)}
    if last.fires:
        vectors["spikes"] = stacked(last.name)
        if not vectors["spikes"].any():
            log.warning(f"{last.name} is silent on the test vectors, so they prove little.")
    return vectors


def _write(group: h5py.Group, entries: Mapping[str, Any]) -> None:
    for key, value in entries.items():
        if isinstance(value, Mapping):
            _write(group.create_group(key), value)
        else:
            compression = "gzip" if np.ndim(value) > 1 else None
            group.create_dataset(key, data=value, compression=compression, track_times=False)

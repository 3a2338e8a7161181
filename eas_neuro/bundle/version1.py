"""The migration from format version 1, which had other node kinds, and its host head as ONNX."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.bundle.records import from_record
from eas_neuro.errors import UserError

Record = dict[str, Any]

_STRIDES = (8, 16, 32)
_BATCH_NORM_EPS = 1e-3
_ACTIVATIONS = {"Relu": "relu", "LeakyRelu": "lrelu"}


def migrate(manifest: Record, arrays: dict[str, NDArray]) -> tuple[op.Graph, op.Graph]:
    """Build today's integer graph and host graph, with the same numbers as the old ones."""
    old = manifest["graph"]
    graph = from_record({**old, "nodes": [_node(dict(node)) for node in old["nodes"]]})
    return graph, _HostReader(graph, manifest["ann"]["layers"]).read(arrays["ann"].tobytes())


def _node(old: Record) -> Record:
    head = {key: old.pop(key) for key in ("name", "stage", "sources")}
    if "neurons" in old:
        old["neurons"] = {"kind": "SoftLIF", **old["neurons"]}
    match kind := old.pop("kind"):
        case "Input":
            edge = op.TensorType(old.pop("bins"), **old).fixed()
            return {"kind": kind, **head, "edge": {"kind": "Edge", **vars(edge)}}
        case "BinSum" | "Count":
            return {"kind": "TimeSum", **head, "mean": kind == "Count"}
        case "MaxPool":
            sizes = {"kernel": [old["size"]] * 2, "padding": [old["size"] // 2] * 2}
            return {
                "kind": "Pool",
                **head,
                "mode": "max",
                "geometry": {"kind": "Geometry", **sizes},
            }
        case "Sampler":
            stacks = {key: [*map(_filter, old[key])] for key in ("input_stack", "spike_stack")}
            return {"kind": "QuantizedSampler", **head, **old, **stacks}
        case "RealConv" | "Encoder":
            connections = [_filter(old.pop("filter"))]
            return {"kind": "Layer", **head, "connections": connections, "neurons": None, **old}
        case "SpikingConv":
            neurons, padding = old.pop("neurons"), old["weights"].shape[1] // 2
            synapses = _filter({**old, "padding": padding}) | {"kind": "Synapses"}
            return {"kind": "Layer", **head, "connections": [synapses], "neurons": neurons}
    return {"kind": kind, **head, **old}


def _filter(old: Record) -> Record:
    new = {**old, "kind": "QuantizedConv", **{key: [old[key]] * 2 for key in ("stride", "padding")}}
    new["quantization_error"] = new.pop("rounding_error")
    return new


class _HostReader:
    """Follows the ONNX operators that version 1 wrote. `layers` lists its convolutions in order.

    Operators that only lay out or scale a tensor for a convolution stand for the same value.
    """

    def __init__(self, graph: op.Graph, layers: list[Record]) -> None:
        self.steps, self.layers = graph.steps, list(layers)
        self.nodes: list[op.Node] = [
            op.Dequantize(name, graph[name].stage, (), graph.edges[name]) for name in graph.outputs
        ]

    def read(self, model: bytes) -> op.Graph:
        import onnx  # It is slow to import, and only this format needs it.
        from google.protobuf.message import DecodeError

        try:
            graph = onnx.load_model_from_string(model).graph
        except DecodeError as error:
            raise UserError("Its host head is not an ONNX model.") from error
        if any(map(onnx.external_data_helper.uses_external_data, graph.initializer)):
            raise UserError("Its host head points to data outside the bundle, which is never read.")
        constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        values = {node.name: node.name for node in self.nodes}
        for step in graph.node:
            if step.op_type == "Slice" and not self.layers:
                break  # The rest decodes boxes.
            reads = tuple(values[name] for name in step.input if name in values)
            numbers = [constants[name] for name in step.input if name in constants]
            value = self.follow(step.op_type, step.output[0], reads, numbers)
            values |= dict.fromkeys(step.output, value)
        maps = [n.name for n in self.nodes if isinstance(n, op.Conv) and n.activation == "none"]
        levels = [op.Concat(f"head.level{n}", "head", tuple(maps[3 * n :][:3])) for n in range(3)]
        rows = op.DecodeBoxes("rows", "head", tuple(x.name for x in levels), _STRIDES)
        return op.Graph((*self.nodes, *levels, rows), (rows.name,), self.steps)

    def follow(self, kind: str, name: str, reads: tuple[str, ...], numbers: list[NDArray]) -> str:
        """Add the operator to the graph, and give the value that its result stands for."""
        head = name, self.nodes[-1].stage, reads
        match kind, len(numbers):
            case ("Conv" | "MatMul" | "MatMulInteger", _):
                self.convolution(kind, reads[0], numbers)
            case ("Add", 0):
                self.nodes.append(op.Add(*head))
            case ("Concat", _):
                self.nodes.append(op.Concat(*head))
            case ("Resize", _):
                self.nodes.append(op.Upsample(*head))
            case ("MaxPool", _):
                self.nodes.append(op.Pool(*head, "max", op.Geometry((5, 5), padding=(2, 2))))
            case ("SpaceToDepth", _):
                self.nodes.append(op.SpaceToDepth(*head, 2))
            case ("BatchNormalization" | "Relu" | "LeakyRelu" | "Sigmoid", _) | ("Add" | "Mul", 1):
                self.complete(kind, numbers)
            case _:
                return reads[0]
        return self.nodes[-1].name

    def convolution(self, kind: str, source: str, numbers: list[NDArray]) -> None:
        layer, (weights, *bias) = self.layers.pop(0), numbers
        size, zeros = layer["kernel"], np.zeros(layer["out_channels"], np.float32)
        layout: Record = {"stride": (layer["stride"],) * 2, "padding": (size // 2,) * 2}
        weights = weights.transpose(0, 2, 3, 1) if kind == "Conv" else weights.T
        weights = weights.reshape(len(zeros), size, size, -1)
        conv: op.FloatConv | op.Int8Conv = op.FloatConv(weights, *bias or [zeros], **layout)
        if kind == "MatMulInteger":
            conv = op.Int8Conv(weights, zeros, zeros, **layout)
        adds = bool(layer["adds"])
        self.nodes.append(op.Conv(layer["name"], layer["stage"], (source,), conv, "none", adds))

    def complete(self, kind: str, numbers: list[NDArray]) -> None:
        """Give the last convolution its scale, bias, batch norm or activation."""
        if not isinstance(node := self.nodes[-1], op.Conv):
            raise UserError("Its host head has an operator out of place.")
        changes: Record = {}
        if kind == "BatchNormalization":
            norm = op.Affine.batch_norm("", "", "", numbers, _BATCH_NORM_EPS)
            weights = node.connection.weights * norm.gain[:, None, None, None]
            changes = {"weights": weights, "bias": norm.bias}
        elif numbers:
            changes = {"scale" if kind == "Mul" else "bias": numbers[0]}
        # A sigmoid, before the boxes are decoded, is half of a SiLU.
        function: Any = node.activation if changes else _ACTIVATIONS.get(kind, "silu")
        connection = replace(node.connection, **changes)
        self.nodes[-1] = replace(node, connection=connection, activation=function)

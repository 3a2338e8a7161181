"""Graphs as JSON records and named arrays."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from eas_neuro import graph as op

# The names are part of the file format, so they stay as they are when a class is renamed.
KINDS: dict[str, type] = {
    "Accumulator": op.Accumulator,
    "Activate": op.Activate,
    "Add": op.Add,
    "Affine": op.Affine,
    "Concat": op.Concat,
    "Conv": op.Conv,
    "DecodeBoxes": op.DecodeBoxes,
    "Dequantize": op.Dequantize,
    "Edge": op.TensorType,
    "Elementwise": op.Elementwise,
    "Flatten": op.Flatten,
    "FloatConv": op.FloatConv,
    "Gather": op.Gather,
    "Geometry": op.Geometry,
    "HardLIF": op.HardLIF,
    "Input": op.Input,
    "Int8Conv": op.Int8Conv,
    "Integrator": op.Integrator,
    "LIF": op.LIF,
    "LastStep": op.LastStep,
    "Layer": op.Layer,
    "Pool": op.Pool,
    "Potential": op.Potential,
    "QuantizedConv": op.QuantizedConv,
    "QuantizedSampler": op.QuantizedSampler,
    "Sampler": op.Sampler,
    "SoftLIF": op.SoftLIF,
    "SpaceToDepth": op.SpaceToDepth,
    "Synapses": op.Synapses,
    "TimeSum": op.TimeSum,
    "Upsample": op.Upsample,
}
_NAMES = {kind: name for name, kind in KINDS.items()}


def to_record(graph: op.Graph, group: str, arrays: dict[str, NDArray]) -> dict[str, Any]:
    """Describe the graph, and add its arrays to `arrays`, under `group`."""

    def described(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
            return {"array": name}
        if isinstance(value, tuple):
            return [described(item, f"{name}/{index}") for index, item in enumerate(value)]
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
            parts = {key: described(getattr(value, key), f"{name}/{key}") for key in names}
            return {"kind": _NAMES[type(value)], **parts}
        return value.item() if isinstance(value, np.generic) else value

    # By number, since an imported layer's name may be anything.
    return {"steps": graph.steps, "outputs": graph.outputs, "nodes": described(graph.nodes, group)}


def from_record(record: dict[str, Any]) -> op.Graph:
    """The record's arrays must be in place of their names already."""

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return [built(item) for item in value]
        if isinstance(value, dict):
            parts = {key: built(part) for key, part in value.items() if key != "kind"}
            return typed(KINDS[value["kind"]], parts)
        return value

    nodes = tuple(built(record["nodes"]))
    if not all(isinstance(node, op.Node) for node in nodes):
        raise op.GraphError("A graph holds something that is no op.")
    return op.Graph(nodes, typed(tuple[str, ...], record["outputs"]), typed(int, record["steps"]))


def typed(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_python([value])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    # Pydantic takes a configuration for a dataclass only from a type around it.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", allow_inf_nan=False)
    return TypeAdapter(list[kind], config=config)

"""Graphs as JSON records and named arrays."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from eas_neuro import graph as op

_KINDS = {
    kind.__name__: kind
    for kind in (getattr(op, name) for name in op.__all__)
    if is_dataclass(kind) and isinstance(kind, type)
}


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
            return {"kind": type(value).__name__, **parts}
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
            return typed(_KINDS[value["kind"]], parts)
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

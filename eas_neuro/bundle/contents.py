"""What a bundle holds, and how that maps to a JSON manifest and named arrays."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter, ValidationError

from eas_neuro.bundle.container import checksum, read_arrays, write_arrays
from eas_neuro.errors import UserError, explain
from eas_neuro.events import EVENT, Recording, Sensor
from eas_neuro.graph import Ann, AnnLayer, Graph, GraphError, Node
from eas_neuro.settings import DEFAULT, Settings

_NODE_KINDS = {kind.__name__: kind for kind in Node.__subclasses__()}


@dataclass(frozen=True, eq=False)
class Sample:
    """A short recording, for commands that are given none."""

    name: str
    events: NDArray
    sensor: Sensor
    synthetic: bool

    def recording(self) -> Recording:
        return Recording.from_events(self.name, self.events, self.sensor)


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that running a detector needs. `sources` says where each setting came from."""

    graph: Graph
    ann: Ann
    settings: Settings
    sources: Mapping[str, str]
    checkpoint_name: str
    checkpoint_sha256: str
    sample: Sample

    def __post_init__(self) -> None:
        node, settings = self.graph.input, self.settings
        shape = node.bins, node.channels, node.height, node.width
        if shape != (settings.Tm, settings.in_dim, *settings.input_size):
            raise GraphError("The graph's input does not match the settings.")

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with anything that could change a result."""
        return checksum(_to_arrays(self))


def write_bundle(bundle: Bundle, path: str | PathLike[str]) -> None:
    write_arrays(_to_arrays(bundle), Path(path))


def read_bundle(path: str | PathLike[str]) -> Bundle:
    arrays = read_arrays(Path(path))
    try:
        return _from_arrays(arrays)
    except ValidationError as error:
        raise UserError(f"{path} is not a valid bundle: {explain(error)}") from error
    except KeyError as error:
        raise UserError(f"{path} is not a valid bundle: {error} is missing or unknown.") from error
    except (UserError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{path} is not a valid bundle: {error}") from error


def _to_arrays(bundle: Bundle) -> dict[str, NDArray]:
    graph, sample = bundle.graph, bundle.sample
    arrays = {f"sample/{field}": sample.events[field] for field in "txyp"}

    def described(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = value
            return {"array": name}
        if isinstance(value, tuple):
            return [described(item, f"{name}/{index}") for index, item in enumerate(value)]
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
            return {key: described(getattr(value, key), f"{name}/{key}") for key in names}
        return value

    nodes = [{"kind": type(n).__name__, **described(n, f"graph/{n.name}")} for n in graph.nodes]
    manifest = {
        "checkpoint": {"name": bundle.checkpoint_name, "sha256": bundle.checkpoint_sha256},
        "settings": bundle.settings.model_dump(),
        "sources": dict(bundle.sources),
        "graph": {"steps": graph.steps, "outputs": graph.outputs, "nodes": nodes},
        "ann": {"bits": bundle.ann.bits, "layers": [asdict(layer) for layer in bundle.ann.layers]},
        "sample": {"name": sample.name, "sensor": sample.sensor, "synthetic": sample.synthetic},
    }
    blobs = {"manifest": json.dumps(manifest).encode(), "ann": bundle.ann.onnx}
    return arrays | {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}


def _from_arrays(arrays: dict[str, NDArray]) -> Bundle:
    manifest = json.loads(
        arrays["manifest"].tobytes(),
        object_hook=lambda entry: arrays[entry["array"]] if "array" in entry else entry,
    )
    graph, ann, sample = manifest["graph"], manifest["ann"], manifest["sample"]
    nodes = tuple(_typed(_NODE_KINDS[node.pop("kind")], node) for node in map(dict, graph["nodes"]))
    events = np.empty(len(arrays["sample/t"]), EVENT)
    for field in "txyp":
        events[field] = arrays[f"sample/{field}"]
    layers = _typed(tuple[AnnLayer, ...], ann["layers"])
    sensor = Sensor(*_typed(tuple[int, int], sample["sensor"]))
    return Bundle(
        Graph(nodes, _typed(tuple[str, ...], graph["outputs"]), _typed(int, graph["steps"])),
        Ann(arrays["ann"].tobytes(), layers, _typed(int, ann["bits"])),
        Settings(**manifest["settings"]),
        {name: str(manifest["sources"].get(name, DEFAULT)) for name in Settings.model_fields},
        str(manifest["checkpoint"]["name"]),
        str(manifest["checkpoint"]["sha256"]),
        Sample(str(sample["name"]), events, sensor, bool(sample["synthetic"])),
    )


def _typed(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_python([value])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    # Pydantic takes a configuration for a dataclass only from a type around it.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", allow_inf_nan=False)
    return TypeAdapter(list[kind], config=config)

"""What a bundle holds, and how that maps to a JSON manifest and named arrays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from eas_neuro import graph as op
from eas_neuro.assumptions import settings_table
from eas_neuro.bundle import version1
from eas_neuro.bundle.container import checksum, read_arrays, write_arrays
from eas_neuro.bundle.records import from_record, to_record, typed
from eas_neuro.bundle.samples import RandomSample, Sample
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import GraphError, UserError, explain
from eas_neuro.events import EVENT, Sensor
from eas_neuro.settings import DEFAULT, Settings

_FLOAT_ONLY = (op.Dequantize, op.Neuron)
_INTEGER_ONLY = (op.Layer, op.Sampler)


@dataclass(frozen=True, eq=False, repr=False)
class Bundle(Displayed):
    """All that running a network needs: its integer `graph`, and the float `host` graph after it.

    `sources` says where each setting came from. The checkpoint is whatever was exported.
    """

    graph: op.Graph
    host: op.Graph
    settings: Settings
    sources: Mapping[str, str]
    checkpoint_name: str
    checkpoint_sha256: str
    sample: Sample | RandomSample

    def __post_init__(self) -> None:
        _check_integer(self.graph)
        _check_host(self.host, self.graph)
        edge, settings = self.graph.input.edge, self.settings
        fits = edge.shape[:3] == (settings.Tm, *settings.input_size)
        if not fits or (settings.detects and not self.takes_events):
            raise GraphError("The graph's input does not match the settings.")
        rows, *others = (self.host.edges[name] for name in self.host.outputs)
        if settings.detects and (
            others or (rows.axes, rows.channels) != ("WC", 5 + settings.num_classes)
        ):
            raise GraphError("The host head does not give boxes of the settings' classes.")

    def summary(self) -> str:
        layers, (height, width) = self.graph.spiking_layers, self.settings.input_size
        neurons = sum(self.graph.edges[layer.name].size for layer in layers)
        classes = f"{self.settings.num_classes:,} class{'es' * (self.settings.num_classes > 1)}"
        use = f"It takes windows of {list(self.graph.input.shape)}, and gives arrays."
        if self.settings.detects:
            use = f"It detects {classes}, in an input of {height}x{width}."
        return (
            f"A bundle of {self.checkpoint_name}: {counted(len(layers), 'spiking layer')}, with "
            f"{neurons:,} neurons and {counted(self.graph.steps, 'time step')}.\n{use}"
        )

    def tables(self) -> list[Table]:
        rows = [
            (
                *(short_name(cost.name), cost.stage, f"{cost.shape.weights:,}"),
                "-" if cost.quantization_error is None else f"{cost.quantization_error:.2%}",
            )
            for cost in self.graph.costs() + self.host.costs()
            if cost.shape
        ]
        return [Table(("Layer", "Stage", "Weights", "Quantization error"), rows, 2)]

    def details(self) -> list[Table]:
        return [settings_table(self)]

    @property
    def takes_events(self) -> bool:
        """Whether binned events can be its input. Any network takes arrays."""
        edge = self.graph.input.edge
        return "H" in edge.axes and edge.channels == self.settings.in_dim

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with anything that could change a result."""
        return checksum(_to_arrays(self))


def write_bundle(bundle: Bundle, path: str | PathLike[str]) -> None:
    write_arrays(_to_arrays(bundle), Path(path))


def read_bundle(path: str | PathLike[str]) -> Bundle:
    version, arrays = read_arrays(Path(path))
    try:
        return _from_arrays(arrays, version)
    except ValidationError as error:
        raise UserError(f"{path} is not a valid bundle: {explain(error)}") from error
    except KeyError as error:
        raise UserError(f"{path} is not a valid bundle: {error} is missing or unknown.") from error
    except (
        UserError,
        ValueError,
        TypeError,
        ArithmeticError,
        RecursionError,
        LookupError,
        AttributeError,
    ) as error:
        raise UserError(f"{path} is not a valid bundle: {error}") from error


def _check_integer(graph: op.Graph) -> None:
    if sum(isinstance(node, op.Input) for node in graph.nodes) != 1:
        raise GraphError("A graph needs one input.")
    for node in graph.nodes:
        if isinstance(node, _FLOAT_ONLY) or graph.edges[node.name].format == "float":
            raise GraphError(f"{node.name} does not compute in integers.")
        if type(node) is op.Sampler:
            raise GraphError(f"{node.name} is not quantized.")


def _check_host(host: op.Graph, graph: op.Graph) -> None:
    for node in host.nodes:
        if isinstance(node, _INTEGER_ONLY):
            raise GraphError(f"{node.name} cannot be in the host graph.")
        given = node.name in graph.outputs and isinstance(node, op.Dequantize)
        if isinstance(node, op.Input) and not (given and node.edge == graph.edges[node.name]):
            raise GraphError(f"The host graph reads {node.name}, which the graph does not give so.")


def _to_arrays(bundle: Bundle) -> dict[str, NDArray]:
    sample, arrays = bundle.sample, {}
    if isinstance(sample, Sample):
        arrays = {f"sample/{field}": sample.events[field] for field in "txyp"}
        stored = {"name": sample.name, "sensor": sample.sensor, "synthetic": sample.synthetic}
    else:
        stored = {"rate": sample.rate}
    manifest = {
        "checkpoint": {"name": bundle.checkpoint_name, "sha256": bundle.checkpoint_sha256},
        "settings": bundle.settings.model_dump(),
        "sources": dict(bundle.sources),
        "graph": to_record(bundle.graph, "graph", arrays),
        "host": to_record(bundle.host, "host", arrays),
        "sample": stored,
    }
    return arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}


def _from_arrays(arrays: dict[str, NDArray], version: int) -> Bundle:
    manifest = json.loads(
        arrays["manifest"].tobytes(),
        object_hook=lambda entry: arrays[entry["array"]] if "array" in entry else entry,
    )
    if version == 1:
        graph, host = version1.migrate(manifest, arrays)
    else:
        graph, host = from_record(manifest["graph"]), from_record(manifest["host"])
    return Bundle(
        graph,
        host,
        Settings(**manifest["settings"]),
        {name: str(manifest["sources"].get(name, DEFAULT)) for name in Settings.model_fields},
        str(manifest["checkpoint"]["name"]),
        str(manifest["checkpoint"]["sha256"]),
        _sample(manifest["sample"], arrays, graph),
    )


def _sample(stored: Any, arrays: dict[str, NDArray], graph: op.Graph) -> Sample | RandomSample:
    if "rate" in stored:
        return RandomSample(graph.input.shape, typed(float, stored["rate"]))
    events = np.empty(len(arrays["sample/t"]), EVENT)
    for field in "txyp":
        events[field] = arrays[f"sample/{field}"]
    sensor = Sensor(*typed(tuple[int, int], stored["sensor"]))
    return Sample(str(stored["name"]), events, sensor, bool(stored["synthetic"]))

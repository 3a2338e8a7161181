"""How a bundle maps to a JSON manifest and named arrays. docs/bundle.md describes the layout."""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.bundle import version1, version2
from eas_neuro.bundle.model import Model
from eas_neuro.bundle.provenance import Provenance
from eas_neuro.bundle.records import from_record, to_record, typed
from eas_neuro.bundle.samples import RandomSample, Sample
from eas_neuro.description import build_task, task_settings
from eas_neuro.events import EVENT, InputSpec, Sensor
from eas_neuro.tasks import Task


class Contents(NamedTuple):
    """A bundle's fields, in order."""

    graph: op.Graph
    host: op.Graph
    input: InputSpec
    task: Task
    provenance: Provenance
    sample: Sample | RandomSample


def to_arrays(bundle: Model) -> dict[str, NDArray]:
    sample, arrays = bundle.sample, {}
    if isinstance(sample, Sample):
        arrays = {f"sample/{field}": sample.events[field] for field in "txyp"}
        stored = {"name": sample.name, "sensor": sample.sensor, "synthetic": sample.synthetic}
    else:
        stored = {"rate": sample.rate}
    origin = bundle.provenance
    manifest = {
        "input": bundle.input.model_dump(),
        "task": task_settings(bundle.task),
        "provenance": asdict(origin) | {"losses": [loss._asdict() for loss in origin.losses]},
        "graph": to_record(bundle.graph, "graph", arrays),
        "host": to_record(bundle.host, "host", arrays),
        "sample": stored,
    }
    return arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}


def from_arrays(arrays: dict[str, NDArray], version: int) -> Contents:
    """Read any version of the format. A file that is not valid may raise any common error."""
    manifest = json.loads(
        arrays["manifest"].tobytes(),
        object_hook=lambda entry: arrays[entry["array"]] if "array" in entry else entry,
    )
    if version == 1:
        graph, host = version1.migrate(manifest, arrays)
    else:
        graph, host = from_record(manifest["graph"]), from_record(manifest["host"])
    sample = _sample(manifest["sample"], arrays, graph)
    if version <= 2:
        return Contents(graph, host, *version2.migrate(manifest), sample)
    origin = manifest["provenance"]
    # JSON has lists where settings have tuples.
    own = {k: tuple(x) if isinstance(x, list) else x for k, x in origin["configuration"].items()}
    provenance = typed(Provenance, origin | {"configuration": own})
    spec, task = InputSpec(**manifest["input"]), build_task(manifest["task"], {})
    return Contents(graph, host, spec, task, provenance, sample)


def _sample(stored: Any, arrays: dict[str, NDArray], graph: op.Graph) -> Sample | RandomSample:
    if "rate" in stored:
        return RandomSample(graph.input.shape, typed(float, stored["rate"]))
    events = np.empty(len(arrays["sample/t"]), EVENT)
    for field in "txyp":
        events[field] = arrays[f"sample/{field}"]
    sensor = Sensor(*typed(tuple[int, int], stored["sensor"]))
    return Sample(str(stored["name"]), events, sensor, bool(stored["synthetic"]))

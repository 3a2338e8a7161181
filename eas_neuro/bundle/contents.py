"""The bundle: an exported network, with all that running it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from eas_neuro import graph as op
from eas_neuro.backends import open_backend
from eas_neuro.bundle.assumptions import settings_table
from eas_neuro.bundle.container import checksum, read_arrays, write_arrays
from eas_neuro.bundle.file_format import from_arrays, to_arrays
from eas_neuro.bundle.model import Model, Running
from eas_neuro.bundle.provenance import Provenance
from eas_neuro.bundle.samples import RandomSample, Sample
from eas_neuro.description import TASK_SETTINGS, build_input, choose_task, task_settings
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import GraphError, UserError, explain
from eas_neuro.events import InputSpec
from eas_neuro.settings import DEFAULT, canonical, display
from eas_neuro.tasks import Task
from eas_neuro.workers import Workers

_FLOAT_ONLY = (op.Dequantize, op.Neuron)
_INTEGER_ONLY = (op.Layer, op.Sampler)
# The rest of the input specification is compiled into the graphs, or was learned in training.
_ADJUSTABLE_INPUT = ("Tl", "window", "data_name", "sensor")


@dataclass(frozen=True, eq=False, repr=False)
class Bundle(Model, Displayed):
    """A quantized network, which runs on every backend and needs neither torch nor its source.

    `export` makes one, and `read_bundle` reads one. `settings` shows all of its settings by name,
    and `sources` says where each came from.

    Attributes:
        graph: The integer graph, which computes everything up to the last spike.
        host: The float graph, which computes the network's outputs from the integer graph's.
        input: How events become its input.
        task: What its outputs mean.
        provenance: What was exported, with which settings, and what quantization cost it.
        sample: The input that commands take when they are given none.
    """

    kind, quantized = "bundle", True

    graph: op.Graph
    host: op.Graph
    input: InputSpec
    task: Task
    provenance: Provenance
    sample: Sample | RandomSample

    def __post_init__(self) -> None:
        _check_integer(self.graph)
        _check_host(self.host, self.graph)
        if self.graph.input.edge.shape[:3] != (self.input.Tm, *self.input.input_size):
            raise GraphError("The graph's input does not match the settings.")
        self.task.check_input(self.input)
        self.task.check_outputs(self.outputs)

    @property
    def exported(self) -> "Bundle":
        return self

    @property
    def running_graph(self) -> op.Graph:
        return self.graph

    @property
    def outputs(self) -> list[op.TensorType]:
        return [self.host.edges[name] for name in self.host.outputs]

    @cached_property
    def fingerprint(self) -> str:
        return checksum(to_arrays(self))

    def start(self, backend: str, watch: Sequence[str], workers: Workers) -> Running:
        from eas_neuro.backends.host import Host  # Numba's kernels are slow to import.

        host = Host(self.host, self.task.min_score)
        return Running(open_backend(backend, self.graph, watch, workers, self.host), host)

    def with_task(self, task: Task) -> "Bundle":
        return replace(self, task=task)

    def with_settings(self, overrides: Mapping[str, Any]) -> "Bundle":
        stored = self.stated_settings
        given = canonical(overrides, [*stored, *TASK_SETTINGS])
        sources = {**self.sources, **dict.fromkeys(given, "--set")}
        task = self.task
        if not given.keys().isdisjoint(TASK_SETTINGS):
            task = choose_task(task_settings(task), given, sources, self.outputs)
        unstated = self.input.model_dump(exclude={"data_name"})
        spec = build_input(unstated | stored | given, sources, task)
        changed = {**given, **spec.model_dump(), **task_settings(task)}
        adjustable = {*_ADJUSTABLE_INPUT, *task.adjustable, "task", *["Tm"] * self._sums_bins}
        for name in sorted((given.keys() & stored.keys()) - adjustable):
            if display(changed[name]).lower() != display(stored[name]).lower():
                raise UserError(f"{name} is compiled into the bundle. To change it, export again.")
        start = replace(self.graph.input, edge=replace(self.graph.input.edge, steps=spec.Tm))
        nodes = tuple(start if node is self.graph.input else node for node in self.graph.nodes)
        sources = dict.fromkeys(task_settings(task), DEFAULT) | sources
        provenance = replace(self.provenance, sources=sources)
        graph = replace(self.graph, nodes=nodes)
        return replace(self, graph=graph, input=spec, task=task, provenance=provenance)

    @property
    def _sums_bins(self) -> bool:
        """Whether it can take another number of bins, as only a sampler or a sum can."""
        readers = (node for node in self.graph.nodes if self.graph.input.name in node.sources)
        return all(isinstance(node, op.Sampler | op.TimeSum) for node in readers)

    def summary(self) -> str:
        layers, (height, width) = self.graph.spiking_layers, self.input.input_size
        neurons = sum(self.graph.edges[layer.name].size for layer in layers)
        reads = f"in an input of {height}x{width}"
        if self.provenance.own_axes:
            reads = f"from windows of {list(self.graph.input.shape)}"
        opening = (
            f"A bundle of {self.checkpoint_name}: {counted(len(layers), 'spiking layer')}, with "
            f"{neurons:,} neurons and {counted(self.graph.steps, 'time step')}."
        )
        losses = (loss.description for loss in self.provenance.losses)
        return "\n".join([opening, f"It {self.task.describe()}, {reads}.", *losses])

    def tables(self) -> list[Table]:
        rows = [
            (
                *(short_name(cost.name), cost.stage, f"{cost.shape.weights:,}"),
                "-" if cost.quantization_error is None else f"{cost.quantization_error:.2%}",
            )
            for cost in self.costs()
            if cost.shape
        ]
        return [Table(("Layer", "Stage", "Weights", "Quantization error"), rows, 2)]

    def details(self) -> list[Table]:
        return [settings_table(self)]


def write_bundle(bundle: Bundle, path: str | PathLike[str]) -> None:
    """Write a bundle to a file, which replaces any old one only once it is whole."""
    write_arrays(to_arrays(bundle), Path(path))


def read_bundle(path: str | PathLike[str]) -> Bundle:
    """Read a bundle of any released format version.

    Args:
        path: The file, whose name usually ends in `.eas.h5`.

    Returns:
        The bundle.

    Raises:
        UserError: The file is missing, damaged, no bundle, or of a newer format.
    """
    version, arrays = read_arrays(Path(path))
    try:
        return Bundle(*from_arrays(arrays, version))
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

"""The interface of anything that can be run: a bundle, or a checkpoint in float."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from numpy.typing import NDArray

from eas_neuro.backends import Backend, Values
from eas_neuro.bundle.provenance import Provenance
from eas_neuro.bundle.samples import RandomSample, Sample
from eas_neuro.description import Settings, flat_settings
from eas_neuro.events import InputSpec
from eas_neuro.graph import Cost, Graph, TensorType
from eas_neuro.tasks import Task
from eas_neuro.workers import Workers

Same = TypeVar("Same", bound="Model")


class Running(NamedTuple):
    """A started model.

    Attributes:
        backend: Gives each window's values.
        host: Turns those into the network's outputs. It is given the workers, and whether rows
            under the task's `min_score` may be left unfinished.
    """

    backend: Backend
    host: Callable[[Values, Workers, bool], list[NDArray]]


class Model(ABC):
    """A network, with how events become its input and what its output means.

    Attributes:
        input: The input specification.
        task: The task.
        provenance: Where it came from.
        graph: The integer graph. For a checkpoint, it is the one that `export` would make.
        host: The float graph that follows it.
        sample: The input that commands take when they are given none.
        kind: "bundle" or "checkpoint", for messages.
        quantized: Whether it runs in integers, as it would on the chip.
    """

    kind: ClassVar[str]
    quantized: ClassVar[bool]

    input: InputSpec
    task: Task
    provenance: Provenance
    graph: Graph
    host: Graph
    sample: Sample | RandomSample

    @property
    @abstractmethod
    def running_graph(self) -> Graph:
        """The graph whose values can be watched. A checkpoint's is float, and is not compiled."""

    @property
    @abstractmethod
    def outputs(self) -> list[TensorType]:
        """The type of each of the network's outputs."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes with anything that could change a result."""

    @property
    @abstractmethod
    def exported(self) -> Any:
        """Its `Bundle`: itself, or the one that `export` would make of it."""

    @abstractmethod
    def start(self, backend: str, watch: Sequence[str], workers: Workers) -> Running:
        """Start it on the named backend, which then also gives the values named in `watch`.

        Raises:
            UserError: It cannot run there.
        """

    @abstractmethod
    def with_settings(self: Same, overrides: Mapping[str, Any]) -> Same:
        """A copy with other settings, given by their flat names.

        Raises:
            UserError: A setting is unknown, wrong, or cannot change any more.
        """

    @abstractmethod
    def with_task(self: Same, task: Task) -> Same:
        """A copy whose outputs serve another task."""

    def costs(self) -> list[Cost]:
        """The work of each layer, in running order."""
        return self.graph.costs() + self.host.costs()

    @cached_property
    def settings(self) -> Settings:
        """All of its settings, as attributes under the flat names that `--set` takes."""
        values = flat_settings(self.input, self.task, self.provenance.configuration)
        return Settings.model_construct(**values)

    @property
    def stated_settings(self) -> dict[str, Any]:
        """The value of each setting in `sources`."""
        values = flat_settings(self.input, self.task, self.provenance.configuration)
        return {name: values[name] for name in self.sources if name in values}

    @property
    def sources(self) -> Mapping[str, str]:
        """Where each setting came from."""
        return self.provenance.sources

    @property
    def checkpoint_name(self) -> str:
        return self.provenance.name

    @property
    def checkpoint_sha256(self) -> str:
        return self.provenance.sha256

    @property
    def takes_events(self) -> bool:
        """Whether binned events can be its input. Any network takes arrays."""
        x = self.running_graph.input.edge
        return "H" in x.axes and x.channels == self.input.in_dim

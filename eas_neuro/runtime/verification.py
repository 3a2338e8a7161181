"""Comparing a backend with `cpu`, and the integer graph with the float network."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends import Values, open_backend
from eas_neuro.backends.cpu import Program
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.graph import Add, Concat, Graph, Input
from eas_neuro.runtime.floating import as_graph_values

if TYPE_CHECKING:
    from eas_neuro.frontends.eas_snn.model import Network


class Disagreement(NamedTuple):
    """The reference's spikes, and the entries that differ from it either way."""

    spikes: int = 0
    wrong: int = 0

    def plus(self, expected: NDArray, found: NDArray) -> "Disagreement":
        spikes, wrong = np.count_nonzero(expected), np.count_nonzero(expected != found)
        return Disagreement(self.spikes + int(spikes), self.wrong + int(wrong))


@dataclass(frozen=True)
class Difference:
    """Everything counts from 0."""

    window: int
    layer: str
    step: int
    row: int
    column: int
    channel: int
    expected: int
    found: int


@dataclass
class Verification:
    """`values` also has the sampler, the stem, pools, upsampling and the outputs."""

    layers: list[str]
    values: dict[str, Disagreement] = field(default_factory=dict)
    windows: int = 0
    first: Difference | None = None

    @property
    def spikes(self) -> int:
        return sum(self.values.get(name, Disagreement()).spikes for name in self.layers)

    @property
    def mismatches(self) -> int:
        return sum(value.wrong for value in self.values.values())

    @property
    def passed(self) -> bool:
        """Two silent networks always agree, so silence does not pass."""
        witnesses = self.values.keys() & self.layers or self.values
        return not self.mismatches and any(self.values[name].spikes for name in witnesses)

    def add(self, expected: Values, found: Values) -> None:
        """`expected` is in running order, so the first difference is the cause of the others."""
        for name, reference in expected.items():
            self.values[name] = self.values.get(name, Disagreement()).plus(reference, found[name])
            if self.first is None and self.values[name].wrong:
                at = np.unravel_index(np.argmax(reference != found[name]), reference.shape)
                step, row, column, channel = map(int, at)
                pair = int(reference[at]), int(found[name][at])
                self.first = Difference(self.windows, name, step, row, column, channel, *pair)
        self.windows += 1


def verify(graph: Graph, windows: Iterable[NDArray], backend: str) -> Verification:
    """Run the windows one after another on `backend`, and compare every value with `cpu`'s."""
    # Sums and concatenations have no neurons. A fault in one shows in the layer that reads it.
    names = [name for name in graph.edges if not isinstance(graph[name], Input | Add | Concat)]
    layers = [node.name for node in graph.spiking_layers]
    if not layers and graph.sampler:
        layers = [graph.sampler.spikes_name]
    result = Verification(layers)
    with open_backend(backend, graph, names) as tested:
        reference = Program(graph, (), names)
        for_reference, for_tested = tee(windows)
        for found, bins in zip(tested.run(for_tested), for_reference, strict=True):
            result.add(reference({graph.input.name: bins}), found)
    return result


def source_network(bundle: Bundle, path: Path) -> "Network":
    """The float network that the bundle was exported from, under the bundle's settings."""
    from eas_neuro.frontends.eas_snn.model import (
        load_checkpoint,  # Running a bundle must not import torch.
    )

    if hashlib.sha256(path.read_bytes()).hexdigest() != bundle.checkpoint_sha256:
        raise UserError(
            f"{path} is not the checkpoint that this bundle was exported from. That was "
            f"{bundle.checkpoint_name}, whose SHA-256 begins {bundle.checkpoint_sha256[:12]}."
        )
    return load_checkpoint(path, bundle.settings.model_dump()).network


def float_disagreement(
    graph: Graph, network: "Network", windows: Iterable[NDArray], chained: bool = False
) -> dict[str, Disagreement]:
    """Each spiking layer against the float network's, when given the float network's inputs.

    With `chained`, each is given the integer layers' outputs instead, as in a real run.
    """
    layers = graph.spiking_layers
    names = [layer.name for layer in layers]
    compared = {name for layer in layers for name in (layer.name, *layer.sources)}
    programs = (
        [Program(graph, (), names)]
        if chained
        else [Program(graph, layer.sources, [layer.name]) for layer in layers]
    )
    totals = dict.fromkeys(names, Disagreement())
    for bins in windows:
        floats = as_graph_values(graph, bins, network.trace(bins), compared)
        for program in programs:
            for name, spikes in program(floats | {graph.input.name: bins}).items():
                totals[name] = totals[name].plus(floats[name], spikes)
    return totals

"""Comparing a backend with `cpu`, and the integer graph with the float network."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.backends import Values, backend_traits, find_backend, open_backend
from eas_neuro.backends.cpu import Program
from eas_neuro.bundle import Model, Provenance
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import UserError
from eas_neuro.file_kinds import file_kind
from eas_neuro.graph import Add, Concat, Graph, Input
from eas_neuro.runtime.floating import as_graph_values
from eas_neuro.targets.loihi2.verification_plan import Load, plan_loads
from eas_neuro.workers import Workers

if TYPE_CHECKING:
    from eas_neuro.models.checkpoint import Checkpoint
    from eas_neuro.models.network import Network


class Disagreement(NamedTuple):
    """How many spikes the reference has, and in how many entries the other side differs."""

    spikes: int = 0
    wrong: int = 0

    @property
    def share(self) -> str:
        """A percentage of the reference's spikes, or a count if it has none."""
        return f"{self.wrong / self.spikes:.2%}" if self.spikes else f"{self.wrong:,}"

    def plus(self, expected: NDArray, found: NDArray) -> "Disagreement":
        spikes, wrong = np.count_nonzero(expected), np.count_nonzero(expected != found)
        return Disagreement(self.spikes + int(spikes), self.wrong + int(wrong))


@dataclass(frozen=True)
class Difference:
    """Where a backend first differs from `cpu`. Every index counts from 0."""

    window: int
    layer: str
    step: int
    row: int
    column: int
    channel: int
    expected: int
    found: int


@dataclass(repr=False)
class Verification(Displayed):
    """The result of comparing a backend with `cpu`, at every layer and step.

    Attributes:
        backend: The backend that was tested.
        layers: The spiking layers that were compared.
        values: The differences in those, and in the sampler, pools, upsampling and outputs.
        first: The earliest difference, if there is one.
        unread: The spiking layers for whose readout a board had no room.
        given_float: Each layer against the float checkpoint's, when given the float inputs.
        chained: The same end to end, where each layer reads the integer layers' spikes.
    """

    backend: str
    layers: list[str]
    values: dict[str, Disagreement] = field(default_factory=dict)
    windows: int = 0
    first: Difference | None = None
    unread: list[str] = field(default_factory=list)
    given_float: dict[str, Disagreement] = field(default_factory=dict)
    chained: dict[str, Disagreement] = field(default_factory=dict)
    synthetic: bool = False
    provenance: Provenance | None = None

    @property
    def spikes(self) -> int:
        return sum(self.values.get(name, Disagreement()).spikes for name in self.layers)

    @property
    def mismatches(self) -> int:
        return sum(value.wrong for value in self.values.values())

    @property
    def passed(self) -> bool:
        """Whether nothing differs and something fired, since two silent networks always agree."""
        witnesses = self.values.keys() & self.layers or self.values
        return not self.mismatches and any(self.values[name].spikes for name in witnesses)

    def add(self, window: int, expected: Values, found: Values) -> None:
        """Compare one window's values.

        `expected` is in running order, so the first difference is the cause of the others.
        """
        for name, reference in expected.items():
            self.values[name] = self.values.get(name, Disagreement()).plus(reference, found[name])
            earlier = self.first is None or window < self.first.window
            if earlier and (wrong := reference != found[name]).any():
                at = np.unravel_index(np.argmax(wrong), reference.shape)
                step, row, column, channel = map(int, at)
                pair = int(reference[at]), int(found[name][at])
                self.first = Difference(window, name, step, row, column, channel, *pair)
        self.windows = max(self.windows, window + 1)

    def summary(self) -> str:
        return "\n".join(self._sentences())

    def tables(self) -> list[Table]:
        if not self.chained:
            return []
        layers = [(short_name(n), x, self.chained[n]) for n, x in self.given_float.items()]
        layers.append(("all", total(self.given_float), total(self.chained)))
        rows = [(name, f"{x.spikes:,}", x.share, chained.share) for name, x, chained in layers]
        headers = "Layer", "Float spikes", "Given float inputs", "End to end"
        return [Table(headers, rows, title="Spikes that differ from the float checkpoint's")]

    def details(self) -> list[Table]:
        rows = [(short_name(n), f"{x.spikes:,}", f"{x.wrong:,}") for n, x in self.values.items()]
        title = f"{self.backend} against cpu, by layer"
        return [Table(("Layer", "Non-zero values", "Differences"), rows, title=title)]

    def _sentences(self) -> Iterator[str]:
        counts = (
            f"{counted(self.mismatches, 'difference')} in {counted(self.spikes, 'spike')}, "
            f"over {counted(len(self.layers), 'spiking layer')} and "
            f"{counted(self.windows, 'window')}."
        )
        if first := self.first:
            yield f"{self.backend} differs from cpu: {counts}"
            yield (
                f"The first is in {first.layer}, window {first.window}, step {first.step}, at row "
                f"{first.row}, column {first.column}, channel {first.channel} (all from 0): "
                f"cpu gives {first.expected} and {self.backend} gives {first.found}."
            )
        elif self.passed:
            yield f"{self.backend} matches cpu: {counts}"
        else:
            yield "Nothing fired, so this proves nothing. Give a recording with more events."
        if self.unread:
            yield f"The board had no room to read {', '.join(self.unread)}."
        if self.chained:
            yield (
                f"Against the float checkpoint, {total(self.chained).share} of the spikes differ. "
                f"Given the float inputs to each layer, {total(self.given_float).share} do."
            )
        elif self.provenance:
            yield from _uncompared(self.provenance)
        if self.synthetic:
            yield "The events were synthetic."


def _uncompared(origin: Provenance) -> Iterator[str]:
    """Say that agreement between backends does not show how close the source network is."""
    can_compare = Path(origin.name).suffix and not origin.own_axes
    advice = " Give it with --checkpoint." if can_compare else ""
    yield f"Its float network, {origin.name}, was not compared.{advice}"
    yield from (loss.description for loss in origin.losses)


def total(layers: dict[str, Disagreement]) -> Disagreement:
    return Disagreement(*map(sum, zip(*layers.values(), strict=True)))


def verify(
    graph: Graph, windows: Iterable[NDArray], backend: str, threads: int = 1
) -> Verification:
    """Run the windows one after another on `backend`, and compare every value with `cpu`'s."""
    # Sums and concatenations have no neurons. A fault in one shows in the layer that reads it.
    names = [
        name
        for name in graph.edges
        if name in graph.outputs or not isinstance(graph[name], Input | Add | Concat)
    ]
    layers = [node.name for node in graph.spiking_layers]
    if not layers and graph.sampler:
        layers = [graph.sampler.spikes_name]
    loads = [Load(graph, names)]
    if backend_traits(backend).is_board:
        find_backend(backend)  # Planning takes seconds, so a refusal comes first.
        loads, windows = plan_loads(graph, names), list(windows)
    read = {name for load in loads for name in load.values}
    result = Verification(backend, [name for name in layers if name in read])
    result.unread = [name for name in layers if name not in read]
    for load in loads:
        with (
            closing(Workers(threads)) as workers,
            open_backend(backend, load.graph, load.values, workers) as tested,
        ):
            reference = Program(graph, (), load.values)
            for_reference, for_tested = tee(windows)
            pairs = zip(tested.run(for_tested), for_reference, strict=True)
            for window, (found, bins) in enumerate(pairs):
                result.add(window, reference({graph.input.name: bins}), found)
    return result


def source_checkpoint(bundle: Model, path: Path) -> "Checkpoint":
    """The checkpoint that the bundle was exported from, under the bundle's settings."""
    from eas_neuro.models import storage  # Running a bundle must not import torch.
    from eas_neuro.models.checkpoint import load_checkpoint

    if bundle.provenance.own_axes:
        kind = file_kind(path)
        raise UserError(
            f"{path} is {kind}, not a checkpoint. "
            * bool(kind)
            + f"This bundle was imported from {bundle.checkpoint_name}, and --checkpoint is for "
            "EAS-SNN and for models that were trained here. What quantization cost an imported "
            "network is measured on export, and `eas-neuro info` shows any loss."
        )
    if hashlib.sha256(storage.read_bytes(path)).hexdigest() != bundle.checkpoint_sha256:
        raise UserError(
            f"{path} is not the checkpoint that this bundle was exported from. That was "
            f"{bundle.checkpoint_name}, whose SHA-256 begins {bundle.checkpoint_sha256[:12]}."
        )
    return load_checkpoint(path, bundle.stated_settings)


def float_disagreement(
    graph: Graph, network: "Network", windows: Iterable[NDArray], chained: bool = False
) -> dict[str, Disagreement]:
    """Compare each spiking layer with the float network's, when given the float inputs.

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

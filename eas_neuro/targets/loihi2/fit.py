"""The cores and chips that a graph needs. All of it is an estimate."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from eas_neuro import defaults
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.graph import Graph, Layer
from eas_neuro.targets.loihi2 import (
    ChipGraph,
    ConvLink,
    faults,
    lower,
    overflows,
    untested_features,
)
from eas_neuro.targets.loihi2.boards import Board, Chip, load_board
from eas_neuro.targets.loihi2.cores import Footprint, footprint
from eas_neuro.targets.loihi2.formats import ODD_WEIGHTS, REEXPORT

_SHOWN = 3


@dataclass(frozen=True, repr=False)
class Fit(Displayed):
    """An estimate of what a graph needs of a board, and of whether it fits.

    `populations` has the cores of everything on the chip, readouts included. `layers` is the same
    without mapping overhead: as if the chip had soft reset, sums, pooling and skips built in.
    `on_host` names the layers that read spikes, and yet cannot go to the chip.
    """

    board: Board
    chip: Chip
    graph: ChipGraph
    populations: list[Footprint]
    layers: list[Footprint]
    faults: list[str]
    on_host: list[str]
    board_name: str

    @property
    def cores(self) -> int:
        return sum(row.cores for row in self.populations)

    @property
    def chips(self) -> int:
        return math.ceil(self.cores / self.chip.cores)

    @property
    def readout_cores(self) -> int:
        return sum(row.cores for row in self.populations if row.population.role == "readout")

    @property
    def layer_cores(self) -> int:
        return sum(row.cores for row in self.layers)

    @property
    def layer_neurons(self) -> int:
        return sum(row.population.size for row in self.layers)

    @property
    def problems(self) -> list[str]:
        """Why no number of these chips can run it, a sentence for each."""
        found, chip = list(self.faults), self.chip
        for row in self.populations:
            if row.words > chip.synapse_words_per_core:
                found.append(
                    f"{row.population.name} needs {row.words:,} synapse words per core, "
                    f"and {chip.title} has {chip.synapse_words_per_core:,}."
                )
            if row in self._read and row.cores > chip.cores:
                found.append(
                    f"{row.population.name} takes {row.cores:,} cores, and what the host reads "
                    f"must lie on one chip, which has {chip.cores:,}."
                )
        return found

    @property
    def overflows(self) -> list[str]:
        """The sums that could leave their fields, which the loihi backend refuses."""
        return overflows(self.graph)

    @property
    def warnings(self) -> list[str]:
        """What could go wrong on a board, a sentence for each."""
        found = [
            f"{name} reads 256 columns or more. Intel's compiler warns that such a Conv may drop "
            "spikes near column 255."
            for name in untested_features.dropping_spikes(self.graph)
        ]
        if self.chips > 1 and any(row.cores > 1 for row in self._read):
            found.append(
                "Intel's compiler refuses an output that it has placed across two chips, and this "
                "estimate cannot tell where it will place them."
            )
        if unproved := self.overflows:
            others = f" {len(unproved) - 1} more can overflow." if unproved[1:] else ""
            found.append(f"{unproved[0]}{others} The loihi backend refuses that. {REEXPORT}")
        return found + [
            f"{name} stays on the host: it waits for a whole window of the chip's spikes."
            for name in self.on_host
        ]

    @property
    def without_precedent(self) -> dict[str, list[str]]:
        return untested_features.without_precedent(self.graph)

    @property
    def fits(self) -> bool:
        return self.chips <= self.board.chips and not self.problems

    @property
    def _read(self) -> list[Footprint]:
        read = {readout.population for readout in self.graph.readouts}
        return [row for row in self.populations if row.population in read]

    def summary(self) -> str:
        return "\n".join(self._sentences())

    def tables(self) -> list[Table]:
        graph = self.graph
        by_neurons = sum(row.cores for row in self.populations if row.limit == "neurons")
        needs = [
            ("Cores", self.cores),
            ("Cores limited by neurons", by_neurons),
            ("Cores limited by synapse memory", self.cores - by_neurons),
            ("Cores for the readout", self.readout_cores),
            ("Cores without mapping overhead", self.layer_cores),
            ("Neurons", graph.neurons),
            ("Neurons without mapping overhead", self.layer_neurons),
            ("Time steps between windows", graph.period),
            ("Time steps from input to output", graph.latency),
            ("Values that the host sends per window", graph.values_in),
            ("Voltages that it reads", graph.values_out),
        ]
        rows = [(name, f"{count:,}") for name, count in needs if self.populations]
        unproven = [
            (construct, short_name(first) + f" and {len(others):,} more" * bool(others))
            for construct, (first, *others) in self.without_precedent.items()
        ]
        return [
            Table(("Resource", "Estimate"), rows, title=f"On {self.chip.title}"),
            Table(("Construct", "In"), unproven, 2, "Not found in any public run on a board"),
        ]

    def details(self) -> list[Table]:
        headers = "Population", "Role", "Limit", "Neurons", "Synapse words per core", "Cores"
        rows = [
            (
                short_name(p.name),
                p.role,
                row.limit,
                *map("{:,}".format, (p.size, row.words, row.cores)),
            )
            for row in self.populations
            for p in [row.population]
        ]
        return [Table(headers, rows, 3)]

    def _sentences(self) -> Iterator[str]:
        if not self.populations:
            yield "Nothing in this model runs on the chip: none of its layers reads spikes."
            return
        verdict = "fits" if self.fits else "does not fit"
        if self.problems and self.chips <= self.board.chips:
            verdict = "cannot run as it is, though it has room on"
        yield (
            f"It {verdict} {self.board.title}: an estimated "
            f"{counted(self.cores, 'core')}, on {counted(self.chips, 'chip')}. "
            f"The board has {self.board.chips:,}."
        )
        for kind, sentences in (("problem", self.problems), ("warning", self.warnings)):
            yield from (f"{kind.capitalize()}: {sentence}" for sentence in sentences[:_SHOWN])
            if others := sentences[_SHOWN:]:
                yield f"`fit --json` lists {counted(len(others), f'more {kind}')}."
        # Odd weights need only a new export, as their own sentence says.
        too_large = any(ODD_WEIGHTS not in problem for problem in self.problems)
        if too_large or self.chips > self.board.chips:
            yield "To train a network that fits (an EAS-SNN before DATA becomes its teacher):"
            board = shlex.quote(self.board_name)
            yield f"    eas-neuro optimize DATA -o RUN --board {board}"


def fit(graph: Graph, board_name: str = defaults.BOARD) -> Fit:
    """Estimate the cores and chips that an integer graph needs, and compare them with a board.

    Args:
        graph: The integer graph.
        board_name: A packaged board's name, or the path of a TOML file.

    Returns:
        The estimate, with any problems and warnings.

    Raises:
        UserError: The board is unknown, or its file is malformed.
    """
    return fit_lowered(graph, lower(graph), board_name)


def fit_lowered(graph: Graph, lowered: ChipGraph, board_name: str = defaults.BOARD) -> Fit:
    """Do as `fit` does, for a graph that has been lowered already."""
    board, chip = load_board(board_name)
    populations = [
        footprint(p, [(c, lowered.populations[c.source].shape) for c in lowered.into(p.name)], chip)
        for p in lowered.on_chip
    ]
    layers, on_host = [], []
    for node in graph.nodes:
        if not (isinstance(node, Layer) and node.synapses):
            continue
        if population := lowered.populations.get(node.name):
            whole = [
                (
                    ConvLink(
                        "", "", c.weights, c.geometry, c.bits, c.exponent, c.dense, groups=c.groups
                    ),
                    population.shape,
                )
                for c in node.synapses
            ]
            layers.append(footprint(population, whole, chip))
        else:
            on_host.append(node.name)
    return Fit(
        board, chip, lowered, populations, layers, faults(graph, lowered), on_host, board_name
    )

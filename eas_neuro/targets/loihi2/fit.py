"""The cores and chips that a graph needs. All of it is an estimate."""

import math
from dataclasses import dataclass

from eas_neuro import defaults
from eas_neuro.graph import Graph, Layer
from eas_neuro.targets.loihi2 import ChipGraph, Convolution, faults, lower, overflows, precedent
from eas_neuro.targets.loihi2.boards import Board, Chip, load_board
from eas_neuro.targets.loihi2.cores import Footprint, footprint
from eas_neuro.targets.loihi2.formats import REEXPORT


@dataclass(frozen=True, repr=False)
class Fit:
    """What a graph needs of a board. Its `populations` include the readouts.

    `layers` is the same without mapping overhead: as if the chip had soft reset, sums, pooling and
    skips built in. `on_host` names the layers that read spikes, and yet cannot go to the chip.
    """

    board: Board
    chip: Chip
    graph: ChipGraph
    populations: list[Footprint]
    layers: list[Footprint]
    faults: list[str]
    on_host: list[str]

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
                    f"{row.population.name} needs {row.words:,} synapse words a core, "
                    f"and {chip.title} has {chip.synapse_words_per_core:,}."
                )
            if row in self._read and row.cores > chip.cores:
                found.append(
                    f"{row.population.name} takes {row.cores:,} cores, and what the host reads "
                    f"must lie on one chip, which has {chip.cores:,}."
                )
        return found

    @property
    def warnings(self) -> list[str]:
        """What could go wrong on a board, a sentence for each."""
        found = [
            f"{name} reads 256 columns or more. Intel's compiler warns that such a Conv may drop "
            "spikes near column 255."
            for name in precedent.dropping_spikes(self.graph)
        ]
        if self.chips > 1 and any(row.cores > 1 for row in self._read):
            found.append(
                "Intel's compiler refuses an output that it has placed across two chips, and this "
                "estimate cannot tell where it will place them."
            )
        if unproved := overflows(self.graph):
            others = f" {len(unproved) - 1} more can overflow." if unproved[1:] else ""
            found.append(f"{unproved[0]}{others} The loihi backend refuses that. {REEXPORT}")
        return found + [
            f"{name} stays on the host: it waits for a whole window of the chip's spikes."
            for name in self.on_host
        ]

    @property
    def without_precedent(self) -> dict[str, list[str]]:
        return precedent.without_precedent(self.graph)

    @property
    def fits(self) -> bool:
        return self.chips <= self.board.chips and not self.problems

    @property
    def _read(self) -> list[Footprint]:
        read = {readout.population for readout in self.graph.readouts}
        return [row for row in self.populations if row.population in read]

    def __repr__(self) -> str:
        return (
            f"It {'fits' if self.fits else 'does not fit'} {self.board.title}: an estimated "
            f"{self.cores:,} cores, on {self.chips:,} chip{'s' * (self.chips != 1)}. "
            f"The board has {self.board.chips:,}."
        )


def fit(graph: Graph, board_name: str = defaults.BOARD) -> Fit:
    """`board_name` is a packaged board, or the path of a TOML file."""
    return fit_lowered(graph, lower(graph), board_name)


def fit_lowered(graph: Graph, lowered: ChipGraph, board_name: str = defaults.BOARD) -> Fit:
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
                    Convolution("", "", c.weights, c.geometry, c.bits, dense=c.dense),
                    population.shape,
                )
                for c in node.synapses
            ]
            layers.append(footprint(population, whole, chip))
        else:
            on_host.append(node.name)
    return Fit(board, chip, lowered, populations, layers, faults(graph, lowered), on_host)

"""The cores and chips that a graph needs. All of it is an estimate."""

import math
from dataclasses import dataclass

from eas_neuro import defaults
from eas_neuro.graph import Graph, Layer
from eas_neuro.targets.loihi2 import ChipGraph, Convolution, lower
from eas_neuro.targets.loihi2.boards import Board, Chip, load_board
from eas_neuro.targets.loihi2.cores import Footprint, footprint


@dataclass(frozen=True)
class Fit:
    """`bare` is the layers alone, as if a chip had soft reset, bias, sums and skips built in."""

    board: Board
    chip: Chip
    graph: ChipGraph
    populations: list[Footprint]
    bare: list[Footprint]

    @property
    def cores(self) -> int:
        return sum(row.cores for row in self.populations)

    @property
    def chips(self) -> int:
        return math.ceil(self.cores / self.chip.cores)

    @property
    def bare_cores(self) -> int:
        return sum(row.cores for row in self.bare)

    @property
    def bare_neurons(self) -> int:
        return sum(row.population.size for row in self.bare)

    @property
    def oversized(self) -> list[Footprint]:
        """Populations in which one neuron has more synapses than a core holds."""
        return [row for row in self.populations if row.words > self.chip.synapse_words_per_core]

    @property
    def fits(self) -> bool:
        return self.chips <= self.board.chips and not self.oversized


def fit(graph: Graph, board_name: str = defaults.BOARD) -> Fit:
    """`board_name` is a packaged board, or the path of a TOML file."""
    board, chip = load_board(board_name)
    lowered = lower(graph)
    populations, bare = [], []
    for population in lowered.on_chip:
        incoming = [(c, lowered.populations[c.source].shape) for c in lowered.into(population.name)]
        populations.append(footprint(population, incoming, chip))
        if population.role == "layer" and isinstance(node := graph[population.name], Layer):
            (c,) = node.synapses
            whole = Convolution(node.sources[0], node.name, c.weights, c.stride[0], c.bits)
            bare.append(footprint(population, [(whole, population.shape)], chip))
    return Fit(board, chip, lowered, populations, bare)

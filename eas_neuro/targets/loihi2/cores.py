"""How a population is cut into tiles, one for each core. It is an estimate of Intel's compiler.

A tile spans the shorter side of the picture, and a power of two of the longer side. It holds all
the channels if it can, and otherwise a power of two of them. Each axon that reaches it takes one
synapse word, and one more for each full word of weights. A Conv's pixels share their words.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from eas_neuro.targets.loihi2 import Connection, Convolution, Population, pixel_links
from eas_neuro.targets.loihi2.boards import Chip

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Footprint:
    """`words` is the synapse memory of the fullest core. `limit` is what stops a larger tile."""

    population: Population
    tile: Shape
    words: int
    cores: int
    limit: str


def footprint(
    population: Population, incoming: Sequence[tuple[Connection, Shape]], chip: Chip
) -> Footprint:
    """Each incoming connection comes with its source's shape.

    If not even one neuron's synapses fit a core, the result has more `words` than the chip.
    """
    shape = population.shape

    def words(tile: Shape) -> int:
        return sum(_words(link, source, shape, tile, chip) for link, source in incoming)

    def cores(tile: Shape) -> int:
        return math.prod(-(-side // part) for side, part in zip(shape, tile, strict=True))

    small = [[t for t in group if math.prod(t) <= chip.neurons_per_core] for group in _tiles(shape)]
    fitting = ([t for t in group if words(t) <= chip.synapse_words_per_core] for group in small)
    tile = min(next(filter(None, fitting), [(1, 1, 1)]), key=cores)
    by_neurons = min(map(cores, next(filter(None, small))))
    limit = "neurons" if cores(tile) <= by_neurons else "synapse memory"
    return Footprint(population, tile, words(tile), cores(tile), limit)


def _tiles(shape: Shape) -> list[list[Shape]]:
    """Groups of candidates. A later group is for when nothing in an earlier one fits."""
    width, height, channels = shape
    shorter, longer = sorted((width, height))
    return [
        [
            (span, length, share) if width <= height else (length, span, share)
            for share in shares
            for length in _sizes(longer)
        ]
        for span in _sizes(shorter)
        for shares in ([channels], _sizes(channels)[1:])
    ]


def _sizes(whole: int) -> list[int]:
    """The whole, and then the powers of two below it."""
    return [whole, *(1 << power for power in reversed(range((whole - 1).bit_length())))]


def _words(link: Connection, source: Shape, target: Shape, tile: Shape, chip: Chip) -> int:
    if isinstance(link, Convolution):
        return link.weights[0].size * (tile[2] * link.bits // chip.word_bits + 1)
    sides = [_reach(target[axis], source[axis], link.reach, tile[axis]) for axis in (0, 1)]
    pixels, pairs = map(math.prod, zip(*sides, strict=True))
    fan_out, bits = -(-pairs // pixels), link.bits + link.delay.bit_length()
    if link.weights.ndim == 1:
        # These targets are not neighbours in the core, so each synapse also holds an address.
        axons, bits = pixels * tile[2], bits + (chip.neurons_per_core - 1).bit_length()
    else:
        read = source[2] if link.purpose == "weights" else np.count_nonzero(link.weights.any(0))
        axons, fan_out = pixels * int(read), fan_out * tile[2]
    return axons * (fan_out * bits // chip.word_bits + 1)


@cache
def _reach(target_side: int, source_side: int, reach: int, length: int) -> tuple[int, int]:
    """Along one axis of the middle tile: the source pixels that reach it, and the linked pairs."""
    start = target_side // length // 2 * length
    links = pixel_links(target_side, source_side, reach)[start : start + length]
    return int(links.any(0).sum()), int(links.sum())

"""How a population is cut into tiles, one for each core. It is an estimate of Intel's compiler.

A tile spans the shorter side of the picture, and a power of two of the longer side. It holds all
the channels if it can, and otherwise a power of two of them. Each axon that reaches it takes one
synapse word, and one more for each full word of weights. A Conv's pixels share their words.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eas_neuro.targets.loihi2 import ConvLink, Link, Population, SparseLink
from eas_neuro.targets.loihi2.boards import Chip
from eas_neuro.targets.loihi2.parts import Shape

# In Intel's table for PilotNet, an 8-bit weight of a Dense takes about 16 bits.
_DENSE_INDEX_BITS = 8


@dataclass(frozen=True)
class Footprint:
    """The cores that a population takes, each of which holds one `tile` of it.

    `words` is the synapse memory of the fullest core. `limit` is what stops a larger tile.
    """

    population: Population
    tile: Shape
    words: int
    cores: int
    limit: str


def footprint(
    population: Population, incoming: Sequence[tuple[Link, Shape]], chip: Chip
) -> Footprint:
    """Cut a population into the largest tiles that fit a core.

    Each incoming connection comes with its source's shape. If not even one neuron's synapses fit a
    core, the result has more `words` than the chip.
    """
    shape = population.shape

    costs = [_words(link, source, shape, chip) for link, source in incoming]

    def words(tile: Shape) -> int:
        return sum(cost(tile) for cost in costs)

    def cores(tile: Shape) -> int:
        return math.prod(-(-side // part) for side, part in zip(shape, tile, strict=True))

    small = [[t for t in group if math.prod(t) <= chip.neurons_per_core] for group in _tiles(shape)]
    fitting = ([t for t in group if words(t) <= chip.synapse_words_per_core] for group in small)
    tile = min(next(filter(None, fitting), [(1, 1, 1)]), key=cores)
    by_neurons = min(map(cores, next(filter(None, small))))
    limit = "neurons" if cores(tile) <= by_neurons else "synapse memory"
    return Footprint(population, tile, words(tile), cores(tile), limit)


def _tiles(shape: Shape) -> list[list[Shape]]:
    """List the candidate tiles in groups. A later group is tried if no earlier tile fits."""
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
    """List a length, and then the powers of two below it."""
    return [whole, *(1 << power for power in reversed(range((whole - 1).bit_length())))]


def _words(link: Link, source: Shape, target: Shape, chip: Chip) -> Callable[[Shape], int]:
    """Give a function from a tile to the words that a connection takes in its core."""
    if isinstance(link, ConvLink):
        return _conv_words(link, chip)
    return _sparse_words(link, source, target, chip)


def _conv_words(link: ConvLink, chip: Chip) -> Callable[[Shape], int]:
    bits, width = link.field_bits + _DENSE_INDEX_BITS * link.dense, len(link.weights) // link.groups

    def words(tile: Shape) -> int:
        # Only the axons of the tile's own groups reach it, each with a weight for one group.
        groups, fan_out = -(-tile[2] // width), min(tile[2], width)
        return groups * link.weights[0].size * (fan_out * bits // chip.word_bits + 1)

    return words


def _sparse_words(
    link: SparseLink, source: Shape, target: Shape, chip: Chip
) -> Callable[[Shape], int]:
    links = [link.pixel_links(axis, target, source) for axis in (0, 1)]
    bits, matrix = link.bits + link.delay.bit_length(), link.weights.ndim == 2
    read = source[2]
    if matrix and link.purpose != "weights":
        read = int(np.count_nonzero(link.weights.any(0)))
    if scattered := not matrix or link.purpose in ("pool", "upsample"):
        # These targets are not neighbours in the core, so each synapse also holds an address.
        bits += (chip.neurons_per_core - 1).bit_length()
    each = np.count_nonzero(link.weights, axis=1).max() if matrix else 1

    def words(tile: Shape) -> int:
        sides = map(_middle, links, tile)
        pixels, pairs = map(math.prod, zip(*sides, strict=True))
        synapses = tile[2] * int(each if scattered else read)
        channels = min(read, synapses)
        fan_out = -(-pairs // max(pixels, 1)) * -(-synapses // max(channels, 1))
        return pixels * channels * (fan_out * bits // chip.word_bits + 1)

    return words


def _middle(links: NDArray, length: int) -> tuple[int, int]:
    """Count the source pixels that reach the middle tile along one axis, and the linked pairs."""
    start = len(links) // length // 2 * length
    tile = links[start : start + length]
    return int(tile.any(0).sum()), int(tile.sum())

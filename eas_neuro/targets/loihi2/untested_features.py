"""What a chip graph has that no public run on a board was found to have.

Those runs are lava-dl's tutorials: chains of one Conv or Dense into one population, with kernels of
1 or 3 and strides of 1 or 2, and one adapter at each end.
"""

from collections import Counter

from eas_neuro.targets.loihi2.parts import ChipGraph, ConvLink, SparseLink

_KERNELS, _STRIDES = {(1, 1), (3, 3)}, {1, 2}
# Intel's compiler warns that a Conv may drop spikes from input columns n * 256 - 1.
_COLUMNS = 256


def without_precedent(chip: ChipGraph) -> dict[str, list[str]]:
    """Name each construct that no public run has, with the populations that use it."""
    convs = _convs(chip)
    sparse = [c for c in chip.connections if isinstance(c, SparseLink)]
    readers = Counter(c.source for c in chip.connections if c.purpose != "reset")
    found = {
        "several connections into one population": [
            p.name for p in chip.on_chip if len(chip.into(p.name)) > 1
        ],
        "several connections out of one population": [n for n in readers if readers[n] > 1],
        "Sparse synapses": [c.target for c in sparse if not c.delay],
        "DelaySparse synapses": [c.target for c in sparse if c.delay],
        "a kernel other than 1x1 or 3x3": [
            c.target for c in convs if c.geometry.kernel not in _KERNELS
        ],
        "a stride other than 1 or 2": [c.target for c in convs if {*c.geometry.stride} - _STRIDES],
        "a Conv with groups": [c.target for c in convs if c.groups > 1],
        "a Conv with a weight exponent": [c.target for c in convs if c.exponent > 1],
        "several inputs": [p.name for p in chip.inputs if len(chip.inputs) > 1],
        "several readouts": [r.population.name for r in chip.readouts if len(chip.readouts) > 1],
    }
    return {construct: list(dict.fromkeys(names)) for construct, names in found.items() if names}


def dropping_spikes(chip: ChipGraph) -> list[str]:
    """The layers that Intel's compiler would warn of, for an input that is too wide."""
    wide = (c.target for c in _convs(chip) if chip.populations[c.source].shape[0] >= _COLUMNS)
    return list(dict.fromkeys(wide))


def _convs(chip: ChipGraph) -> list[ConvLink]:
    return [c for c in chip.connections if isinstance(c, ConvLink) and not c.dense]

"""The check that every constant of a chip graph fits the field that holds it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from eas_neuro.graph import GraphError
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.parts import (
    DELAY_MAX,
    FORGET,
    ChipGraph,
    Connection,
    Population,
    Synapses,
)

VTH_MAX = (1 << 17) - 1
STATE_MAX = (1 << 23) - 1

_Field = tuple[str, ArrayLike, int, int]


def check_fields(chip: ChipGraph) -> None:
    fields = [(p.name, field) for p in chip.on_chip for field in _neuron_fields(p)]
    fields += [(c.target, field) for c in chip.connections for field in _synapse_fields(c)]
    for owner, (name, values, low, high) in fields:
        least, most = int(np.min(values)), int(np.max(values))
        if least < low or most > high:
            raise GraphError(
                f"{owner} needs {name} of {least if least < low else most:,}, "
                f"and Loihi 2 holds {low:,} to {high:,}."
            )


def _neuron_fields(population: Population) -> Iterator[_Field]:
    yield "a decay", [population.du, population.dv], 0, FORGET
    yield "a threshold", population.vth, 0, VTH_MAX
    yield "a voltage", population.v, -STATE_MAX, STATE_MAX
    mantissa_max = formats.BIAS_MANTISSA_MAX
    yield "a bias mantissa", population.bias_mant, -mantissa_max - 1, mantissa_max
    yield "a bias exponent", population.bias_exp, 0, formats.EXPONENT_MAX


def _synapse_fields(connection: Connection) -> Iterator[_Field]:
    weights, name = connection.weights, f"a {connection.purpose} mantissa"
    if weights.min() < 0 < weights.max():
        yield name, weights, -formats.SIGNED_MANTISSA_MAX - 1, formats.SIGNED_MANTISSA_MAX
    else:
        yield name, weights, -formats.UNSIGNED_MANTISSA_MAX, formats.UNSIGNED_MANTISSA_MAX
    if isinstance(connection, Synapses):
        yield f"a {connection.purpose} exponent", connection.exponent, 0, formats.EXPONENT_MAX
        yield "a delay", connection.delay, 0, DELAY_MAX

"""The proofs that a chip graph's constants and sums fit their fields."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro import arithmetic as rule
from eas_neuro.graph import Graph, Layer, SoftLIF
from eas_neuro.targets.loihi2 import formats
from eas_neuro.targets.loihi2.parts import FORGET, ChipGraph, Link, Population, SparseLink
from eas_neuro.targets.loihi2.schedule import silent_when_idle

_Field = tuple[str, ArrayLike, int, int]


def faults(graph: Graph, chip: ChipGraph) -> list[str]:
    """List what the chip cannot hold, a sentence for each. Any of it would change spikes."""
    fields = [(p.name, field) for p in chip.on_chip for field in _neuron_fields(p)]
    fields += [(c.target, field) for c in chip.connections for field in _synapse_fields(c)]
    found = []
    for owner, (name, values, low, high) in fields:
        least, most = int(np.min(values)), int(np.max(values))
        if least < low or most > high:
            found.append(
                f"{owner} needs {name} of {least if least < low else most:,}, "
                f"and Loihi 2 holds {low:,} to {high:,}."
            )
    odd = (link.target for link in chip.connections if _loses_lowest_bit(link))
    found += [f"{name} has {formats.ODD_WEIGHTS}." for name in dict.fromkeys(odd)]
    layers = [x for x in graph.nodes if isinstance(x, Layer) and x.synapses]
    layers = [layer for layer in layers if layer.name in chip.populations]
    silent = silent_when_idle(graph, layers)
    for layer in layers:
        found += [f"{layer.name} has {x}." for x in _layer_faults(graph, layer, silent)]
    return found


def overflows(chip: ChipGraph) -> list[str]:
    """List the sums that some input could take out of their field, a sentence for each."""
    found = []
    for population in chip.on_chip:
        name, (high, low) = population.name, input_bounds(chip, population)
        if high.max() > formats.INPUT_MAX or low.max() > formats.INPUT_MAX + 1:
            worst = high.max() if high.max() > formats.INPUT_MAX else -low.max()
            found.append(f"{name}'s input can add up to {worst:,}, which is over 16 bits.")
        elif population.role == "integrator":
            steps, decay = population.reset_interval, 1 - population.dv / rule.DECAY_ONE
            kept = (FORGET - population.du) / rule.DECAY_ONE
            highest = (high << rule.INPUT_SHIFT) * rule.build_up(steps, decay, kept)
            highest += (population.bias_mant << population.bias_exp) * rule.build_up(steps, decay)
            if highest.max() > population.vth << rule.INPUT_SHIFT:
                found.append(f"{name} only integrates, and can reach the highest threshold.")
    return found


def input_bounds(chip: ChipGraph, population: Population) -> NDArray:
    """For each channel, the most that a step's synapses can add, and the most they can subtract.

    These bound every partial sum too. When blanking arrives, all sources are silent.
    """
    active, reset, blank = np.zeros((3, 2, population.shape[2]), np.int64)
    for link in chip.into(population.name):
        source, rows = chip.populations[link.source], link.weights.reshape(len(link.weights), -1)
        signed = np.stack([rows.clip(min=0), rows.clip(max=0)])
        if source.role == "clock":
            bound = np.abs(signed).max(2).astype(np.int64)
        else:
            pixels = math.prod(link.geometry.kernel) if isinstance(link, SparseLink) else 1
            bound = np.abs(signed.sum(2, dtype=np.int64)) * pixels * source.peak
        total = {"reset": reset, "blank": blank}.get(link.purpose, active)
        total += bound << link.exponent
    return np.maximum(active, blank) + reset


def _loses_lowest_bit(link: Link) -> bool:
    conv = not (isinstance(link, SparseLink) or link.dense)
    return conv and formats.loses_lowest_bit(link.weights, link.exponent)


def _neuron_fields(population: Population) -> Iterator[_Field]:
    yield "a decay", [population.du, population.dv], 0, FORGET
    yield "a threshold", population.vth, 0, formats.VTH_MAX
    yield "a voltage", population.v, -rule.POTENTIAL_MAX, rule.POTENTIAL_MAX
    mantissa_max = formats.BIAS_MANTISSA_MAX
    yield "a bias mantissa", population.bias_mant, -mantissa_max - 1, mantissa_max
    yield "a bias exponent", population.bias_exp, 0, formats.EXPONENT_MAX


def _synapse_fields(connection: Link) -> Iterator[_Field]:
    weights, name = connection.weights, f"a {connection.purpose} mantissa"
    if formats.has_mixed_signs(weights):
        yield name, weights, -formats.SIGNED_MANTISSA_MAX - 1, formats.SIGNED_MANTISSA_MAX
    else:
        yield name, weights, -formats.UNSIGNED_MANTISSA_MAX, formats.UNSIGNED_MANTISSA_MAX
    yield f"a {connection.purpose} exponent", connection.exponent, 0, formats.EXPONENT_MAX
    if isinstance(connection, SparseLink):
        yield "a delay", connection.delay, 0, formats.DELAY_MAX
    elif not connection.dense:
        for name, sizes in vars(connection.geometry).items():
            yield f"a {name}", sizes, 0, formats.CONV_SIZE_MAX


def _layer_faults(graph: Graph, layer: Layer, silent: set[str]) -> Iterator[str]:
    neurons = layer.neurons
    assert neurons
    exponents: dict[str, ArrayLike] = {
        "bias": formats.exponent_for(neurons.bias, formats.BIAS_MANTISSA_MAX)
    }
    if isinstance(neurons, SoftLIF):
        exponents = {
            "bias": formats.shared_exponent(neurons.bias, formats.SIGNED_MANTISSA_MAX),
            "reset": formats.shared_exponent(neurons.reset, formats.UNSIGNED_MANTISSA_MAX),
            "threshold": formats.exponent_for(neurons.threshold, formats.BIAS_MANTISSA_MAX),
        }
        bound = neurons.membrane_bound(layer.bounds(graph.reads(layer)).max(0), graph.steps).max()
        if bound > formats.MEMBRANE_MAX:
            yield f"a membrane potential of up to {bound:,.0f}, over {formats.MEMBRANE_MAX:,}"
    elif neurons.current_decay:
        if (bias := neurons.current_bias) is not None:
            exponents["current_bias"] = formats.shared_exponent(bias, formats.SIGNED_MANTISSA_MAX)
        if layer.name in silent and neurons.bias.max() > 0:
            yield (
                "current-based neurons with a positive bias on their potential, which could fire "
                "between windows and disturb the soft reset of a later layer"
            )
    for name, exponent in exponents.items():
        if (getattr(neurons, name) % np.left_shift(1, exponent)).any():
            yield f"a {name.replace('_', ' ')} that the chip's mantissa and exponent cannot hold"

"""The compiler's passes, in order."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from numpy.typing import NDArray

from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.compiler.calibration import input_moments
from eas_neuro.compiler.connecting import connect_neurons
from eas_neuro.compiler.folding import (
    absorb_flatten,
    average_first,
    cascade_pools,
    fold_batch_norm,
    fuse_activation,
)
from eas_neuro.compiler.host import host_part, quantize_host
from eas_neuro.compiler.partition import spiking_part
from eas_neuro.compiler.quantization import quantize
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.graph import Graph

# Each gives a float graph that computes the same.
FLOAT_PASSES = (
    fold_batch_norm,
    fuse_activation,
    absorb_flatten,
    cascade_pools,
    average_first,
    connect_neurons,
)


class Compiled(NamedTuple):
    """A compiled network: an integer `graph`, and a float `host` graph that reads its outputs."""

    graph: Graph
    host: Graph


def prepare(graph: Graph) -> Graph:
    """Rewrite a float graph, with the same results, so that neurons read plain convolutions."""
    return reduce(lambda graph, rewrite: rewrite(graph), FLOAT_PASSES, graph)


def compile_graph(
    graph: Graph,
    recipe: QuantizationRecipe | None = None,
    calibration: Iterable[NDArray] | None = None,
    tuned_bits: int | None = None,
) -> Compiled:
    """Split a float network at its last spike, and quantize the spiking part for Loihi 2.

    Args:
        graph: The float graph.
        recipe: The widths of the weights, by default 8 bits throughout.
        calibration: Input windows, against which the weights are rounded.
        tuned_bits: The width that quantization-aware training used, if there was any.

    Returns:
        The integer graph and its host graph.

    Raises:
        GraphError: An op has no integer form.
        UserError: A pattern of the recipe matches no layer.
    """
    recipe, graph = recipe or QuantizationRecipe(), prepare(graph)
    spiking = spiking_part(graph)
    recipe.check_patterns(list(graph.edges))
    bits = recipe.widths(tuned_bits or WEIGHT_BITS)
    moments = {} if calibration is None else input_moments(spiking, calibration)
    # Quantization-aware training has learned to live with plain rounding at its own width.
    integer = quantize(spiking, bits, {k: m for k, m in moments.items() if bits(k) != tuned_bits})
    host = host_part(graph, integer)
    return Compiled(integer, quantize_host(host) if recipe.ann_bits == 8 else host)

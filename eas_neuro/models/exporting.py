"""A model's configuration and weights as the compiler takes them."""

from collections.abc import Mapping

from numpy.typing import NDArray

from eas_neuro.bundle import Provenance
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.float_graph import float_graph
from eas_neuro.settings import DEFAULT

FLIP_PROB = "flip_prob"
"""In a provenance's configuration, the share of training windows that were mirrored, if known."""


def provenance_of(
    config: ModelConfig, name: str = "", sha256: str = "", sources: Mapping[str, str] | None = None
) -> Provenance:
    """The record of a model that came from the file `name`, with its settings' sources."""
    sources = sources or dict.fromkeys(config.values(), DEFAULT)
    return Provenance(name, sha256, config.own_values, sources, tuple(config.trained_with))


def float_network(
    config: ModelConfig,
    weights: Mapping[str, NDArray] | None = None,
    provenance: Provenance | None = None,
    tuned_bits: int | None = None,
) -> FloatNetwork:
    """Make the network that the compiler takes.

    Without `weights`, it serves for sizes and counts, and hardly a neuron fires.
    """
    described = config.input, config.task, provenance or provenance_of(config)
    graph, sample = float_graph(config, weights), synthetic_sample(config.input)
    return FloatNetwork(graph, *described, sample, tuned_bits)

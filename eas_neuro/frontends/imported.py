"""What the importers of other people's networks share: their settings, and their bundle."""

from collections.abc import Mapping
from typing import Any

from eas_neuro.bundle import Bundle, RandomSample
from eas_neuro.compiler import Compiled
from eas_neuro.errors import UserError
from eas_neuro.graph import Graph
from eas_neuro.settings import ASSUMED, DEFAULT, Settings, canonical, display, resolve

# The stages of an imported network: up to its last spike, and after it.
SPIKING, HOST = "backbone", "head"
# The share of a random sample's inputs that spike, where no example tells.
SAMPLE_RATE = 0.1


def imported_settings(
    graph: Graph, overrides: Mapping[str, Any] | None = None
) -> tuple[Settings, dict[str, str]]:
    """How events become this network's input, and where each setting came from."""
    edge, given = graph.input.edge, canonical(overrides or {})
    shown: dict[str, Any] = {"T": graph.steps, "Tm": edge.steps, "input_size": edge.shape[1:3]}
    shown |= {"architecture": "imported", "max_count": edge.peak if edge.spikes else None}
    settings, sources = resolve({"--set": given, "the network": shown})
    for name in given:
        if name not in settings.relevant:
            raise UserError(f"An imported network has {', '.join(settings.relevant)}, not {name}.")
        if name in shown and getattr(settings, name) != shown[name]:
            raise UserError(f"The network has {name}={display(shown[name])}, which cannot change.")
    # Only the length of a window is left to guess, and only a network of events has one.
    guessed = {"window"} if edge.channels == settings.in_dim and "H" in edge.axes else set()
    return settings, {
        name: DEFAULT if source == ASSUMED and name not in guessed else source
        for name, source in sources.items()
    }


def imported_bundle(
    compiled: Compiled,
    name: str,
    sha256: str,
    overrides: Mapping[str, Any] | None = None,
    sample_rate: float = SAMPLE_RATE,
) -> Bundle:
    sample = RandomSample(compiled.graph.input.shape, sample_rate)
    return Bundle(*compiled, *imported_settings(compiled.graph, overrides), name, sha256, sample)

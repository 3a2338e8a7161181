"""What the importers of other people's networks share: their settings, and their provenance."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eas_neuro.bundle import LayerLoss, Provenance, RandomSample
from eas_neuro.description import TASK_SETTINGS, build_input, choose_task, task_settings
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec
from eas_neuro.graph import Graph
from eas_neuro.settings import (
    ASSUMED,
    DEFAULT,
    Layers,
    SettingGroup,
    Steps,
    build,
    display,
    merge,
)
from eas_neuro.tasks import Task

# The stages of an imported network: up to its last spike, and after it.
SPIKING, HOST = "backbone", "head"
# The share of a random sample's inputs that spike, where no example tells.
SAMPLE_RATE = 0.1

_INPUT_SETTINGS = ("Tm", "window", "input_size", "max_count", "sensor", "binning", "resize")
SETTING_NAMES = ("T", *_INPUT_SETTINGS, *TASK_SETTINGS)
"""The settings that any imported network takes."""
_DEFAULTS = {"binning": "fixed", "resize": "sum", "saturates": False}


class Described(NamedTuple):
    """The fields of an imported network's `FloatNetwork` or `Bundle` that follow its graphs."""

    input: InputSpec
    task: Task
    provenance: Provenance
    sample: RandomSample


class _Timing(SettingGroup):
    T: Steps = 1


def read_input(layers: Layers) -> tuple[int, InputSpec]:
    """Check settings before there is a graph, and give `T` and the input specification."""
    values, sources = merge(layers, SETTING_NAMES)
    return build(_Timing, values, sources).T, build(InputSpec, values, sources)


def describe_imported(
    graph: Graph,
    name: str,
    sha256: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    host: Graph | None = None,
    sample_rate: float = SAMPLE_RATE,
    losses: Sequence[LayerLoss] = (),
) -> Described:
    """Decide how events become an imported network's input, and what its output means.

    Args:
        graph: The graph that reads the input.
        name: The file or the module that it came from.
        sha256: Its hash.
        overrides: The user's settings, among `SETTING_NAMES`.
        host: The graph that gives the outputs, if that is another.
        sample_rate: The share of the inputs that spike in the stored sample.
        losses: What quantization was measured to cost its layers.

    Raises:
        UserError: A setting is unknown or wrong, or contradicts the graph.
    """
    x, last = graph.input.edge, host or graph
    shown: dict[str, Any] = {"T": graph.steps, "Tm": x.steps, "input_size": x.shape[1:3]}
    shown["max_count"] = x.peak if x.spikes else None
    layers = {"--set": overrides or {}, "the network": shown}
    (values, stated), (steps, _) = merge(layers, SETTING_NAMES), read_input(layers)
    outputs = [last.edges[output] for output in last.outputs]
    task = choose_task({"task": "arrays"}, values, stated, outputs)
    spec = build_input(_DEFAULTS | values, stated, task)
    found = {"T": steps, **spec.model_dump()}
    for key in (key for key in shown if found[key] != shown[key]):
        raise UserError(f"The network has {key}={display(shown[key])}, which cannot change.")
    sources = dict.fromkeys(("architecture", "T", *_INPUT_SETTINGS, *task_settings(task)), DEFAULT)
    # Only the length of a window is left to guess, and only a network of events has one.
    if x.channels == spec.in_dim and "H" in x.axes:
        sources["window"] = ASSUMED
    own = {"architecture": "imported", "T": steps}
    origin = Provenance(name, sha256, own, sources | stated, own_axes=True, losses=tuple(losses))
    return Described(spec, task, origin, RandomSample(graph.input.shape, sample_rate))

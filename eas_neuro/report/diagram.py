"""The network as a column of modules, each on the host or on the chip."""

from dataclasses import dataclass, field

from eas_neuro.frontends.eas_snn.architecture import SLICES, Layer, layers
from eas_neuro.graph import Graph
from eas_neuro.report.energy_text import short_name
from eas_neuro.settings import Settings
from eas_neuro.targets.loihi2 import placement


@dataclass
class Module:
    """`shape` is that of its output. `sources` are the rows of the modules that it reads."""

    name: str
    place: str
    shape: tuple[int, int, int]
    sources: set[int] = field(default_factory=set)


def modules(graph: Graph, settings: Settings) -> list[Module]:
    height, width = settings.input_size
    shape = height, width, settings.in_dim
    column = [Module("event bins", "host", shape), Module("sampler", "host", shape, {0})]
    rows = {SLICES: 1}
    for layer in layers(settings):
        if layer.kind in ("rate", "upsample"):
            rows[layer.name] = rows[layer.sources[0]]
            continue
        if column[-1].name != (name := _module_name(layer)):
            place = placement(graph[layer.name])[0] if layer.name in graph.edges else "host"
            column.append(Module(name, place, shape))
        channels = 5 + settings.num_classes if layer.kind == "predict" else layer.channels
        column[-1].shape = height // layer.reduction, width // layer.reduction, channels
        rows[layer.name] = len(column) - 1
        column[-1].sources |= {rows[source] for source in layer.sources} - {len(column) - 1}
    return column


def _module_name(layer: Layer) -> str:
    parts = short_name(layer.name).split(".")
    if layer.stage == "head":
        return f"{'predictors' if layer.kind == 'predict' else 'head'} {parts[2]}"
    return ".".join(parts[: 2 if parts[0].startswith("dark") else 1])

"""Firing rates by layer, and the spikes and membrane potentials of chosen layers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.analysis.traces import Trace, trace_layers
from eas_neuro.api.profiling import distinct
from eas_neuro.bundle import Model
from eas_neuro.display import Displayed, Table, counted, short_name
from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.report.figures import PICTURE_SUFFIXES, check_suffix, save_figure
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.layers import select
from eas_neuro.runtime.models import open_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Neurons that fire at nearly every step say as little as silent ones, and cost the most.
SATURATED_RATE = 0.9
_SHOWN_LAYERS = 12
SUFFIXES = (*PICTURE_SUFFIXES, ".npz")


@dataclass(frozen=True, eq=False)
class LayerActivity:
    """One layer's firing rates: its spikes per neuron and step, over all windows."""

    name: str
    neurons: int
    channel_rates: NDArray

    @property
    def firing_rate(self) -> float:
        return float(self.channel_rates.mean())

    @property
    def dead_channels(self) -> int:
        return int((self.channel_rates == 0).sum())

    @property
    def saturated_channels(self) -> int:
        return int((self.channel_rates >= SATURATED_RATE).sum())

    @property
    def flag(self) -> str:
        if not self.firing_rate:
            return "dead"
        return "saturated" if self.firing_rate >= SATURATED_RATE else ""


@dataclass(frozen=True, eq=False, repr=False)
class Inspection(Displayed):
    """How active each layer is.

    Attributes:
        windows: How many windows ran.
        layers: Each spiking layer's firing rates, after the sampler's if there is one.
        traces: The chosen layers' spikes and membrane potentials, in one window.
        window: That window's index, from 0.
        time: Its end, in microseconds.
    """

    windows: int
    layers: list[LayerActivity]
    traces: Mapping[str, Trace]
    window: int
    time: int
    has_sampler: bool = False

    @property
    def dead(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.flag == "dead"]

    @property
    def saturated(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.flag == "saturated"]

    def summary(self) -> str:
        rates = [layer.firing_rate for layer in self.layers]
        layers = counted(len(rates) - self.has_sampler, "spiking layer")
        layers += " and the sampler," * self.has_sampler
        flagged = [
            f"{counted(len(names), f'{flag} layer')}: {', '.join(map(short_name, names))}."
            for flag, names in (("dead", self.dead), ("saturated", self.saturated))
            if names
        ]
        return "\n".join(flagged or ["No layer is dead or saturated."]) + (
            f"\nFiring rates span {min(rates):.2%} to {max(rates):.2%}, in "
            f"{layers} over {counted(self.windows, 'window')}."
        )

    def tables(self) -> list[Table]:
        """The traced layers. Without any, all that fit a screen, with the most notable first."""
        if self.traces:
            return [self._table([x for x in self.layers if x.name in self.traces])]
        if len(self.layers) <= _SHOWN_LAYERS:
            return [self._table(self.layers)]
        notable = sorted(self.layers, key=lambda x: (not x.flag, -x.firing_rate))[:_SHOWN_LAYERS]
        title = "The dead, the saturated and the most active layers (--verbose lists all)"
        return [self._table(notable, title)]

    def details(self) -> list[Table]:
        hidden = len(self.tables()[0].rows) < len(self.layers)
        return [self._table(self.layers, "Every layer")] if hidden else []

    def _table(self, layers: list[LayerActivity], title: str = "") -> Table:
        headers = "Layer", "Flag", "Neurons", "Firing rate", "Channels", "Dead", "Saturated"
        rows = [
            (
                *(short_name(x.name), x.flag, f"{x.neurons:,}", f"{x.firing_rate:.2%}"),
                *map(str, (len(x.channel_rates), x.dead_channels, x.saturated_channels)),
            )
            for x in layers
        ]
        return Table(headers, rows, 2, title)

    def arrays(self) -> dict[str, NDArray]:
        """What `save` puts in a .npz file, under `LAYER/WHAT`."""
        arrays = {f"{layer.name}/channel_rates": layer.channel_rates for layer in self.layers}
        for name, trace in self.traces.items():
            arrays |= {f"{name}/{key}": x for key, x in vars(trace).items() if x is not None}
        return arrays

    def figure(self) -> "Figure":
        """Draw each traced layer's firing map, raster and potentials, or else all rates."""
        from eas_neuro.analysis.figures import rates_figure, traces_figure

        if self.traces:
            return traces_figure(self.traces, self.window, self.time)
        return rates_figure([(x.name, x.firing_rate, x.flag) for x in self.layers])

    def save(self, path: str | PathLike[str]) -> None:
        """Write a picture as .png, .svg or .pdf, or the arrays as .npz."""
        if check_suffix(Path(path), SUFFIXES) != ".npz":
            return save_figure(self.figure(), Path(path))
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **self.arrays())


def inspect(
    model: Model | str | PathLike[str],
    events: Events = None,
    backend: str = "cpu",
    *,
    layers: str | Iterable[str] = (),
    window: int | None = None,
    every: float = defaults.EVERY_MS,
    threads: int | None = None,
    track: Track = untracked,
) -> Inspection:
    """Measure every spiking layer's firing rate, and trace chosen layers.

    Args:
        model: A bundle, or the path of a bundle or of a checkpoint, which runs in float.
        events: A recording, a split or an array. By default, the model's sample.
        backend: Where a bundle runs.
        layers: The layers whose spikes and potentials to trace, by name or as shell patterns.
        window: The window to trace, from 0. By default, the one where they fire most.
        every: The milliseconds between windows.
        threads: How many CPU threads to use.
        track: Wraps the windows, given their number, to show progress.

    Returns:
        The rates, the `dead` and `saturated` layers, and the traces.

    Raises:
        UserError: There is no such layer or window, or the network has no spiking neurons.
    """
    model = open_model(model)
    graph, data = model.running_graph, open_data(model, events)
    names = [node.fires for node in graph.nodes if node.fires]
    chosen = select(graph, layers, names)
    frames, count = model.task.frames(data, model.input, every)
    if not (names and count):
        raise UserError("There is nothing to inspect without spiking neurons and a window.")
    if window is not None and not 0 <= window < count:
        raise UserError(
            f"The windows are numbered from 0 to {count - 1}, and there is no {window}."
        )

    by_channel = {name: np.zeros(graph.edges[name].channels) for name in names}
    by_pixel = {name: np.zeros(graph.edges[name].shape[1:3]) for name in chosen}
    seen, most = 0, -1
    with Detector(model, backend, threads=threads, watch=names) as detector:
        for result, alike in distinct(detector.process(track(frames, count))):
            for name, total in by_channel.items():
                total += alike * _by_channel(result.values[name])
            for name, total in by_pixel.items():
                total += alike * result.values[name].mean((0, 3))
            spikes = sum(np.count_nonzero(result.values[name]) for name in chosen)
            if spikes > most if window is None else seen <= window:
                most, index, frame = spikes, seen, result.frame
            seen += alike

    edges = [graph.edges[name] for name in names]
    activity = [
        LayerActivity(name, x.size, by_channel[name] / (seen * x.steps * x.height * x.width))
        for name, x in zip(names, edges, strict=True)
    ]
    maps = {name: total / seen for name, total in by_pixel.items()}
    traces = trace_layers(graph, frame.bins(), maps) if chosen else {}
    return Inspection(seen, activity, traces, index, frame.time, graph.sampler is not None)


def _by_channel(spikes: NDArray) -> NDArray:
    # Adding whole rows first keeps NumPy's vectors full, however few the channels.
    rows = spikes.reshape(-1, spikes[0, 0].size).sum(0, np.uint32)
    return rows.reshape(-1, spikes.shape[3]).sum(0, float)

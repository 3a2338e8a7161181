"""The pictures of `inspect` and `compare`."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib import figure as mpl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from eas_neuro.analysis.traces import Trace
from eas_neuro.display import short_name
from eas_neuro.report.figures import BLUE, GREEN, VERMILLION, YELLOW, style
from eas_neuro.report.picture import events_picture
from eas_neuro.tasks.detection.matching import Matched

RASTER_NEURONS, TRACED_NEURONS = 80, 5
# Taller pictures pass what Matplotlib can draw. The arrays hold every chosen layer.
MOST_LAYERS = 64
_BOXES = {"same": "white", "lost": VERMILLION, "gained": GREEN, "label": YELLOW}


class Figure(mpl.Figure):
    """Shows itself in Jupyter, with no need of pyplot."""

    def _repr_png_(self) -> bytes:
        with style():
            self.savefig(file := BytesIO(), format="png")
        return file.getvalue()


@style()
def rates_figure(layers: Sequence[tuple[str, float, str]]) -> Figure:
    """Each layer has its name, its firing rate and its flag."""
    names, rates, flags = zip(*layers, strict=True)
    figure = Figure((6.5, 0.9 + 0.17 * len(names)), layout="constrained")
    axes = figure.add_subplot(xlabel="Firing rate (spikes for each neuron and step)")
    bars = axes.barh(range(len(names)), rates, color=[VERMILLION if f else BLUE for f in flags])
    axes.bar_label(bars, flags, padding=3, color=VERMILLION)
    axes.set_yticks(range(len(names)), [short_name(name) for name in names], fontsize=8)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlim=(0, 1.15 * max(rates) or 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@style()
def traces_figure(traces: Mapping[str, Trace], window: int, time: int) -> Figure:
    shown = list(traces.items())[:MOST_LAYERS]
    figure = Figure((11, 0.3 + 2.6 * len(shown)), layout="constrained")
    some = f" These are the first {len(shown)} of {len(traces)} layers." * (
        len(shown) < len(traces)
    )
    figure.suptitle(
        f"Spikes and potentials in window {window}, which ends at {time / 1e6:.3f} s.{some}"
    )
    for (name, trace), row in zip(
        shown, figure.subplots(len(shown), 3, squeeze=False), strict=True
    ):
        image = row[0].imshow(100 * trace.firing_map, vmin=0, interpolation="nearest")
        row[0].set(title=f"{short_name(name)}: all windows", xlabel="Column", ylabel="Row")
        figure.colorbar(image, cax=row[0].inset_axes((1.04, 0, 0.05, 1)), label="Firing rate (%)")
        spikes = trace.spikes.reshape(len(trace.spikes), -1)
        fired = np.flatnonzero(spikes.any(0))
        _raster(row[1], spikes, fired)
        _potentials(
            row[2],
            trace,
            _spread(fired if len(fired) else np.arange(spikes.shape[1]), TRACED_NEURONS),
        )
        for axis in (row[0].xaxis, row[0].yaxis, row[1].xaxis, row[1].yaxis, row[2].xaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure


def _raster(axes: Axes, spikes: NDArray, fired: NDArray) -> None:
    chosen = _spread(fired, RASTER_NEURONS)
    steps, rows = np.nonzero(spikes[:, chosen])
    axes.hlines(rows, steps - 0.3, steps + 0.3, BLUE, linewidth=1)
    title = f"Raster: {len(chosen)} of the {len(fired):,} neurons that fire"
    axes.set(title=title if len(fired) else "No neuron fires", xlabel="Step", ylabel="Neuron")
    axes.set(xlim=(-0.5, len(spikes) - 0.5), ylim=(-1, max(len(chosen), 1)))


def _potentials(axes: Axes, trace: Trace, neurons: NDArray) -> None:
    if trace.potential is None or trace.threshold is None:
        axes.set_axis_off()
        return
    scaled = trace.potential / np.where(trace.threshold > 0, trace.threshold, 1)
    for neuron in zip(*np.unravel_index(neurons, scaled.shape[1:]), strict=True):
        steps = (slice(None), *neuron)
        values, fired = scaled[steps], trace.spikes[steps] > 0
        (line,) = axes.plot(values, ".-", linewidth=1, label="{}, {}, {}".format(*neuron))
        axes.plot(np.flatnonzero(fired), values[fired], "^", color=line.get_color())
    axes.axhline(1, color="grey", linestyle=":")
    axes.legend(
        title="Row, column,\nchannel", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    axes.set(title="Membrane potential (▲ is a spike)", xlabel="Step", ylabel="Thresholds")


def _spread(items: NDArray, count: int) -> NDArray:
    count = min(count, len(items))
    return items[(2 * np.arange(count) + 1) * len(items) // max(2 * count, 1)]


@style()
def differences_figure(
    windows: Sequence[Matched], names: tuple[str, str], class_names: Sequence[str]
) -> Figure:
    if not windows:
        figure = Figure((6, 0.6))
        figure.text(0.5, 0.5, "The detections differ in no window.", ha="center", va="center")
        return figure
    (width, height), columns = windows[0].frame.sensor, min(len(windows), 2)
    rows = -(-len(windows) // columns)
    figure = Figure(
        (5.5 * columns, 0.8 + rows * (5.5 * height / width + 0.3)), layout="constrained"
    )
    for index, window in enumerate(windows, 1):
        frame = window.frame
        axes = figure.add_subplot(rows, columns, index, title=f"At {frame.time / 1e6:.3f} s")
        axes.imshow(
            events_picture(frame).convert("L"),
            "gray",
            vmin=0,
            vmax=400,
            extent=(0, width, height, 0),
        )
        labels = {} if frame.labels is None else {"label": frame.labels}
        for kind, boxes in (labels | window.boxes).items():
            for box in boxes:
                _draw_box(axes, box, kind, class_names[box["class_id"]])
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
    words = {"same": "both", "lost": f"only {names[0]}", "gained": f"only {names[1]}"}
    words |= {} if windows[0].frame.labels is None else {"label": "label"}
    keys = [
        Line2D([], [], color=_BOXES[k], linestyle=_line(k), label=text) for k, text in words.items()
    ]
    figure.legend(
        handles=keys,
        loc="outside lower center",
        ncols=2 * columns,
        facecolor="#222",
        labelcolor="white",
        framealpha=1,
    )
    return figure


def _draw_box(axes: Axes, box: np.void, kind: str, name: str) -> None:
    x, y, width, height = (float(box[field]) for field in "xywh")
    colour = _BOXES[kind]
    axes.add_patch(
        Rectangle((x, y), width, height, fill=False, color=colour, linestyle=_line(kind))
    )
    # Each kind has its own corner, since the boxes of one object lie on one another.
    text = f"{name:.24}" if kind == "label" else f"{name:.24} · {box['class_confidence']:.0%}"
    at = {
        "gained": (x, y + height, "left", "top"),
        "label": (x + width, y + height, "right", "bottom"),
    }.get(kind, (x, y, "left", "bottom"))
    backing = {"facecolor": "black", "edgecolor": "none", "alpha": 0.7, "pad": 1}
    axes.text(*at[:2], text, color=colour, ha=at[2], va=at[3], bbox=backing, clip_on=True)


def _line(kind: str) -> str:
    return ":" if kind == "label" else "-"

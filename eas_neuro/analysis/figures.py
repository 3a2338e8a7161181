"""The pictures of `inspect` and `compare`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import figure as mpl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from eas_neuro.analysis.matching import Matched
from eas_neuro.analysis.traces import Trace
from eas_neuro.display import short_name
from eas_neuro.events import BOX
from eas_neuro.report.figures import BLUE, GREEN, VERMILLION, YELLOW, style
from eas_neuro.report.picture import events_picture
from eas_neuro.report.scenes import data_url
from eas_neuro.report.tags import box_corners, place_tags, tag_text

RASTER_NEURONS, TRACED_NEURONS = 80, 5
# Taller pictures pass what Matplotlib can draw. The arrays hold every chosen layer.
MOST_LAYERS, _MOST_NARROW_LAYERS = 64, 16
# A tag's letters, in inches.
_LETTER_WIDTH, _LINE_HEIGHT = 0.078, 0.17
_BOXES = {"same": "white", "lost": VERMILLION, "gained": GREEN, "label": YELLOW}


class NotebookFigure(mpl.Figure):
    """A figure that shows itself in Jupyter without pyplot.

    Attributes:
        narrow: Draws the same in one column, for a phone's screen.
    """

    narrow: Callable[[], "NotebookFigure"] | None = None

    def _repr_png_(self) -> bytes:
        with style():
            self.savefig(file := BytesIO(), format="png")
        return file.getvalue()

    def _repr_html_(self) -> str | None:
        if not self.narrow:
            return None
        wide, narrow = (data_url("image/png", x._repr_png_()) for x in (self, self.narrow()))
        return (
            f'<picture><source media="(max-width: 600px)" srcset="{narrow}">'
            f'<img src="{wide}" alt="A figure" style="max-width:100%"></picture>'
        )


@style()
def rates_figure(layers: Sequence[tuple[str, float, str]]) -> NotebookFigure:
    """A bar for each layer, which is given as its name, its firing rate and its flag."""
    names, rates, flags = zip(*layers, strict=True)
    figure = NotebookFigure((6.5, 0.9 + 0.17 * len(names)), layout="constrained")
    axes = figure.add_subplot(xlabel="Firing rate (spikes per neuron and step)")
    bars = axes.barh(range(len(names)), rates, color=[VERMILLION if f else BLUE for f in flags])
    axes.bar_label(bars, flags, padding=3, color=VERMILLION)
    axes.set_yticks(range(len(names)), [short_name(name) for name in names], fontsize=8)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlim=(0, 1.15 * max(rates) or 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@style()
def traces_figure(
    traces: Mapping[str, Trace], window: int, time: int, narrow: bool = False
) -> NotebookFigure:
    """For each layer: a map of its firing rate, a raster, and some membrane potentials."""
    shown = list(traces.items())[:MOST_LAYERS]
    size = (4, 0.6 + 7.2 * len(shown)) if narrow else (11, 0.3 + 2.6 * len(shown))
    figure = NotebookFigure(size, layout="constrained")
    grid = figure.subplots(*((3 * len(shown), 1) if narrow else (len(shown), 3)), squeeze=False)
    if not narrow and len(shown) <= _MOST_NARROW_LAYERS:
        figure.narrow = partial(traces_figure, traces, window, time, narrow=True)
    some = f" These are the first {len(shown)} of {len(traces)} layers." * (
        len(shown) < len(traces)
    )
    figure.suptitle(
        f"Spikes and potentials in window {window}, which ends at {time / 1e6:.3f} s.{some}",
        wrap=True,
    )
    for (name, trace), row in zip(shown, grid.reshape(-1, 3), strict=True):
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
    windows: Sequence[Matched],
    names: tuple[str, str],
    class_names: Sequence[str],
    narrow: bool = False,
) -> NotebookFigure:
    """Each window's events, with the predictions of either model or both, and any labels."""
    if not windows:
        figure = NotebookFigure((6, 0.6))
        figure.text(0.5, 0.5, "The predictions differ in no window.", ha="center", va="center")
        return figure
    (width, height), columns = windows[0].frame.sensor, 1 if narrow else min(len(windows), 2)
    inches = np.array([1, height / width]) * (4 if narrow else 5.5)
    rows = -(-len(windows) // columns)
    figure = NotebookFigure(
        (inches[0] * columns, 0.8 + rows * (inches[1] + 0.3)), layout="constrained"
    )
    if not narrow:
        figure.narrow = partial(differences_figure, windows, names, class_names, narrow=True)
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
        _draw_predictions(axes, window, class_names, inches)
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


def _draw_predictions(
    axes: Axes, window: Matched, class_names: Sequence[str], inches: NDArray
) -> None:
    """Draw the boxes, and tags that do not cover each other. A class's tag goes in a corner."""
    frame, corners, kinds, texts = window.frame, list[NDArray](), list[str](), list[str]()
    labels = {} if frame.labels is None else {"label": frame.labels}
    scale = np.tile(frame.sensor, 2)
    for kind, records in (window.predictions | labels).items():
        boxes = records.dtype == BOX
        found = (
            box_corners(records, frame.sensor)
            if boxes
            else np.tile([0, 0, 1, 1], (len(records), 1))
        )
        for record, place in zip(records, found, strict=True):
            confidence = None if kind == "label" else record["class_confidence"]
            texts.append(tag_text(class_names[record["class_id"]], confidence))
            corners.append(place)
            kinds.append(kind)
            if boxes:
                left, top, right, bottom = place * scale
                look: dict[str, Any] = {"color": _BOXES[kind], "linestyle": _line(kind)}
                size = right - left, bottom - top
                axes.add_patch(Rectangle((left, top), *size, fill=False, **look))
    sizes = [tuple((len(text) * _LETTER_WIDTH, _LINE_HEIGHT) / inches) for text in texts]
    backing = {"facecolor": "black", "edgecolor": "none", "alpha": 0.7, "pad": 1}
    for text, kind, tag in zip(texts, kinds, place_tags(np.array(corners), sizes), strict=True):
        if tag is not None:
            x, y = (tag[:2] + tag[2:]) / 2 * frame.sensor
            axes.text(x, y, text, color=_BOXES[kind], ha="center", va="center", bbox=backing)


def _line(kind: str) -> str:
    return ":" if kind == "label" else "-"

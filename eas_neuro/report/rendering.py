"""Findings as HTML."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from io import BytesIO
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from eas_neuro import display
from eas_neuro.bundle import assumptions
from eas_neuro.defaults import CONFIDENT
from eas_neuro.energy import tables
from eas_neuro.energy.models import short_title
from eas_neuro.energy.stages import stage_tables
from eas_neuro.events import Frame, Sensor, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.report import plots, verdict
from eas_neuro.report.charts import Bar, Chart
from eas_neuro.report.diagram import modules
from eas_neuro.report.findings import Findings
from eas_neuro.report.picture import confident, events_picture, paletted
from eas_neuro.runtime.inputs import Data

_MOST_BOXES = 100
# About, as shares of a picture.
_TAG_WIDTH, _TAG_HEIGHT = 0.15, 0.06


class Box(NamedTuple):
    """Placed on its picture by CSS. Its classes are `detection` or `label`, and edges near it."""

    classes: str
    style: str
    text: str


class Scene(NamedTuple):
    """A window's picture, and each model's boxes on it."""

    window: int
    time: int
    picture: str
    boxes: list[list[Box]]


def render(
    models: Sequence[Findings], source: Data, backend: str, steps: Sequence[verdict.Step]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": display.counted,
        "number": display.number,
        "percent": display.percent,
        "short_title": short_title,
        "times": display.times,
        "thousands": "{:,}".format,
        "tick": "{:,g}".format,
        "svg": partial(_address, "image/svg+xml"),
    }
    return environment.get_template("page.html").render(
        models=models,
        found=models[-1],
        source=source,
        has_sensor=not isinstance(source, Tensors),
        labelled=isinstance(source, Split),
        backend=backend,
        steps=steps,
        scenes=_scenes(models, source),
        verdict=verdict,
        tables=tables,
        layer_charts=_layer_charts,
        modules=modules,
        sampler_panels=_sampler_panels,
        settings_table=assumptions.settings_table,
        stage_tables=stage_tables,
        CONFIDENT=CONFIDENT,
        version=version("eas-neuro"),
    )


def _scenes(models: Sequence[Findings], source: Data) -> list[Scene]:
    """Two models share the space of one's pictures."""
    if isinstance(source, Tensors) and not models[-1].model.task.labels:
        return []
    scenes = []
    for shot in models[-1].seen.snapshots[:: len(models)]:
        frame, labels = shot.frame, []
        if frame.labels is not None and isinstance(source, Split):
            names = source.class_names
            if all(map(str.isdigit, names)) and models[-1].accuracy.scores:
                names = tuple(models[-1].accuracy.class_names)
            labels = [
                _box("label", box, frame.sensor, names[box["class_id"]])
                for box in frame.labels[:_MOST_BOXES]
            ]
        found = (shot.boxes if x is models[-1] else x.accuracy.boxes[shot.index] for x in models)
        boxes = [
            [*labels, *_detections(ours, frame.sensor, each.accuracy.class_names)]
            for each, ours in zip(models, found, strict=True)
        ]
        scenes.append(Scene(shot.index, frame.time, _picture(frame), boxes))
    return scenes


def _detections(boxes: NDArray, sensor: Sensor, names: Sequence[str]) -> Iterator[Box]:
    """The best comes last, so that it lies on top. A tag that a better one covers is left out."""
    boxes = confident(boxes)[:_MOST_BOXES]
    corners = np.stack([boxes["x"], boxes["y"]], 1) / sensor
    near = (abs(corners[:, None] - corners) < (_TAG_WIDTH, _TAG_HEIGHT)).all(2)
    covered = np.triu(near, 1).any(0)
    for box, hidden in zip(boxes[::-1], covered[::-1], strict=True):
        text = f"{names[box['class_id']]} · {box['class_confidence']:.0%}"
        yield _box("detection", box, sensor, "" if hidden else text)


def _box(kind: str, box: np.void, sensor: Sensor, text: str) -> Box:
    corners = np.array([[box["x"], box["y"]], [box["x"] + box["w"], box["y"] + box["h"]]])
    (left, top), (right, bottom) = np.clip(corners / sensor, 0, 1)
    classes = kind + " top" * bool(top < _TAG_HEIGHT) + " bottom" * bool(1 - bottom < _TAG_HEIGHT)
    return Box(classes, f"inset:{top:.2%} {1 - right:.2%} {1 - bottom:.2%} {left:.2%}", text)


def _layer_charts(found: Findings) -> list[Chart]:
    """The columns of the table of layers. A layer without such a figure has a bar with no text."""
    profile, errors = found.profile, found.quantization_errors
    rows = profile.layers
    columns: dict[str, list[float | None]] = {
        "Firing rate (%)": [row.firing_rate and 100 * row.firing_rate for row in rows],
        "Quantization error (%)": [
            100 * errors[r.name] if r.name in errors else None for r in rows
        ],
        "Energy (µJ)": [1000 * row.energy_mj[profile.prices].mean for row in rows],
    }
    charts = []
    for unit, values in columns.items():
        texts = [display.number(value or 0, 2 if (value or 0) < 1 else 3) for value in values]
        bars = [
            Bar(display.short_name(row.name), value or 0, "" if value is None else text, found.role)
            for row, value, text in zip(rows, values, texts, strict=True)
        ]
        charts.append(Chart(unit, bars))
    return charts


def _sampler_panels(found: Findings) -> dict[str, Any]:
    """The maps are of the snapshot with the most boxes. The histograms are of every window."""
    seen = found.seen
    shown = max(seen.snapshots, key=lambda each: (len(confident(each.boxes)), each.counts.sum()))
    assert seen.sampler and shown.sampled is not None and shown.firings is not None
    colour = plots.COLOURS[found.role]
    return {
        "time": shown.frame.time,
        "counts": plots.pixel_map(shown.counts, "Binned input (events)"),
        "sampled": plots.pixel_map(shown.sampled, "Sampled input (potential)"),
        "firings": plots.pixel_map(shown.firings, "Firing count (spikes)", whole=True),
        "times": plots.histogram(seen.sampler.times, "Firing time (bin, 1 is the newest)", colour),
        "intervals": plots.histogram(seen.sampler.intervals, "Interval (bins)", colour),
    }


def _picture(frame: Frame) -> str:
    paletted(events_picture(frame)).save(file := BytesIO(), "png")
    return _address("image/png", file.getvalue())


def _address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"

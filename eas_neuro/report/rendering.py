"""Writing the findings as an HTML page."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import jinja2

from eas_neuro import display
from eas_neuro.bundle import assumptions
from eas_neuro.defaults import CONFIDENT
from eas_neuro.energy import tables
from eas_neuro.energy.models import short_title
from eas_neuro.energy.stages import stage_tables
from eas_neuro.events import Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.report import plots, verdict
from eas_neuro.report.charts import Bar, Chart
from eas_neuro.report.diagram import modules
from eas_neuro.report.findings import Findings
from eas_neuro.report.observing import Snapshot
from eas_neuro.report.scenes import data_url, scenes
from eas_neuro.runtime.inputs import Data

# A table whose longest words add up to more letters than this does not fit a phone's screen.
_NARROW_TABLE = 38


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
        "is_wide": _is_wide,
        "tick": "{:,g}".format,
        "svg": partial(data_url, "image/svg+xml"),
    }
    return environment.get_template("page.html").render(
        models=models,
        found=models[-1],
        source=source,
        has_sensor=not isinstance(source, Tensors),
        labelled=isinstance(source, Split),
        backend=backend,
        steps=steps,
        scenes=scenes(models, source),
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


def _is_wide(table: display.Table) -> bool:
    columns = zip(table.headers, *table.rows, strict=False)
    longest = (
        max(len(word) for cell in cells for word in [*cell.split(), ""]) for cells in columns
    )
    return sum(longest) + len(table.headers) > _NARROW_TABLE


def _layer_charts(found: Findings) -> list[Chart]:
    """The bar charts that form the table of layers. A layer without a figure has no text."""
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
    """Draw the panels that show what the sampler does.

    The maps are of the snapshot with the most boxes. The histograms are of every window.
    """
    seen, task = found.seen, found.model.task

    def busyness(shot: Snapshot) -> tuple[int, float]:
        return len(task.confident(shot.predictions, CONFIDENT)), shot.counts.sum()

    shown = max(seen.snapshots, key=busyness)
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

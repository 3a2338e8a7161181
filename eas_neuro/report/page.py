"""One HTML page that needs no script and makes no request."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from eas_neuro import assumptions, defaults
from eas_neuro.defaults import CONFIDENT
from eas_neuro.energy.stages import stage_parts
from eas_neuro.events import Frame
from eas_neuro.files import check_output, replacing
from eas_neuro.report import energy_text, plots
from eas_neuro.report.diagram import modules
from eas_neuro.report.observing import Observations, observe
from eas_neuro.report.picture import paletted
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.runtime.inputs import Data
from eas_neuro.runtime.models import Model
from eas_neuro.runtime.profiling import Profile
from eas_neuro.settings import display
from eas_neuro.targets.loihi2.fit import Fit, fit


def write_report(
    path: str | PathLike[str],
    model: Model,
    source: Data,
    *,
    synthetic: bool = False,
    every_ms: float = defaults.EVERY_MS,
    backend: str = "cpu",
    prices: str = defaults.PRICES,
    board: str = defaults.BOARD,
    threads: int | None = None,
    track: Callable[[Iterable[Frame], int], Iterable[Frame]] = lambda frames, count: frames,
) -> Profile:
    """Run the model on the source, write the page, and give the profile that it shows."""
    check_output(Path(path), *source.files)
    chip_fit, count = fit(model.graph, board), source.frame_count(model.settings, every_ms)
    frames = track(source.frames(model.settings, every_ms), count)
    seen = observe(model, frames, count, backend, prices, threads)
    html = _template().render(
        model=model,
        in_float=isinstance(model, FloatModel),
        source=source,
        synthetic=synthetic,
        assumed=assumptions.assumed(model),
        assumed_line=assumptions.describe(model),
        backend=backend,
        profile=seen.profile,
        snapshots=seen.snapshots,
        sampler=_sampler_panels(seen),
        modules=modules(model.graph, model.host),
        parts=stage_parts(model.graph, model.host),
        rounding={cost.name: cost.quantization_error for cost in model.graph.costs()},
        fit=chip_fit,
        fit_table=_fit_table(chip_fit),
    )
    with replacing(Path(path)) as draft:
        # A file's name need not be valid text.
        draft.write_text(html, encoding="utf-8", errors="replace")
    return seen.profile


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "display": display,
        "number": energy_text.number,
        "percent": energy_text.percent,
        "thousands": "{:,}".format,
        "png": _png_address,
        "svg": partial(_address, "image/svg+xml"),
    }
    environment.globals |= {
        "text": energy_text,
        "CONFIDENT": CONFIDENT,
        "version": version("eas-neuro"),
    }
    return environment.get_template("page.html")


def _sampler_panels(seen: Observations) -> dict[str, Any]:
    """The maps are of the snapshot with the most boxes. The histograms are of every window."""
    shown = max(seen.snapshots, key=lambda each: (len(each.confident), each.counts.sum()))
    panels: dict[str, Any] = {"time": shown.time, "tally": seen.sampler}
    panels["counts"] = plots.pixel_map(shown.counts, "Binned input (events)")
    if seen.sampler and shown.sampled is not None and shown.firings is not None:
        panels |= {
            "sampled": plots.pixel_map(shown.sampled, "Sampled input (potential)"),
            "firings": plots.pixel_map(shown.firings, "Firing count (spikes)", whole=True),
            "times": plots.histogram(seen.sampler.times, "Firing time (bin, 1 is the newest)"),
            "intervals": plots.histogram(seen.sampler.intervals, "Interval (bins)"),
        }
    return panels


def _fit_table(chip_fit: Fit) -> energy_text.Table:
    rows: list[tuple[str, int, int, int]] = []
    for role in dict.fromkeys(row.population.role for row in chip_fit.populations):
        alike = [row for row in chip_fit.populations if row.population.role == role]
        counts = len(alike), sum(r.population.size for r in alike), sum(r.cores for r in alike)
        rows.append((role, *counts))
    rows.append(("total", len(chip_fit.populations), chip_fit.graph.neurons, chip_fit.cores))
    return energy_text.Table(
        ("Role", "Populations", "Neurons", "Cores"),
        [(role, *map("{:,}".format, counts)) for role, *counts in rows],
    )


def _png_address(picture: Image.Image) -> str:
    paletted(picture).save(file := BytesIO(), "png")
    return _address("image/png", file.getvalue())


def _address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"

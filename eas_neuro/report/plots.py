"""The sampler's panels, as SVG. Each is small enough to read at a phone's width."""

from io import BytesIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from eas_neuro.report.figures import BLUE, PURPLE, style

COLOURS = {"model": BLUE, "baseline": PURPLE}
_INCHES = (3.9, 2.6)
_FRAME = (0.15, 0.18, 0.65, 0.78)
# A hot pixel would otherwise leave the rest of a map dark.
_BRIGHTEST_QUANTILE = 0.99


def pixel_map(values: NDArray, unit: str, whole: bool = False) -> bytes:
    """Draw a value for each pixel. If they are `whole` numbers, each gets its own colour."""
    with style():
        figure, axes = _panel("x (input pixels)", "y (input pixels)")
        colours, lit = matplotlib.colormaps["viridis"], values[values > 0]
        if whole:
            high = max(float(values.max()), 1)
            colours, scale = colours.resampled(int(high) + 1), Normalize(-0.5, high + 0.5)
        else:
            # The square root lets single events show beside objects.
            high = float(np.quantile(lit, _BRIGHTEST_QUANTILE)) if len(lit) else 1
            scale = PowerNorm(0.5, 0, high)
        image = axes.imshow(values, colours, scale, interpolation="none")
        figure.colorbar(
            image,
            cax=axes.inset_axes((1.04, 0, 0.05, 1)),
            label=unit,
            ticks=MaxNLocator(5, integer=whole, steps=(1, 2, 5, 10)),
            extend="max" if values.max() > high else "neither",
        )
        return _svg(figure)


def histogram(counts: NDArray, label: str, colour: str) -> bytes:
    """Draw the share of the sampler's spikes for each number of bins, from 1."""
    with style():
        figure, axes = _panel(label, "Share of spikes (%)")
        shares = 100 * counts / max(counts.sum(), 1)
        axes.bar(np.arange(len(counts)) + 1, shares, color=colour)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlim=(0.4, len(counts) + 0.6), ylim=(0, None))
        return _svg(figure)


def _panel(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(_INCHES)
    return figure, figure.add_axes(_FRAME, xlabel=across, ylabel=up)


def _svg(figure: Figure) -> bytes:
    figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()

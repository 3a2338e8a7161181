"""The sampler's panels, as SVG. Each is small enough to read at a phone's width."""

from io import BytesIO

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "eas-neuro",
}
_INCHES = (3.7, 2.9)
_BAR_COLOUR = "#0072b2"
# A hot pixel would otherwise leave the rest of a map dark.
_BRIGHTEST_QUANTILE = 0.99


def pixel_map(values: NDArray, unit: str, whole: bool = False) -> bytes:
    """`whole` numbers each get a colour of their own."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, axes = _panel("x (input pixels)", "y (input pixels)")
        colours, lit = matplotlib.colormaps["cividis"], values[values > 0]
        if whole:
            levels = max(int(values.max()), 1) + 1
            colours, low, high = colours.resampled(levels), -0.5, levels - 0.5
        else:
            low, high = 0, float(np.quantile(lit, _BRIGHTEST_QUANTILE)) if len(lit) else 1
        image = axes.imshow(values, colours, vmin=low, vmax=high, interpolation="none")
        figure.colorbar(
            image,
            cax=axes.inset_axes((1.04, 0, 0.05, 1)),
            label=unit,
            ticks=MaxNLocator(5, integer=whole),
            extend="max" if values.max() > high else "neither",
        )
        return _svg(figure)


def histogram(counts: NDArray, label: str) -> bytes:
    """Shares of the sampler's spikes, for each number of bins from 1."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, axes = _panel(label, "Share of spikes (%)")
        shares = 100 * counts / max(counts.sum(), 1)
        axes.bar(np.arange(len(counts)) + 1, shares, color=_BAR_COLOUR)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlim=(0.4, len(counts) + 0.6), ylim=(0, None))
        return _svg(figure)


def _panel(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(_INCHES, layout="constrained")
    return figure, figure.add_subplot(xlabel=across, ylabel=up)


def _svg(figure: Figure) -> bytes:
    figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()

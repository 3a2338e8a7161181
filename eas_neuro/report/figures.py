"""What Matplotlib's figures share: their look, and their files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from eas_neuro.errors import UserError
from eas_neuro.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
# Okabe and Ito's, which colour-blind readers can tell apart.
BLUE, PURPLE, YELLOW = "#0072b2", "#cc79a7", "#f0e442"
GREEN, VERMILLION = "#009e73", "#d55e00"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "eas-neuro",
    "text.parse_math": False,  # Names of layers, classes and files stay text.
}


@contextmanager
def style() -> Iterator[None]:
    """Draw in this project's style, whatever the user's own Matplotlib settings are."""
    import matplotlib.style  # It is slow to import, and most commands draw nothing.

    with matplotlib.style.context(["default", _STYLE]):
        yield


def check_suffix(path: Path, allowed: Sequence[str] = PICTURE_SUFFIXES) -> str:
    if (suffix := path.suffix.lower()) not in allowed:
        raise UserError(f"{path} must end in {', '.join(allowed[:-1])} or {allowed[-1]}.")
    return suffix


def save_figure(figure: "Figure", path: Path) -> None:
    kind = check_suffix(path)[1:]
    with style(), replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=130)

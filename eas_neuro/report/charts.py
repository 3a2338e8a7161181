"""Bar charts that the page draws in HTML, so that their text is text at any width."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from matplotlib.ticker import MaxNLocator

# Each has a colour: the model reported on, the one beside it, a float or ANN reference, and what
# two of them have in common.
Role = Literal["model", "baseline", "reference", "shared"]


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    role: Role


@dataclass(frozen=True)
class Chart:
    """Bars on one axis, from 0. A line marks the `limit`, which the `unit` explains."""

    unit: str
    bars: Sequence[Bar]
    limit: float | None = None

    @cached_property
    def ticks(self) -> list[float]:
        most = max([self.limit or 0, *(bar.value for bar in self.bars)]) or 1
        ticks = MaxNLocator(4, steps=(1, 2, 2.5, 5, 10)).tick_values(0, most)
        return [float(tick) for tick in ticks]

    def share(self, value: float) -> str:
        """The value as a percentage of the axis, for CSS."""
        return f"{value / self.ticks[-1]:.2%}"

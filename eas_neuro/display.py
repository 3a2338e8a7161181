"""How results show themselves: briefly in a terminal, and with tables in Jupyter."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

SYNTHETIC = "The events are synthetic. Give a recording for figures that describe your own scenes."
_UNFOLDED_ROWS = 12


class Table(NamedTuple):
    """A table that prints in a terminal, in Jupyter and in the report.

    The first `text_columns` hold words, and the rest numbers.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    title: str = ""

    def html(self, folded: bool = False) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] * self.text_columns + ["right"] * len(cells)
            pairs = zip(sides, map(escape, cells), strict=False)
            style = "padding:.3em .6em;text-align"
            return "".join(f'<{tag} style="{style}:{side}">{x}</{tag}>' for side, x in pairs)

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        table = (
            '<table style="margin-left:0">'
            f"<thead><tr>{row(self.headers, 'th')}</tr></thead><tbody>{body}</tbody></table>"
        )
        if folded or len(self.rows) > _UNFOLDED_ROWS:
            title = self.title or counted(len(self.rows), self.headers[0].lower())
            return f"<details><summary>{escape(title)}</summary>{table}</details>"
        return f"<p>{escape(self.title)}:</p>{table}" if self.title else table

    def _repr_html_(self) -> str:
        return self.html()


class Displayed:
    """A result that leads with its answer. A dataclass of it needs `repr=False`."""

    def summary(self) -> str:
        """The answer, in a few lines."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        return []

    def details(self) -> list[Table]:
        """Tables that a command prints on request, and that Jupyter folds away."""
        return []

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        answer, *rest = map(escape, self.summary().splitlines())
        lines = "<br>".join([f"<b>{answer}</b>", *rest])
        tables = [table.html() for table in self.tables() if table.rows]
        tables += [table.html(folded=True) for table in self.details() if table.rows]
        # The classes stop Jupyter from reading a name between dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{"".join(tables)}</div>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbers(values: Sequence[float], digits: int = 4) -> list[str]:
    """Format a column, with the decimals that give its largest value so many digits."""
    decimals = max(digits - 1 - math.floor(math.log10(max(values, default=0) or 1)), 0)
    return [f"{value:,.{decimals}f}" if value else "0" for value in values]


def number(value: float, digits: int = 3) -> str:
    return numbers([value], digits)[0]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def multiple(ratio: float) -> str:
    """Format a ratio of the model's figure to its baseline's, so that below 1 is less."""
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else number(ratio, 2)


def times(ratio: float) -> str:
    return f"{multiple(ratio)} times as much"


def short_name(layer: str) -> str:
    """A layer's name without the `backbone.` prefixes that YOLOX's modules put before it."""
    return layer.removeprefix("backbone.").removeprefix("backbone.")

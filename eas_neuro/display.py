"""How results show themselves: briefly in a terminal, and with a table in Jupyter."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple


class Table(NamedTuple):
    """The first `text_columns` hold words, and the rest numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] * self.text_columns + ["right"] * len(cells)
            pairs = zip(sides, map(escape, cells), strict=False)
            return "".join(f'<{tag} style="text-align:{side}">{x}</{tag}>' for side, x in pairs)

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        return (
            f"<table><thead><tr>{row(self.headers, 'th')}</tr></thead><tbody>{body}</tbody></table>"
        )


class Displayed:
    """A result that leads with its answer. A dataclass of it needs `repr=False`."""

    def summary(self) -> str:
        """The answer, in a few lines."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        return []

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(escape, self.summary().splitlines()))
        tables = (table._repr_html_() for table in self.tables() if table.rows)
        return f"<p>{lines}</p>{''.join(tables)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Text and CSV files with an event a line."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import Sensor, parse_sensor
from eas_neuro.events.columns import find_columns, to_events, unit_in_name
from eas_neuro.events.formats.decimals import parse_decimals
from eas_neuro.events.formats.guessing import choose_unit, guess_order
from eas_neuro.events.formats.other_files import refuse_labels
from eas_neuro.events.formats.reader import FileReader

_BLOCK_CHARACTERS = 1 << 20
_LONGEST_LINE = 10_000
_LONGEST_PREAMBLE = 1000
# The comma is last because it can also be a decimal mark. None is any run of spaces.
_SEPARATORS = (";", "\t", "|", None, ",")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\d+\.|\.\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE)
# An empty row or a comment. A spreadsheet's #N/A or #DIV/0! is neither.
_NO_EVENT = re.compile(r"""[\s,;|"]*([#%](?!N/A|[A-Z/0]+[!?]).*)?""")
# faery's column names, Metavision's comment, and the first line that E2VID reads.
_SIZES = (r"x@(\d+).*y@(\d+)", r"geometry\W+(\d+)[x,](\d+)", r"^\s*(\d+)[ \t]+(\d+)\s*$")


class TextReader(FileReader):
    """Reads a table of events, working out its separator, its columns and its unit of time."""

    format = "text"

    def _inspect(self) -> None:
        with self._open() as file:
            lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LONGEST_PREAMBLE))
        self._skip, self._separator = _find_first_event(lines)
        self._width = len(_split(lines[self._skip], self._separator))
        names = self._read_preamble(lines[: self._skip])
        named = {field: names.index(name) for field, name in find_columns(names).items()}
        if len(named) < 4:
            refuse_labels(names)
        if len(named) < 4 and self._width != 4:
            raise UserError(
                f"Line {self._skip + 1} has {self._width} columns. Put a line above it that names "
                "them all, with t, x, y and p among the names."
            )
        # Until the order is guessed, the columns come as they stand.
        self._columns = list(named.values()) if len(named) == 4 else [0, 1, 2, 3]
        _, text, rows = next(self._blocks())
        if len(named) < 4:
            self._columns = guess_order(rows, named)
            rows = rows[:, self._columns]
        column = names[self._columns[0]] if names else ""
        t, x, y, _ = rows.T
        stated = self.given_unit or unit_in_name(column)
        share = len(text) / self.path.stat().st_size
        self.time_unit: str = choose_unit(self.path.name, stated, t, x, y, share)

    def chunks(self) -> Iterator[NDArray]:
        for number, text, rows in self._blocks():
            try:
                t, x, y, p = rows.T
                yield to_events(t, x, y, p, self.time_unit)
            except UserError:
                self._blame(number, text, self.time_unit)
                raise

    def _open(self) -> TextIO:
        # Numbers are the same bytes in every 8-bit encoding, and titles do not matter.
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _read_preamble(self, lines: list[str]) -> list[str]:
        """Take the sensor's size from the lines above the events, and give the columns' names."""
        names: list[str] = []
        for number, line in enumerate(lines, 1):
            fields = _split(line.lstrip("#% "), self._separator)
            if self._separator is None and len(fields) != self._width:
                # Names as in "# t, x, y, p" or "t [s] x y p".
                fields = re.findall(r"[^\s,]+(?:\s*[(\[].*?[)\]])?", line.lstrip("#% "))
            header = len(fields) == self._width and len(find_columns(fields)) >= 2
            names = fields if header else names
            sensor = _sensor_in(line)
            self.sensor = sensor or self.sensor
            if header or sensor or _NO_EVENT.fullmatch(line.rstrip("\n")):
                continue
            if _count_numbers(fields) > len(fields) / 2:
                raise _not_an_event(number, line)
            self.warn(f"line {number} is taken as a title: {line.strip():.60}")
        return names

    def _blocks(self) -> Iterator[tuple[int, str, NDArray]]:
        """Each block's first line number, its text, and its rows of t, x, y and p."""
        with self._open() as file:
            for _ in range(self._skip):
                file.readline(_LONGEST_LINE)
            number = self._skip + 1
            while text := file.read(_BLOCK_CHARACTERS) + file.readline(_LONGEST_LINE):
                if not text.endswith("\n") and file.read(1):
                    raise UserError(f"A line has more than {_LONGEST_LINE} characters.")
                if not text.endswith("\n"):
                    *whole, last = text.split("\n")
                    text = text.removesuffix(last) if self._is_cut(last, whole) else text + "\n"
                rows = parse_decimals(text, self._separator, self._width, self._columns)
                lines = text.count("\n") if rows is None else len(rows)
                if len(rows := self._parse(number, text) if rows is None else rows):
                    yield number, text, rows
                number += lines

    def _is_cut(self, last: str, before: list[str]) -> bool:
        """Whether a final line without a line end lost a field, or the end of its time."""
        if not before or _NO_EVENT.fullmatch(last):
            return False
        previous, fields = _split(before[-1], self._separator), _split(last, self._separator)
        cut = len(fields) < self._width or fields[-1] in ("-", "+")
        if not cut and self._columns[0] == self._width - 1 and len(previous) == self._width:
            pair = [field.replace(",", ".") for field in (fields[-1], previous[-1])]
            numbers = all(re.fullmatch(r"\d+\.?\d*", field) for field in pair)
            cut = numbers and len(pair[0]) < len(pair[1]) and float(pair[0]) < float(pair[1])
        if cut:
            self.warn("the last line is cut short, and is left out.")
        return cut

    def _parse(self, number: int, text: str) -> NDArray:
        lines = text.split("\n")
        try:
            return self._load(lines)
        except ValueError:
            pass
        try:
            return self._load(list(map(self._tidy, lines)))
        except ValueError:
            self._blame(number, text, unit=None)
            raise

    def _load(self, lines: list[str]) -> NDArray:
        if not any(map(str.strip, lines)):
            return np.empty((0, 4))
        # Naming every column makes NumPy refuse a row of another length.
        fields = [(str(at), "f8" if at in self._columns else "U1") for at in range(self._width)]
        table = np.loadtxt(
            lines, fields, comments=None, delimiter=self._separator, quotechar='"', ndmin=1
        )
        return np.stack([table[str(at)] for at in self._columns], axis=1)

    def _tidy(self, line: str) -> str:
        """Rewrite what spreadsheets and other programs put in a line, and NumPy does not read."""
        if _NO_EVENT.fullmatch(line):
            return ""
        line = line.lower().replace("true", "1").replace("false", "0")
        fields = _split(line, self._separator)
        fields += [""] * (self._width - len(fields))
        return (self._separator or " ").join(field.replace(",", ".") for field in fields)

    def _blame(self, first: int, text: str, unit: str | None) -> None:
        """Raise an error that names the first line at fault."""
        for number, line in enumerate(text.split("\n"), first):
            try:
                t, x, y, p = self._load([self._tidy(line)]).T
                if unit:
                    to_events(t, x, y, p, unit)
            except ValueError:
                raise _not_an_event(number, line) from None
            except UserError as error:
                raise UserError(f"Line {number}: {error}") from None


def _split(line: str, separator: str | None) -> list[str]:
    """A line's fields, without quotes and without empty ones at its end."""
    line = line.replace("\0", "?").replace("\u2212", "-").rstrip("\n")[:_LONGEST_LINE]
    fields = next(csv.reader([line], delimiter=separator), []) if separator else line.split()
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(field)) for field in fields)


def _find_first_event(lines: list[str]) -> tuple[int, str | None]:
    """The index of the first line of four numbers or more, and what separates them."""
    for index, line in enumerate(lines):
        if "\0" in line:
            raise UserError("It is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
        if _NO_EVENT.fullmatch(line.rstrip("\n")):
            continue
        for separator in _SEPARATORS:
            if _count_numbers(_split(line, separator)) >= 4:
                return index, separator
    raise UserError("It holds no events: no line near its start has numbers for t, x, y and p.")


def _sensor_in(line: str) -> Sensor | None:
    match = next(filter(None, (re.search(pattern, line) for pattern in _SIZES)), None)
    return parse_sensor(f"{match[1]}x{match[2]}") if match else None


def _not_an_event(number: int, line: str) -> UserError:
    return UserError(f"Line {number} does not have numbers for t, x, y and p: {line.strip():.60}")
